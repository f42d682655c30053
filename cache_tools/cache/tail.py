"""What is stored for a target position, and the arithmetic that turns it back into a distribution.

The arithmetic uses only what numpy and torch have in common, so the teacher, the trainer and `open_cache` share it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cache_tools.arrays import Array


@dataclass(frozen=True)
class Positions[T: Any]:
    """One row a target position. Log-probabilities are at the cache's temperature, but for the gold token's."""

    target_ids: T  # [rows]
    gold_log_prob: T  # [rows], at temperature 1
    top_ids: T  # [rows, k], likeliest first
    top_log_probs: T  # [rows, k]
    tail_code: T  # [rows, rank] int8
    tail_scale: T  # [rows]
    tail_shift: T  # [rows]

    def map[U: Any](self, change: Callable[[T], U]) -> Positions[U]:
        return Positions(**{name: change(array) for name, array in vars(self).items()})

    def __getitem__(self, rows: Any) -> Positions[T]:
        return self.map(lambda array: array[rows])


def take(positions: Positions[Array], rows: Array) -> Positions[Array]:
    """Faster than indexing with an array."""
    return positions.map(lambda array: array.take(rows, axis=0))


def concatenate(parts: Sequence[Positions[Array]]) -> Positions[Array]:
    return Positions(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})


@dataclass(frozen=True)
class TailBasis[T: Any]:
    """Rebuilds logits for the tokens that it has rows for: all of the teacher's, or the ones a student keeps."""

    basis: T  # [tokens, rank] float32
    bias: T  # [tokens] float32
    cap: float | None = None  # the teacher's, divided by the cache's temperature
    product: Callable[[T], T] | None = None  # a faster way to multiply codes by the basis

    def unshifted_tail(self, code: T, scale: T) -> T:
        codes = code * scale[:, None]
        logits: T = self.product(codes) if self.product else codes @ self.basis.T
        logits += self.bias
        if self.cap:
            logits /= self.cap
            np.tanh(logits, out=logits) if isinstance(logits, np.ndarray) else logits.tanh_()
            logits *= self.cap
        return logits

    def logits(self, positions: Positions[T], row_numbers: T, top_columns: T) -> T:
        """[rows, tokens] at the cache's temperature. `top_columns` says where each of the top k is among the tokens."""
        logits = self.unshifted_tail(positions.tail_code, positions.tail_scale)
        logits += positions.tail_shift[:, None]
        logits[row_numbers[:, None], top_columns] = positions.top_log_probs
        return logits


def log_probs(tail: TailBasis[Array], positions: Positions[Array], sharpening: float) -> Array:
    """The whole distribution. `sharpening` is the cache's temperature divided by the one wanted."""
    logits = tail.logits(positions, np.arange(len(positions.top_ids)), positions.top_ids) * np.float32(sharpening)
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits
