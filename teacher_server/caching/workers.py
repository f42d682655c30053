"""What a precompute asks of whoever runs its teacher, and the one worker that is this process."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from teacher_server.caching.shard_maker import ShardMaker, Steps


@dataclass(frozen=True)
class WorkItem:
    """A part of the work. Any worker can do it, and doing it twice changes nothing."""

    work: Callable[..., Steps[Any]]  # a method of ShardMaker
    arguments: tuple[Any, ...]
    keep: Callable[[Any], None]  # is given the result, once, in the process that asked


class Workers(Protocol):
    def start(self) -> None:
        """Load the teacher, if that has yet to be done."""

    def shared(self, value: Any) -> Any:
        """A stand-in for a large argument that many items have."""

    def do(self, items: Iterable[WorkItem]) -> Iterator[int]:
        """Yields the positions that have been computed, and also after each result is kept."""


class ThisProcess:
    def __init__(self, maker: ShardMaker) -> None:
        self._maker = maker

    def start(self) -> None:
        self._maker.teacher.load()

    def shared(self, value: Any) -> Any:
        return value

    def do(self, items: Iterable[WorkItem]) -> Iterator[int]:
        for item in items:
            item.keep((yield from item.work(self._maker, *item.arguments)))
            yield 0
