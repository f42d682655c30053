"""What every engine is given, and what it must provide."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch import Tensor

    from teacher_server.model.head import Head


@dataclass(frozen=True)
class Example:
    prompt: list[int]
    target: list[int]  # ends with the end-of-sentence id

    @property
    def inputs(self) -> list[int]:
        """What the model reads. Its last len(target) rows predict the target."""
        return self.prompt + self.target[:-1]

    def tokens_after(self, prefix_length: int) -> int:
        """Returns about how many tokens are left to run once a shared prefix has been."""
        return max(len(self.prompt) - prefix_length, 1) + len(self.target)


@dataclass(frozen=True)
class Request:
    """A prompt to continue."""

    prompt: list[int]
    max_tokens: int
    seed: int = 0  # its own, so that a sampled reply does not depend on its batch
    stops_at_a_loop: bool = False  # whether an engine may give up on a reply that repeats itself


@dataclass(frozen=True)
class Sampling:
    stop_ids: list[int]
    temperature: float  # 0 is greedy


class Engine(Protocol):
    batch_tokens: int
    generation_batch: int

    @property
    def head(self) -> Head: ...

    def hidden_states(self, examples: Sequence[Example], prefix: tuple[int, ...]) -> Tensor:
        """[target positions, width], after the final norm. Most or all of the prompts start with `prefix`."""

    def generate(self, requests: Sequence[Request], prefix: tuple[int, ...], sampling: Sampling) -> list[list[int]]:
        """Each prompt's continuation, up to and including its first stop id."""

    def close(self) -> None: ...
