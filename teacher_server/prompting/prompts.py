"""From sentence pairs to the token sequences that the teacher reads.

The ids up to a target are those of the model's own chat template with its generation prompt. The target's ids are those
that the model would write there.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import langcodes

from cache_tools.arrays import common_length
from cache_tools.cache.manifest import Manifest, Settings
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError
from cache_tools.text.languages import english_name
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.engines.interface import Example
from teacher_server.prompting.shots import shots_for
from teacher_server.prompting.templates import Template, fill

MAX_TARGET_TOKENS = 4096
# Sentences go in only after the control tokens have been marked. Until then, these stand in for them.
_STAND_IN = re.compile("\ufdd0(\\d+)\ufdd1")


def _stand_in(number: int) -> str:
    return f"\ufdd0{number}\ufdd1"


@dataclass(frozen=True)
class Prompt:
    """All that decides what a teacher reads around a pair."""

    template: Template
    languages: tuple[str, str]  # codes, the source's first
    shots: int = 0
    shot_pool: tuple[Pair, ...] = ()  # the shots, then their spares
    stored_names: tuple[str, ...] | None = None  # a cache keeps the names that it began with

    @classmethod
    def for_settings(cls, settings: Settings, shot_pool: Sequence[Pair], names: Sequence[str] = ()) -> Self:
        languages = settings.source_lang, settings.target_lang
        return cls(Template.parse(settings.prompt), languages, settings.shots, tuple(shot_pool), tuple(names) or None)

    @classmethod
    def of_cache(cls, manifest: Manifest) -> Self:
        settings, shots = manifest.settings, [Pair(0, source, target) for source, target in manifest.shot_pool]
        # Format 1 named a language's script, but not its region.
        languages = map(langcodes.Language.get, (settings.source_lang, settings.target_lang))
        names = manifest.language_names or [
            one.display_name() if one.script else one.language_name() for one in languages
        ]
        return cls.for_settings(settings, shots, names)

    @property
    def language_names(self) -> list[str]:
        return list(self.stored_names or map(english_name, self.languages))


@dataclass(frozen=True)
class _Layout:
    """A prompt up to its target, for one choice of shots."""

    fixed_ids: list[int]
    around_source: list[str]  # the rest, as the marked text before, between and after the source's places
    has_space_before_target: bool
    after_target: str
    shown: str


class Prompter:
    def __init__(self, checkpoint: Checkpoint, prompt: Prompt) -> None:
        self.prompt, self._checkpoint, self._chat = prompt, checkpoint, checkpoint.chat
        self._layouts: dict[tuple[Pair, ...], _Layout] = {}
        self._rendered = cache(self._render)
        usual = self._layout(prompt.shot_pool)
        self.rendered = usual.shown
        closing, end = self._chat.first_control(usual.after_target)
        self.closing = closing.lstrip(" ")
        self.eos_id = checkpoint.eos_id if end is None else end
        self.stop_ids = sorted(checkpoint.stop_ids | {self.eos_id})
        # The start that every prompt has, whatever its source.
        one, other = self._encode(usual, ["A", "1"])
        self.prefix = tuple(one[: common_length(one, other)])
        self.target_tokenizer = checkpoint.tokenizer_with_leading_space(self._target_starts_with_space(usual))

    def target_ids(self, pairs: Sequence[Pair]) -> list[list[int]]:
        """The target is tokenised alone, so that its ids are the student's and no merge crosses the seam."""
        return [[*ids, self.eos_id] for ids in self.target_tokenizer.encode([pair.target for pair in pairs])]

    def prompts(self, pairs: Sequence[Pair], own_shots: Sequence[Sequence[Pair]] = ()) -> list[list[int]]:
        """Returns each pair's ids up to its target, with its own shots or else with the prompt's.

        A spare replaces any of the prompt's shots that shares a sentence with the pair.
        """
        if own_shots:
            layouts = zip(map(self._new_layout, own_shots), pairs, strict=True)
            return [self._encode(layout, [pair.source])[0] for layout, pair in layouts]
        pool = self.prompt.shot_pool
        usual = self._layout(pool)
        prompts = self._encode(usual, [pair.source for pair in pairs])
        for at, pair in enumerate(pairs if pool else ()):
            if (layout := self._layout(shots_for(pair, pool))) is not usual:
                prompts[at] = self._encode(layout, [pair.source])[0]
        return prompts

    def examples(self, pairs: Sequence[Pair], own_shots: Sequence[Sequence[Pair]] = ()) -> list[Example]:
        return list(map(Example, self.prompts(pairs, own_shots), self.target_ids(pairs), strict=True))

    def excess(self, example: Example) -> str | None:
        """The limit that an example is past, if any."""
        if len(example.target) > MAX_TARGET_TOKENS:
            return f"over {MAX_TARGET_TOKENS} target tokens"
        if len(example.prompt) + len(example.target) > self._checkpoint.context:
            return f"over the teacher's context of {self._checkpoint.context} tokens"
        return None

    def require_same_as(self, manifest: Manifest, cache_name: object) -> None:
        """Refuses a cache that an earlier release filled from other token ids than these."""
        tokenizer = self._checkpoint.tokenizer
        had_stray_spaces = tokenizer.adds_space or self.target_tokenizer is not tokenizer
        if self.rendered != manifest.rendered_prompt or (manifest.format_version == 1 and had_stray_spaces):
            raise UserError(
                f"{cache_name} was made by a version of Stillhouse or transformers that prompted this teacher "
                "differently. Use the versions that began it, or make it again in a new --out."
            )

    def _target_starts_with_space(self, layout: _Layout) -> bool:
        """Besides a space in the template, SentencePiece adds one of its own in some places."""
        if layout.has_space_before_target:
            return True
        before = "A".join(layout.around_source)
        alone, joined = self._chat.encode([before, f"{before}a"])
        following = joined[len(alone) :] if joined[: len(alone)] == alone else []
        return bool(following) and self._checkpoint.tokenizer.token_bytes[following[0]].startswith(b" ")

    def _layout(self, pool: Sequence[Pair]) -> _Layout:
        shots = tuple(pool[: self.prompt.shots])
        if shots not in self._layouts:
            self._layouts[shots] = self._new_layout(shots)
        return self._layouts[shots]

    def _new_layout(self, shots: Sequence[Pair]) -> _Layout:
        sentences = [side for shot in shots for side in (shot.source, shot.target)]

        def filled(text: str) -> str:
            return _STAND_IN.sub(lambda found: [*sentences, "{source}"][int(found[1])], text)

        is_plain, source = self.prompt.template.request is None, _stand_in(len(sentences))
        before, after = self._rendered(len(shots) + 1)
        # A space before the target is a part of the target's first token.
        first, *others = map(filled, self._chat.marked(before.rstrip(" ")).split(source))
        fixed_ids, first = self._chat.split_fixed_start(first)
        start_ids, start = ([self._checkpoint.start_id], self._checkpoint.start_token) if is_plain else ([], "")
        shown = start + filled(before) + "{target}" + after
        return _Layout(start_ids + fixed_ids, [first, *others], before.endswith(" "), after, shown)

    def _render(self, exchanges: int) -> tuple[str, str]:
        """Returns the text before and after the last target, with stand-ins for all the sentences."""
        request, reply = self.prompt.template.request, self.prompt.template.reply
        names = dict(zip(("source_lang", "target_lang"), self.prompt.language_names, strict=True))
        slots = [names | {"source": _stand_in(2 * n), "target": _stand_in(2 * n + 1)} for n in range(exchanges)]
        target = slots[-1]["target"]
        if request is None:
            before, _, after = "".join(fill(reply, values) + "\n" for values in slots).partition(target)
            return before, after
        if self._chat.writes_its_own_request:
            if self.prompt.template.name == "custom":
                raise UserError(f"{self._checkpoint.name} writes its own request, so it would ignore this template's.")
            reply = "{target}"
        turns = [("user", request), ("assistant", reply)]
        messages: list[dict[str, Any]] = [
            {"role": role, "content": fill(text, values)} for values in slots for role, text in turns
        ]
        if self._chat.writes_its_own_request:
            for message, values in zip(messages[::2], slots, strict=True):
                message["content"] = self._chat.translation_request(values["source"], self.prompt.languages)
        before, _, after = self._chat.render(messages).partition(target)
        opening = self._chat.render(messages[:-1])
        if before.startswith(opening):
            return before, after
        # Some templates write a finished turn in another way than they open a new one.
        return opening + messages[-1]["content"].partition(target)[0].lstrip(), after

    def _encode(self, layout: _Layout, sources: Sequence[str]) -> list[list[int]]:
        encoded = self._chat.encode([source.join(layout.around_source) for source in sources])
        return [layout.fixed_ids + ids for ids in encoded]
