"""Pairs as a model's token ids, laid end to end."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

from cache_tools.arrays import Array, boundaries, ranges
from cache_tools.cache import tail
from cache_tools.cache.tail import Positions

Rows = Sequence[Sequence[int]]
NO_TEACHER = -1  # the alignment kind of a position that learns from its gold token alone


@dataclass(frozen=True)
class Encoded:
    source_lengths: Array  # [pairs]
    target_lengths: Array  # [pairs]
    source_ids: Array  # [source tokens]
    target_ids: Array  # [target tokens]
    copied: Array | None = None  # [target tokens], the place in its source that each repeats, or NOT_COPIED
    alignment_kinds: Array | None = None  # [target tokens], how each position's teacher maps onto the model's tokens
    teacher: Positions[Array] | None = None  # [target tokens]

    @classmethod
    def of(cls, sources: Rows, targets: Rows, copied: Rows | None = None) -> Self:
        source_lengths, target_lengths = (np.fromiter(map(len, side), np.int32) for side in (sources, targets))
        return cls(source_lengths, target_lengths, _flat(sources), _flat(targets), _flat(copied) if copied else None)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """A column that some part lacks is left out."""
        if len(parts) == 1:
            return parts[0]
        columns = {field.name: [getattr(part, field.name) for part in parts] for field in fields(cls)}
        return cls(
            **{
                name: tail.concatenate(column) if name == "teacher" else np.concatenate(column)  # type: ignore[arg-type]
                for name, column in columns.items()
                if all(one is not None for one in column)
            }
        )

    def __len__(self) -> int:
        return len(self.target_lengths)

    @cached_property
    def _starts(self) -> tuple[Array, Array]:
        return boundaries(self.source_lengths)[:-1], boundaries(self.target_lengths)[:-1]

    def select(self, pairs: Array | slice) -> Self:
        lengths = self.source_lengths[pairs], self.target_lengths[pairs]
        source_rows, rows = (ranges(starts[pairs], sizes) for starts, sizes in zip(self._starts, lengths, strict=True))
        copied, kinds = (None if column is None else column[rows] for column in (self.copied, self.alignment_kinds))
        teacher = None if self.teacher is None else tail.take(self.teacher, rows)
        return type(self)(*lengths, self.source_ids[source_rows], self.target_ids[rows], copied, kinds, teacher)

    def sources(self) -> list[list[int]]:
        return [ids.tolist() for ids in np.split(self.source_ids, self._starts[0][1:])]

    def targets(self) -> list[list[int]]:
        return [ids.tolist() for ids in np.split(self.target_ids, self._starts[1][1:])]


def _flat(rows: Rows) -> Array:
    return np.fromiter(chain.from_iterable(rows), np.int32)
