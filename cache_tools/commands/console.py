"""What the commands share: results go to stdout, progress and logs to stderr, mistakes become one message."""

import atexit
import gc
import io
import logging
import os
import sys
from typing import Annotated, Any, NoReturn

import typer
from tqdm import tqdm

from cache_tools.errors import UserError, describe_error

log = logging.getLogger("stillhouse")

CorpusArgument = Annotated[
    list[str], typer.Argument(help="Two line-aligned files (source, then target), or one file with both sides.")
]
CacheArgument = Annotated[str, typer.Argument(help="A folder or URL that precompute-logits wrote.")]
SourceLangOption = Annotated[str, typer.Option(help="Language code of the source, such as de.")]
TargetLangOption = Annotated[str, typer.Option(help="Language code of the target, such as en.")]
ColumnsOption = Annotated[
    str | None, typer.Option(metavar="SOURCE,TARGET", help="A table's two columns, by name or by number from 1.")
]
LimitOption = Annotated[int | None, typer.Option(min=1, help="Use only the first N pairs.")]
SampleOption = Annotated[int | None, typer.Option(min=1, help="Use a seeded random sample of N pairs.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


class _LogLines(io.StringIO):
    """Where stderr is a log, a bar becomes a line now and then."""

    def write(self, text: str) -> int:
        return sys.stderr.write(f"{text.strip()}\n") if text.strip() else 0


def new_app(description: str) -> typer.Typer:
    return typer.Typer(
        help=description,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def run_app(app: typer.Typer) -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch then asks for huge pages, and faults far fewer in
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    log.addHandler(_AboveProgressBars())
    log.setLevel(logging.INFO)
    log.propagate = False
    # Importing torch and transformers makes a million objects that live to the end, and collecting would rewalk them.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app()
    except (UserError, OSError) as error:
        sys.exit(f"error: {describe_error(error)}")


def progress_bar(**options: Any) -> "tqdm[NoReturn]":
    if sys.stderr.isatty():
        return tqdm(mininterval=0.2, dynamic_ncols=True, **options)
    return tqdm(file=_LogLines(), mininterval=30, maxinterval=60, ascii=True, **options)


def format_bytes(count: float) -> str:
    return tqdm.format_sizeof(count, "B")


def printable(text: str) -> str:
    """Escape what a terminal would obey, or would not show."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
