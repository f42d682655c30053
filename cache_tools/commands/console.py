"""What the commands share: results go to stdout, progress and logs to stderr, mistakes become one message."""

import logging
import os
import sys
from typing import Annotated

import typer
from tqdm.contrib.logging import logging_redirect_tqdm

from cache_tools.commands.flag_groups import FlagGroup, with_flag_groups
from cache_tools.corpus.request import CorpusRequest, TrainingData
from cache_tools.errors import UserError, describe_error
from cache_tools.reporting import log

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


def _corpus_request(
    corpus: CorpusArgument, source_lang: SourceLangOption, target_lang: TargetLangOption, columns: ColumnsOption = None
) -> CorpusRequest:
    return CorpusRequest(corpus, source_lang, target_lang, columns)


CorpusFlags = Annotated[CorpusRequest, FlagGroup(_corpus_request)]


def _training_data(
    corpus: CorpusFlags,
    valid: Annotated[
        list[str] | None, typer.Option(help="The validation set; twice for two files. [default: drawn from the corpus]")
    ] = None,
    test: Annotated[list[str] | None, typer.Option(help="The test set, likewise.")] = None,
) -> TrainingData:
    return TrainingData(corpus, corpus.alike(valid), corpus.alike(test))


TrainingDataFlags = Annotated[TrainingData, FlagGroup(with_flag_groups(_training_data))]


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
    # A waiting thread spins only briefly. On a shared machine, it would keep a core from the thread that it waits for.
    os.environ.setdefault("GOMP_SPINCOUNT", "200")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with logging_redirect_tqdm([log]):  # so that a line of the log appears above the bars
            app()
    except (UserError, OSError) as error:
        sys.exit(f"error: {describe_error(error)}")
