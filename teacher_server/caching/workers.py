"""What a job asks of whoever runs its teacher, and the one worker that is this process."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

type Steps[T] = Generator[int, None, T]  # yields how much it has done, and can be left at any yield


class TeacherUser(Protocol):
    """What a worker keeps from one item to the next, such as a `ShardMaker`."""

    def load(self) -> None: ...


@dataclass(frozen=True)
class WorkItem:
    """A part of the work. Any worker can do it, and doing it twice changes nothing."""

    work: Callable[..., Steps[Any]]  # is given the worker's TeacherUser, and then the arguments
    arguments: tuple[Any, ...]
    keep: Callable[[Any], None]  # is given the result, once, in the process that asked


class Workers(Protocol):
    def start(self) -> None:
        """Load the teacher, if that has yet to be done."""

    def shared(self, value: Any) -> Any:
        """A stand-in for a large argument that many items have."""

    def do(self, items: Iterable[WorkItem]) -> Iterator[int]:
        """Yields how much has been done, and also after each result is kept."""


class ThisProcess:
    def __init__(self, user: TeacherUser) -> None:
        self._user = user

    def start(self) -> None:
        self._user.load()

    def shared(self, value: Any) -> Any:
        return value

    def do(self, items: Iterable[WorkItem]) -> Iterator[int]:
        for item in items:
            item.keep((yield from item.work(self._user, *item.arguments)))
            yield 0
