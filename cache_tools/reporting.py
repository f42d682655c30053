"""What a person sees while work goes on: the log and progress bars, both on stderr."""

import io
import logging
import sys
from typing import Any, NoReturn

from tqdm import tqdm

log = logging.getLogger("stillhouse")


class _LogLines(io.StringIO):
    """Where stderr is a log, a bar becomes a line now and then."""

    def write(self, text: str) -> int:
        return sys.stderr.write(f"{text.strip()}\n") if text.strip() else 0


def progress_bar(**options: Any) -> "tqdm[NoReturn]":
    if sys.stderr.isatty():
        return tqdm(mininterval=0.2, dynamic_ncols=True, **options)
    return tqdm(file=_LogLines(), mininterval=30, maxinterval=60, ascii=True, **options)


def format_bytes(count: float) -> str:
    return tqdm.format_sizeof(count, "B")


def printable(text: str) -> str:
    """Escape what a terminal would obey, or would not show."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
