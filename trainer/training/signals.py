"""Stopping at a moment when a run can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from trainer import ranks


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM are noted here, so that the loop can finish its update and save.

    A second Ctrl-C is not. A second SIGTERM is: a scheduler sends one to every process, and torchrun passes its own on.
    """
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def note(number: int, _: object) -> None:
        received.append(number)
        signal.signal(signal.SIGINT, previous[signal.SIGINT])

    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        ranks.gathered(None)  # from here on, no rank dies of a signal while the others wait for it
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
