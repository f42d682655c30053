"""The teacher's distribution for a student, whose first tokens are a subset of the teacher's."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from cache_tools.cache.reader import Cache
from cache_tools.text.endings import FOLDED, SPARED
from trainer.data.encoded import NO_TEACHER
from trainer.distill.teacher_map import TeacherMap


class SameTokens(TeacherMap):
    def __init__(self, cache: Cache, kept: Sequence[int], eos_id: int, others: Sequence[bytes] = ()) -> None:
        """`others` has the bytes of the student's tokens after the kept ones. The teacher gives them no probability."""
        super().__init__(cache)
        self._kept, self._others = len(kept), len(others)
        spelled = cache.tokenizer.token_bytes
        self._own_lengths = [len(spelled[token]) if token < len(spelled) else 0 for token in kept]
        self._own_lengths += map(len, others)
        folds = self._folds(eos_id)
        # The student's tokens come first, then the pruned ones whose mass is folded into them.
        columns = np.concatenate([kept, np.setdiff1d(np.flatnonzero(np.isin(folds[FOLDED], kept)), kept)])
        column_of = self._use_columns(columns)
        moving = columns[folds[FOLDED, columns] != columns]
        self._tables |= {
            "moving": column_of[moving],
            "destinations": column_of[folds[FOLDED, moving]],
            "moves": (folds[:, moving] != moving).astype(np.float32),  # [alignment_kinds, moving]
        }

    def align(self, target: str, teacher_ids: Sequence[int], own_ids: Sequence[int]) -> tuple[list[int], list[int]]:
        """A token has a teacher where the teacher wrote the same token at the same place.

        Places are counted from the end, because prompts differ in a space before the target's first word.
        """
        spelled, as_own = self.cache.tokenizer.token_bytes, self._tables["column_of"][teacher_ids].tolist()
        theirs, place = {}, 0
        for position in reversed(range(len(teacher_ids) - 1)):
            place += len(spelled[teacher_ids[position]])
            if as_own[position] < self._kept:
                theirs[place, as_own[position]] = position
        found, place = [len(teacher_ids) - 1], 0
        for token in reversed(own_ids[:-1]):
            place += self._own_lengths[token]
            found.append(theirs.get((place, token), -1))
        spared = self._spared(teacher_ids)
        kinds = [NO_TEACHER if position < 0 else SPARED if position < spared else FOLDED for position in found]
        return [max(position, 0) for position in reversed(found)], kinds[::-1]

    def _convert(
        self, probs: Tensor, alignment_kinds: Tensor, gold: Tensor, own_probs: Tensor, tables: dict[str, Tensor]
    ) -> Tensor:
        if len(tables["moving"]):
            moved = probs[:, tables["moving"]] * tables["moves"][alignment_kinds]
            probs.index_add_(1, tables["moving"], moved, alpha=-1).index_add_(1, tables["destinations"], moved)
        return pad(probs[:, : self._kept], (0, self._others)) if self._others else probs[:, : self._kept]
