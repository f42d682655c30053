"""mBART's tokenizer, pruned to a run's data, with its language tags."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, processors

from cache_tools.corpus.pairs import batched
from cache_tools.errors import UserError
from cache_tools.text.languages import base_code
from cache_tools.text.tokens import TextTokenizer
from trainer.config.schema import Layout
from trainer.data.sources import Direction
from trainer.models.family import Framing

END = "</s>"
_TAG = re.compile(r"[a-z]{2,3}_[A-Z]{2}")
# A control token is also a piece. With this score, text that spells one is cut into ordinary pieces instead.
_CONTROL_SCORE = -1e4
_MOST_UNKNOWN = 0.02
_CJK = "[\u3001-\u30ff\u3400-\u9fff”’）]"


class MbartVocabulary:
    """`rows` gives, for each kept token, the checkpoint's embedding that it starts from."""

    def __init__(self, definition: str, added_languages: Mapping[str, str], name: str) -> None:
        self._name = name
        self._definition: dict[str, Any] = json.loads(definition)
        pieces: list[list[Any]] = self._definition["model"]["vocab"]
        self.rows = list(range(len(pieces)))
        self._tags: dict[str, str] = {
            base_code(piece.partition("_")[0]): piece for piece, _ in pieces if _TAG.fullmatch(piece)
        }
        ids = {piece: token for token, (piece, _) in enumerate(pieces)}
        for language, like in added_languages.items():
            if base_code(language) not in self._tags:
                self.rows.append(ids[self.tag(like)])
                self._tags[base_code(language)] = f"{base_code(language)}_XX"
                pieces.append([self._tags[base_code(language)], 0.0])
        added = {entry["content"] for entry in self._definition["added_tokens"]}
        self._controls = added | set(self._tags.values())
        self._rebuild(range(len(pieces)))
        self.unpruned = self.tokenizer

    def tag(self, language: str) -> str:
        if base_code(language) not in self._tags:
            raise UserError(
                f"{self._name} has no tag for {language}. It has: {', '.join(sorted(self._tags))}. Add it with "
                f"`add_languages: {{{language}: LIKE}}`, where LIKE is the most similar of those."
            )
        return self._tags[base_code(language)]

    def framing(self, layout: Layout, direction: Direction) -> Framing:
        source, target = map(self.tag, direction)
        return {
            "paper": Framing([target], [END], [target]),
            "mbart-25": Framing([], [END, source], [target]),
            "mbart-50": Framing([source], [END], [END, target]),
        }[layout]

    def id_of(self, piece: str) -> int:
        return int(self.tokenizer.backend.token_to_id(piece))

    def used_by(self, sentences: Iterable[str]) -> set[int]:
        counts: Counter[int] = Counter()
        for batch in batched(sentences, 4096):
            counts.update(chain.from_iterable(self.tokenizer.encode(batch)))
        if (unknown := counts[self._definition["model"]["unk_id"]] / max(counts.total(), 1)) > _MOST_UNKNOWN:
            raise UserError(
                f"{self._name} cannot spell the training text: {unknown:.0%} of its tokens would be <unk>. If this "
                "checkpoint was pruned for other scripts, start from the original."
            )
        return set(counts)

    def prune(self, used: set[int]) -> None:
        """Dropping pieces that no best segmentation uses leaves every best segmentation as it was."""
        names = self.tokenizer.names
        scripts = {_script(character) for character in set("".join(names[token] for token in used))} | {None, "LATIN"}
        spare = {
            at
            for at, name in enumerate(names)
            if name in self._controls or (len(name) == 1 and _script(name) in scripts)
        }
        self._rebuild(sorted(used | spare))

    def for_translating(self, framing: Framing, target_lang: str) -> Tokenizer:
        """A tokenizer that adds the tags itself, and decodes with the target language's own punctuation."""
        tokenizer = Tokenizer.from_str(self.tokenizer.definition)
        controls = {*framing.source_prefix, *framing.source_suffix}
        tokenizer.post_processor = processors.TemplateProcessing(
            single=[*framing.source_prefix, "$A", *framing.source_suffix],
            special_tokens=[(piece, self.id_of(piece)) for piece in sorted(controls)],
        )
        restoring = _full_width_punctuation() if base_code(target_lang) in ("zh", "yue", "ja") else []
        tokenizer.decoder = decoders.Sequence([decoders.Metaspace(), *restoring])
        return tokenizer

    def _rebuild(self, kept: Iterable[int]) -> None:
        model, kept = self._definition["model"], list(kept)
        self.rows, model["unk_id"] = [self.rows[token] for token in kept], kept.index(model["unk_id"])
        pieces = [model["vocab"][token] for token in kept]
        model["vocab"] = [[piece, _CONTROL_SCORE if piece in self._controls else score] for piece, score in pieces]
        flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
        controls = [
            {"id": at, "content": piece} | flags for at, (piece, _) in enumerate(pieces) if piece in self._controls
        ]
        self._definition |= {"added_tokens": controls, "post_processor": None}
        self.tokenizer = TextTokenizer(json.dumps(self._definition, ensure_ascii=False))


def _script(character: str) -> str | None:
    """None for what all scripts share. Pictographs count as scripts of their own, by the first word of their name."""
    shared = character.isascii() or character == "▁" or unicodedata.category(character) in _SHARED_CATEGORIES
    return None if shared else unicodedata.name(character, "UNNAMED").partition(" ")[0]


_SHARED_CATEGORIES = {"Pc", "Pd", "Ps", "Pe", "Pi", "Pf", "Po", "Sc", "Sm", "Lm"}


def _full_width_punctuation() -> list[Any]:
    """mBART's normaliser turns ， into a comma. Turn marks back where they touch Chinese or Japanese text."""
    brackets = [(rf"\((?=[^()]*{_CJK}[^()]*\))", "（"), (r"（[^()（）]*\K\)", "）"), (r"\.{6}", "……")]
    marks = [
        (rf"(?<={_CJK}){re.escape(mark)} ?|{re.escape(mark)}(?={_CJK}|“)", wide)
        for mark, wide in zip(",!?:;", "，！？：；", strict=True)
    ]
    return [decoders.Fuse(), *(decoders.Replace(Regex(pattern), wide) for pattern, wide in brackets + marks)]
