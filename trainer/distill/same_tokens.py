"""The teacher's distribution for a student, whose tokens are a subset of the teacher's."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from cache_tools.arrays import common_length
from cache_tools.cache.reader import Cache
from cache_tools.text.endings import FOLDED, SPARED
from trainer.data.encoded import NO_TEACHER
from trainer.distill.teacher_map import TeacherMap


class SameTokens(TeacherMap):
    def __init__(self, cache: Cache, kept: Sequence[int], eos_id: int) -> None:
        super().__init__(cache)
        self._size = len(kept)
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
        """Caches whose prompts differ in a space before the target spell its first word differently."""
        as_own = self._tables["column_of"][teacher_ids[:-1]].tolist()
        shared = common_length(as_own[::-1], own_ids[:-1][::-1]) + 1
        positions, spared = range(len(teacher_ids) - shared, len(teacher_ids)), self._spared(teacher_ids)
        unmatched = len(own_ids) - shared
        alignment_kinds = [SPARED if position < spared else FOLDED for position in positions]
        return [0] * unmatched + list(positions), [NO_TEACHER] * unmatched + alignment_kinds

    def _convert(
        self, probs: Tensor, alignment_kinds: Tensor, gold: Tensor, own_probs: Tensor, tables: dict[str, Tensor]
    ) -> Tensor:
        if len(tables["moving"]):
            moved = probs[:, tables["moving"]] * tables["moves"][alignment_kinds]
            probs.index_add_(1, tables["moving"], moved, alpha=-1).index_add_(1, tables["destinations"], moved)
        return probs[:, : self._size]
