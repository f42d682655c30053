"""The array type, and the index arithmetic of sequences that are laid end to end."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Array = NDArray[Any]


def boundaries(lengths: ArrayLike) -> Array:
    """[2, 3] -> [0, 2, 5]"""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: ArrayLike, lengths: ArrayLike) -> Array:
    """Starts [10, 20] and lengths [2, 3] -> [10, 11, 20, 21, 22]"""
    counts = np.asarray(lengths, dtype=np.int64)
    edges = boundaries(counts)
    indices: Array = np.arange(edges[-1]) + np.repeat(np.asarray(starts, dtype=np.int64) - edges[:-1], counts)
    return indices


def slices(start: int, stop: int, step: int) -> list[slice]:
    """0, 5, 2 -> [0:2, 2:4, 4:5]"""
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    """How many items two sequences start with alike."""
    differences = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


def runs_within(lengths: ArrayLike, budget: int) -> list[slice]:
    """Cut sequences, in order, into runs of at most `budget` items. A longer sequence is a run of its own."""
    edges = boundaries(lengths)
    runs, start = [], 0
    while start < len(edges) - 1:
        stop = max(start + 1, int(np.searchsorted(edges, edges[start] + budget, side="right")) - 1)
        runs.append(slice(start, stop))
        start = stop
    return runs
