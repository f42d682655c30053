"""The teacher's distribution for a model with another tokenizer, compared where the two share a boundary.

Where the teacher's token is the longer or the same, each teacher token backs the piece that it starts with.
Where it is the shorter, as it mostly is in Hindi or Mongolian, each token backs all the pieces that start with it.
The model's own probabilities then divide that mass, except that the gold token's goes to the gold piece. So a teacher
that is certain of the gold text backs the gold piece alone. Every other position learns from its gold piece only.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from cache_tools.arrays import Array
from cache_tools.cache.reader import Cache
from cache_tools.text.tokens import TextTokenizer
from trainer.data.encoded import NO_TEACHER
from trainer.distill.teacher_map import TeacherMap

# An alignment kind is the sum of these.
_BY_PREFIX = 1  # the teacher's token is the shorter
_AT_START = 2  # SentencePiece puts a space before the first word, and the teacher does not
_SPARED = 4  # the prompt's closing is still text here


class AlignedTokens(TeacherMap):
    """A group of pieces is named by its first piece, its leader. Group `pruned` takes what the model cannot write."""

    def __init__(self, cache: Cache, pieces: TextTokenizer, unpruned: TextTokenizer, eos_id: int) -> None:
        super().__init__(cache)
        self._pieces = pieces
        self._pruned = pruned = len(pieces.names)
        normalised = [self._normalise(spelled) for spelled in cache.tokenizer.token_bytes]
        normalised += [""] * (cache.manifest.vocabulary_size - len(normalised))

        groups, leaders = [], []
        for at_start in (False, True):
            texts = [f"▁{text.lstrip('▁')}" if at_start and text else text for text in normalised]
            first_pieces = self._first_pieces(texts, unpruned)
            first_pieces[cache.manifest.eos_id] = eos_id
            by_prefix, prefix_leaders = self._group_by_prefix(first_pieces, at_start)
            groups += [first_pieces, by_prefix]
            leaders += [np.arange(pruned), prefix_leaders]
        # [alignment_kinds, teacher's tokens] and [alignment_kinds, pieces]
        self._groups = np.array([table[fold] for fold in self._folds(cache.manifest.eos_id) for table in groups])
        self._leaders = np.array(leaders * 2)
        columns = np.flatnonzero((self._groups != pruned).any(axis=0))
        self._use_columns(columns)
        rest = np.full((len(self._groups), 1), pruned)
        self._tables |= {"groups": np.hstack([self._groups[:, columns], rest]), "leaders": self._leaders}

    def align(self, target: str, teacher_ids: Sequence[int], own_ids: Sequence[int]) -> tuple[list[int], list[int]]:
        spelled = self.cache.tokenizer.token_bytes
        ends = list(accumulate(len(spelled[token]) for token in teacher_ids[:-1]))
        added_space = ends[-1] - len(target.encode()) if ends else 0  # by a teacher with a SentencePiece tokenizer
        position_at = {0: 0} | {end - added_space: position for position, end in enumerate(ends, 1)}
        starts = self._piece_starts(target)
        forced = len(own_ids) - len(starts) - 1  # a language tag
        positions, alignment_kinds = [0] * len(own_ids), [NO_TEACHER] * len(own_ids)
        spared = self._spared(teacher_ids)
        for at, start in enumerate([*starts, len(target.encode())], forced):
            if (position := position_at.get(start)) is None:
                continue
            usual = _AT_START * (at == forced) + _SPARED * (position < spared)
            for kind in (usual, usual + _BY_PREFIX):
                if self._groups[kind, teacher_ids[position]] == self._leaders[kind, own_ids[at]]:
                    positions[at], alignment_kinds[at] = position, kind
                    break
        return positions, alignment_kinds

    def _convert(
        self, probs: Tensor, alignment_kinds: Tensor, gold: Tensor, own_probs: Tensor, tables: dict[str, Tensor]
    ) -> Tensor:
        by_group = probs.new_zeros(len(probs), self._pruned + 1).scatter_add_(
            1, tables["groups"][alignment_kinds], probs
        )
        leaders = tables["leaders"][alignment_kinds]  # [rows, pieces]
        gold_leader = leaders.gather(1, gold[:, None])
        gold_mass = by_group.gather(1, gold_leader)
        by_group.scatter_(1, gold_leader, 0.0)
        own_by_group = torch.zeros_like(by_group).scatter_add_(1, leaders, own_probs)
        by_piece = by_group.div_(own_by_group.clamp_(min=1e-30)).gather(1, leaders).mul_(own_probs)
        return by_piece.scatter_(1, gold[:, None], gold_mass)

    def _normalise(self, spelled: bytes) -> str:
        """As SentencePiece would see a token in the middle of a sentence, up to its last whole character."""
        text = spelled.decode(errors="replace").partition("\ufffd")[0]
        if not (text.isascii() and text.isprintable()) and (normalizer := self._pieces.backend.normalizer):
            text = normalizer.normalize_str(f"0{text}0")[1:-1]
        return text.replace(" ", "▁")

    def _first_pieces(self, texts: Sequence[str], unpruned: TextTokenizer) -> Array:
        """The piece that each text starts with. One that was pruned is not replaced by a fragment of itself."""
        kept = {name: piece for piece, name in enumerate(self._pieces.names) if self._pieces.token_bytes[piece]}
        segment = unpruned.backend.model.tokenize
        return np.array([kept.get(segment(text)[0].value, self._pruned) if text else self._pruned for text in texts])

    def _group_by_prefix(self, first_pieces: Array, at_start: bool) -> tuple[Array, Array]:
        """Each teacher token's group and each piece's leader, when pieces group by the token that they start with."""
        texts = [spelled.decode() for spelled in self._pieces.token_bytes]
        if at_start:
            texts = [text[1:] if text.startswith(" ") else "" for text in texts]
        leader_of: dict[int, int] = {}
        leaders = np.arange(self._pruned + 1)
        for piece, tokens in enumerate(self.cache.tokenizer.encode(texts)):
            if tokens:
                leaders[piece] = leader_of.setdefault(tokens[0], piece)
        groups = leaders[first_pieces]
        groups[list(leader_of)] = list(leader_of.values())
        return groups, leaders[:-1]

    def _piece_starts(self, target: str) -> list[int]:
        """Where each piece begins among the target's bytes, counting the space before it as its own."""
        encoding = self._pieces.backend.encode(target, add_special_tokens=False)
        offsets = [0, *accumulate(len(character.encode()) for character in target)]
        starts, previous, previous_end = [], "", 0
        for piece, (start, end) in zip(encoding.tokens, encoding.offsets, strict=True):
            starts.append(offsets[start if previous == "▁" else previous_end])  # a bare ▁ borrows its neighbour's span
            previous, previous_end = piece, end
        return starts
