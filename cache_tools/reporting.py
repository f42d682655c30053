"""What a person sees while work goes on: the log and progress bars, both on stderr."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NoReturn

from tqdm import tqdm

log = logging.getLogger("stillhouse")


@contextmanager
def visible_log() -> Iterator[None]:
    """Turns the log on for a call from Python. It goes to stderr, unless the program has set logging up."""
    handler, level = logging.NullHandler() if log.hasHandlers() else logging.StreamHandler(), log.level
    log.addHandler(handler)
    log.setLevel(level or logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


class _LogLines(io.StringIO):
    """Where stderr is a log, a bar becomes a line now and then."""

    def write(self, text: str) -> int:
        return sys.stderr.write(f"{text.strip()}\n") if text.strip() else 0


def progress_bar(**options: Any) -> tqdm[NoReturn]:
    if sys.stderr.isatty():
        return tqdm(mininterval=0.2, dynamic_ncols=True, **options)
    return tqdm(file=_LogLines(), mininterval=30, maxinterval=60, ascii=True, **options)


def format_bytes(count: float) -> str:
    return tqdm.format_sizeof(count, "B")


def format_seconds(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def printable(text: str) -> str:
    """Escape what a terminal would obey, or would not show."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
