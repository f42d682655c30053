"""What is asked of a teacher that writes text, whether it runs here, on a cluster or in a service."""

from dataclasses import dataclass, field
from typing import Protocol

from cache_tools.corpus.pairs import Pair


@dataclass(frozen=True)
class Sentences:
    """Some sentences to translate."""

    prompt: str  # a built-in prompt's name, or a template's text
    languages: tuple[str, str]
    sentences: list[str]
    shots: list[list[Pair]] = field(default_factory=list)  # each sentence's own


@dataclass(frozen=True)
class SentenceList:
    """A list to continue, `count` times over."""

    lines: list[str]
    count: int
    seed: int


class Writer(Protocol):
    def load(self) -> None: ...

    def translate(self, batch: Sentences) -> list[tuple[str, str | None]]:
        """Returns each sentence's translation, and why it is empty if it is."""

    def continue_list(self, batch: SentenceList) -> list[str]: ...
