"""From sentence pairs to the token sequences that the teacher reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from cache_tools.arrays import common_length
from cache_tools.cache.manifest import Settings
from cache_tools.corpus.pairs import Corpus, Pair
from cache_tools.corpus.reader import seeded_sample
from cache_tools.errors import UserError
from cache_tools.languages import english_name
from teacher_server.checkpoint import Checkpoint
from teacher_server.engines.interface import Example
from teacher_server.templates import Template, fill

MAX_TARGET_TOKENS = 4096
# Sentences go in only after the text has been cut at its control tokens. Until then, these stand in for them.
_STAND_IN = re.compile("\ufdd0(\\d+)\ufdd1")


def _stand_in(number: int) -> str:
    return f"\ufdd0{number}\ufdd1"


def choose_shots(corpus: Corpus, count: int) -> list[Pair]:
    """Pairs with distinct sentences: `count` shots, then up to two spares to replace a shot that a pair repeats."""
    chosen: list[Pair] = []
    seen: set[tuple[str, str]] = set()
    candidates = seeded_sample(len(corpus), 20 * count, "shots")
    for index in (candidates[at] for start in range(20) for at in range(start, len(candidates), 20)):
        sentences = {("source", corpus[index].source), ("target", corpus[index].target)}
        if len(chosen) < count + 2 and not sentences & seen:
            chosen.append(corpus[index])
            seen |= sentences
    if count and len(chosen) <= count:
        raise UserError(f"{count} shots need at least {count + 1} distinct pairs, and {corpus.name} has {len(chosen)}.")
    return chosen


@dataclass(frozen=True)
class _Layout:
    """A prompt up to its target. Each part is fixed ids, or the pieces of a text that the source joins."""

    parts: list[list[int] | tuple[str, ...]]
    text: str
    after_target: str


class Prompter:
    def __init__(
        self,
        checkpoint: Checkpoint,
        template: Template,
        source_lang: str,
        target_lang: str,
        shots: int = 0,
        shot_pool: Sequence[Pair] = (),
    ) -> None:
        self.template = template
        self._checkpoint, self._tokenizer = checkpoint, checkpoint.tokenizer
        self._languages = {"source_lang": english_name(source_lang), "target_lang": english_name(target_lang)}
        self._shots, self._shot_pool = shots, tuple(shot_pool)
        controls = sorted(self._tokenizer.control_ids, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, controls)) or '(?!)'})")
        self._layouts: dict[tuple[Pair, ...], _Layout] = {}

        usual = self._layout(self._shot_pool[:shots])
        self.rendered = usual.text
        self.closing, *rest = self._control.split(usual.after_target)
        self.eos_id: int = self._tokenizer.control_ids[rest[0]] if rest else self._plain_end()
        self.stop_ids = sorted(checkpoint.stop_ids | {self.eos_id})
        # The start that every prompt has, whatever its source.
        one, other = self._encode(usual, ["A", "1"])
        self.prefix = tuple(one[: common_length(one, other)])

    @classmethod
    def for_cache(cls, checkpoint: Checkpoint, settings: Settings, shot_pool: Sequence[Pair]) -> Self:
        template = Template.parse(settings.prompt)
        return cls(checkpoint, template, settings.source_lang, settings.target_lang, settings.shots, shot_pool)

    def target_ids(self, pairs: Sequence[Pair]) -> list[list[int]]:
        """The target is tokenised alone, so that its ids are the student's and no merge crosses the seam."""
        return [[*ids, self.eos_id] for ids in self._tokenizer.encode([pair.target for pair in pairs])]

    def prompts(self, sources: Sequence[str]) -> list[list[int]]:
        return self._encode(self._layout(self._shot_pool[: self._shots]), sources)

    def examples(self, pairs: Sequence[Pair]) -> list[Example]:
        prompts = self.prompts([pair.source for pair in pairs])
        for at, pair in enumerate(pairs if self._shots else ()):
            others = [shot for shot in self._shot_pool if shot.source != pair.source and shot.target != pair.target]
            if (shots := tuple(others[: self._shots])) != self._shot_pool[: self._shots]:
                prompts[at] = self._encode(self._layout(shots), [pair.source])[0]
        return list(map(Example, prompts, self.target_ids(pairs)))

    def excess(self, example: Example) -> str | None:
        """The limit that an example is past, if any."""
        if len(example.target) > MAX_TARGET_TOKENS:
            return f"over {MAX_TARGET_TOKENS} target tokens"
        if len(example.prompt) + len(example.target) > self._checkpoint.context:
            return f"over the teacher's context of {self._checkpoint.context} tokens"
        return None

    def _plain_end(self) -> int:
        return int(self._tokenizer.backend.token_to_id(self._checkpoint.eos_token))

    def _layout(self, shots: tuple[Pair, ...]) -> _Layout:
        if shots not in self._layouts:
            sentences = [*(side for shot in shots for side in (shot.source, shot.target)), _stand_in(2 * len(shots))]
            before, _, after = self._render(len(shots) + 1).partition(_stand_in(len(sentences)))
            parts: list[list[int] | tuple[str, ...]] = []
            for number, segment in enumerate(self._control.split(before)):
                if number % 2:
                    parts.append([self._tokenizer.control_ids[segment]])
                    continue
                pieces = tuple(self._with(sentences, piece) for piece in segment.split(sentences[-1]))
                parts.append(pieces if len(pieces) > 1 else self._tokenizer.encode(pieces)[0])
            text = self._with([*sentences[:-1], "{source}"], before) + "{target}" + after
            self._layouts[shots] = _Layout(parts, text, after)
        return self._layouts[shots]

    @staticmethod
    def _with(sentences: Sequence[str], text: str) -> str:
        return _STAND_IN.sub(lambda found: sentences[int(found[1])], text)

    def _render(self, exchanges: int) -> str:
        if _STAND_IN.search(self.template.text):
            raise UserError("The template holds the noncharacter U+FDD0, which is not text.")
        request, reply = self.template.request, self.template.reply
        slots = [
            self._languages | {"source": _stand_in(2 * n), "target": _stand_in(2 * n + 1)} for n in range(exchanges)
        ]
        if request is None:
            return self._checkpoint.start_token + "".join(fill(reply, values) + "\n" for values in slots)
        turns = [("user", request), ("assistant", reply)]
        return self._checkpoint.render_chat(
            [{"role": role, "content": fill(text, values)} for values in slots for role, text in turns]
        )

    def _encode(self, layout: _Layout, sources: Sequence[str]) -> list[list[int]]:
        prompts: list[list[int]] = [[] for _ in sources]
        for part in layout.parts:
            if isinstance(part, tuple):
                encoded = self._tokenizer.encode([source.join(part) for source in sources])
            else:
                encoded = [part] * len(sources)
            for prompt, ids in zip(prompts, encoded, strict=True):
                prompt += ids
        return prompts
