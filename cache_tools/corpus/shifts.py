"""Noticing a stray empty line, which pairs each line after it with its neighbour's translation.

A sentence and its translation have similar lengths. So if the lengths after an empty line agree far better once that
line is taken out, it was stray. If they do not, it only marks a missing translation.
"""

from array import array
from typing import NamedTuple

import numpy as np

_WINDOW = 200  # lines
_MOST_CHECKS = 20_000
_SMOOTHING = 5  # characters, so that the lengths of single words do not count for much
_LEAST_MISFIT = 0.02  # of a pair, so that chance agreement in a few lines is not taken for certainty
_FEW_GAPS, _LONG_STRETCH = 10, 40
# In log odds. One line in 5,000 that is merely untranslated reaches the first, in the corpora that were tried.
_CERTAIN, _LIKELY = 6.0, 2.0


class Shift(NamedTuple):
    side: int  # 0 if the stray line is in the source
    start: int  # that line, counted from 1
    end: int | None  # the other side's empty line that undoes it


def find_shift(interleaved_lengths: array[int]) -> Shift | None:
    lengths = np.asarray(interleaved_lengths).reshape(-1, 2)
    is_empty = lengths == 0
    gaps, full = np.flatnonzero(is_empty[:, 0] != is_empty[:, 1]), np.flatnonzero(~is_empty.any(axis=1))
    if not len(gaps) or not len(full):
        return None
    sample = np.log(lengths[full[:: len(full) // 10_000 + 1]] + float(_SMOOTHING))
    usual = np.median(sample[:, 0] - sample[:, 1])
    # Neighbouring empty lines of one side shift it together.
    runs = np.split(gaps, np.flatnonzero((np.diff(gaps) > 1) | np.diff(is_empty[gaps, 0])) + 1)
    for number, run in enumerate(runs[:_MOST_CHECKS]):
        side, following = int(is_empty[run[0], 1]), runs[number + 1][0] if number + 1 < len(runs) else len(lengths)
        rows = full[np.searchsorted(full, run[-1]) :][:_WINDOW]
        if not len(rows := rows[rows < following]):
            continue
        own, other, earlier = (
            np.log(column + float(_SMOOTHING))
            for column in (lengths[rows, side], lengths[rows, 1 - side], lengths[rows - len(run), 1 - side])
        )
        as_it_is, shifted = (np.abs(own - theirs - (-usual if side else usual)) for theirs in (other, earlier))
        odds = len(rows) * np.log((as_it_is.mean() + _LEAST_MISFIT) / (shifted.mean() + _LEAST_MISFIT))
        # A lone empty line in each file is suspect in itself, and in a corpus sorted by length it is the only sign.
        is_suspect = len(runs) <= _FEW_GAPS and following < len(lengths) and is_empty[following, 1 - side]
        if odds > (_CERTAIN if not is_suspect else _LIKELY if len(rows) < _LONG_STRETCH else -_LIKELY):
            undoing = gaps[(gaps > run[-1]) & is_empty[gaps, 1 - side]]
            return Shift(side, int(run[0]) + 1, int(undoing[0]) + 1 if len(undoing) else None)
    return None
