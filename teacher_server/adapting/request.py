"""What a user can ask of `teacher adapt`, with each default. This module imports quickly."""

import math
from dataclasses import dataclass

from cache_tools.errors import UserError


@dataclass(frozen=True)
class AdaptRequest:
    epochs: int = 1  # a teacher that has memorised a pair gives a one-hot cache for it
    rank: int = 16
    learning_rate: float = 7e-4
    batch_pairs: int = 8
    max_pairs: int = 20_000
    both_directions: bool = True  # back-translating and inventing need the reverse one
    prompt: str | None = None  # None takes turns with the default prompts of caching and of translating

    def __post_init__(self) -> None:
        for name in ("epochs", "rank", "learning_rate", "batch_pairs", "max_pairs"):
            if not 0 < getattr(self, name) < math.inf:
                raise UserError(f"{name} is {getattr(self, name)}. Expected a number above 0.")
