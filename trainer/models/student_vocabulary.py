"""A student's one vocabulary, for both sides: the teacher's tokens, pruned, and then the pieces of the source."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from cache_tools.corpus.pairs import Pair, batched
from cache_tools.text.tokens import TextTokenizer, byte_level_name
from trainer.config.schema import TrainConfig
from trainer.data.augmentation import Pieces
from trainer.data.copied_words import spell_as_source
from trainer.data.encoded import Encoded
from trainer.data.sources import Source
from trainer.inference.translate import KnownWords, word_hashes
from trainer.models.student_checkpoint import StudentCheckpoint
from trainer.models.student_tokenizer import (
    CONTROL,
    END_OF_SENTENCE,
    learn_merges,
    merges_of,
    pieces_of,
    student_tokenizer,
)
from trainer.models.target_tokens import TargetTokens, longest_match_tokenizer, spread_sample

_TOKENIZER = "student_tokenizer.json"


class StudentVocabulary:
    """`target.kept` lists the teacher's id of each of the student's first tokens."""

    def __init__(self, tokenizer: TextTokenizer, target: TargetTokens, words: KnownWords) -> None:
        self.tokenizer, self.target, self.words = tokenizer, target, words
        self.eos_id, self._by_bytes = tokenizer.names.index(END_OF_SENTENCE), tokenizer.ids_by_bytes
        self._own_ids = {token: [own] for own, token in enumerate(target.kept)}

    @classmethod
    def build(cls, config: TrainConfig, sources: Sequence[Source], earlier: StudentCheckpoint | None = None) -> Self:
        """`earlier` is a student to start from. Its tokens all stay, and sources are cut as they were."""
        known = longest_match_tokenizer(earlier.tokenizer, earlier.targets_start_with_space) if earlier else None
        target = TargetTokens.choose(sources, config.target_tokenizer, config.source_pieces, config.prune, known)
        if earlier:
            merges = merges_of(earlier.tokenizer.backend)
            pieces = set(map(byte_level_name, earlier.tokenizer.ids_by_bytes))
        else:
            merges = learn_merges([pair.source for pair in spread_sample(sources)], config.source_pieces)
            pieces = pieces_of(merges)
        kept = _named_target_tokens(target, pieces)
        tokenizer = student_tokenizer([*kept.values(), *sorted(pieces - set(kept.values()))], merges)
        words = deepcopy(earlier.words) if earlier else KnownWords(set(), set())
        for pairs in batched((pair for source in sources for pair in source.pairs()), 4096):
            words.source.update(word_hashes(" ".join(pair.source for pair in pairs)))
            words.target.update(word_hashes(" ".join(pair.target for pair in pairs)))
        return cls(TextTokenizer(tokenizer.to_str()), replace(target, kept=list(kept)), words)

    @classmethod
    def load(cls, folder: Path) -> Self:
        tokenizer = TextTokenizer((folder / _TOKENIZER).read_text(encoding="utf-8"))
        return cls(tokenizer, TargetTokens.load(folder), KnownWords.load(folder))

    def save(self, folder: Path) -> None:
        (folder / _TOKENIZER).write_text(self.tokenizer.definition, encoding="utf-8")
        self.words.save(folder)
        self.target.save(folder)

    def __len__(self) -> int:
        return len(self.tokenizer.names)

    def pieces(self) -> Pieces:
        ids, halves = self.tokenizer.backend.token_to_id, np.full((len(self), 2), -1, np.int32)
        for first, second in reversed(merges_of(self.tokenizer.backend)):
            halves[ids(first + second)] = ids(first), ids(second)
        return Pieces.of(self.tokenizer.token_bytes, halves)

    def encode(self, pairs: Sequence[Pair]) -> Encoded:
        """Targets are cut as the teacher cuts them, but for pruned tokens and for words copied from the source."""
        sources = [[*ids, self.eos_id] for ids in self.tokenizer.encode([pair.source for pair in pairs])]
        targets, copied = [], []
        for source, ids in zip(sources, self.target.tokenizer.encode([pair.target for pair in pairs]), strict=True):
            own = [own for token in ids for own in self._own_ids.get(token) or self._split(token)]
            target, places = spell_as_source(source, [*own, self.eos_id], self.tokenizer.token_bytes)
            targets.append(target)
            copied.append(places)
        return Encoded.of(sources, targets, copied)

    def _split(self, token: int) -> list[int]:
        return longest_matches(self.target.tokenizer.token_bytes[token], self._by_bytes)


def _named_target_tokens(target: TargetTokens, pieces: set[str]) -> dict[int, str]:
    """Returns the teacher's tokens that the student has, in order. A piece that the teacher has too is among them."""
    named = {token: byte_level_name(spelled) for spelled, token in target.tokenizer.ids_by_bytes.items()}
    spelled, used = target.tokenizer.token_bytes, set(target.kept)
    kept = {token: name for token, name in named.items() if token in used or name in pieces}
    kept |= {token: CONTROL.format(token) for token in used if token >= len(spelled) or not spelled[token]}
    return dict(sorted((kept | {target.eos_id: END_OF_SENTENCE}).items()))


def longest_matches(text: bytes, ids_by_bytes: Mapping[bytes, int]) -> list[int]:
    """Spells a text from the left with the longest tokens that fit. A byte that no token spells is left out."""
    ids = []
    while text:
        size = next((size for size in range(len(text), 0, -1) if text[:size] in ids_by_bytes), 0)
        ids += [ids_by_bytes[text[:size]]] if size else []
        text = text[max(size, 1) :]
    return ids
