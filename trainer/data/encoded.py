"""Pairs as a model's token ids, laid end to end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

from cache_tools.arrays import Array, boundaries, ranges
from cache_tools.cache import tail
from cache_tools.cache.tail import Positions

NO_TEACHER = -1  # the alignment kind of a position that learns from its gold token alone


@dataclass(frozen=True)
class Encoded:
    source_lengths: Array  # [pairs]
    target_lengths: Array  # [pairs]
    source_ids: Array  # [source tokens]
    target_ids: Array  # [target tokens]
    alignment_kinds: Array | None = None  # [target tokens], how each position's teacher maps onto the model's tokens
    teacher: Positions[Array] | None = None  # [target tokens]

    @classmethod
    def of(cls, sources: Sequence[Sequence[int]], targets: Sequence[Sequence[int]]) -> Self:
        lengths = (np.fromiter(map(len, side), np.int32) for side in (sources, targets))
        ids = (np.fromiter(chain.from_iterable(side), np.int32) for side in (sources, targets))
        return cls(*lengths, *ids)  # type: ignore[arg-type]

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        names = ("source_lengths", "target_lengths", "source_ids", "target_ids")
        joined = cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))  # type: ignore[arg-type]
        if teachers := [part.teacher for part in parts if part.teacher is not None]:
            alignment_kinds = np.concatenate(
                [part.alignment_kinds for part in parts if part.alignment_kinds is not None]
            )
            return replace(joined, alignment_kinds=alignment_kinds, teacher=tail.concatenate(teachers))
        return joined

    def __len__(self) -> int:
        return len(self.target_lengths)

    @cached_property
    def _starts(self) -> tuple[Array, Array]:
        return boundaries(self.source_lengths)[:-1], boundaries(self.target_lengths)[:-1]

    def select(self, pairs: Array | slice) -> Self:
        lengths = self.source_lengths[pairs], self.target_lengths[pairs]
        source_rows, rows = (ranges(starts[pairs], sizes) for starts, sizes in zip(self._starts, lengths, strict=True))
        alignment_kinds = None if self.alignment_kinds is None else self.alignment_kinds[rows]
        teacher = None if self.teacher is None else tail.take(self.teacher, rows)
        return type(self)(*lengths, self.source_ids[source_rows], self.target_ids[rows], alignment_kinds, teacher)
