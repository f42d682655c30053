"""The `precompute-logits` command."""

from pathlib import Path
from typing import Annotated

import typer

from cache_tools import console
from cache_tools.console import format_bytes, printable
from cache_tools.errors import UserError
from teacher_server import options
from teacher_server.options import DEFAULT_TEACHER, CacheRequest, EngineOptions
from teacher_server.progress import show_progress

app = console.new_app("")


@app.command(no_args_is_help=True)
def precompute_logits(
    corpus: console.CorpusArgument,
    source_lang: console.SourceLangOption,
    target_lang: console.TargetLangOption,
    out: Annotated[Path, typer.Option(help="The cache to write or to continue.")],
    teacher: Annotated[
        str | None, typer.Option(metavar="MODEL", help=f"A Hugging Face name or a folder. [default: {DEFAULT_TEACHER}]")
    ] = None,
    revision: options.RevisionOption = None,
    top_k: options.TopKOption = 32,
    temperature: options.TemperatureOption = 2.0,
    tail_rank: options.TailRankOption = "128",
    prompt: options.PromptOption = "concise",
    shots: options.ShotsOption = 0,
    limit: console.LimitOption = None,
    sample: console.SampleOption = None,
    columns: console.ColumnsOption = None,
    engine: options.EngineOption = "auto",
    device: options.DeviceOption = "auto",
    dtype: options.DtypeOption = "auto",
    tensor_parallel: options.TensorParallelOption = 1,
    server: Annotated[str | None, typer.Option(metavar="URL", help="Let this teacher service do the work.")] = None,
    token_file: options.TokenFileOption = None,
) -> None:
    """Run a teacher over a parallel corpus once, and cache what it predicts at every target position.

    Run the same command again to resume an interrupted cache or to repair a damaged one.
    """
    engine_options = EngineOptions(engine, device, dtype, tensor_parallel)
    rank = options.parse_tail_rank(tail_rank)
    request = CacheRequest(source_lang, target_lang, options.read_prompt(prompt), shots, top_k, temperature, rank)

    from cache_tools.cache.records import Ledger
    from cache_tools.cache.verify import summarise
    from cache_tools.cache.writer import refuse_foreign_folder
    from cache_tools.corpus.reader import read_corpus

    refuse_foreign_folder(out)
    pairs = read_corpus(corpus, source_lang, target_lang, columns, limit, sample)
    pairs.skipped.warn(pairs.name)
    if server:
        from teacher_server.service.access import read_token
        from teacher_server.service.client import Service, precompute_remotely

        if engine_options != EngineOptions():
            raise UserError("The service chooses its own engine, device and dtype. Give those to teacher serve.")
        show_progress(
            precompute_remotely(Service(server, read_token(token_file)), pairs, request, out, teacher, revision)
        )
    else:
        with options.open_teacher(teacher or DEFAULT_TEACHER, revision, engine_options) as model:
            from teacher_server.precompute import Precompute

            job = Precompute(model, pairs, request, out)
            job.skipped.warn(pairs.name)
            show_progress(job.run())
    summary = summarise(Ledger(out))
    print(
        f"{printable(str(out))} is complete: {summary['pairs']:,} pairs, {summary['positions']:,} positions, "
        f"{format_bytes(summary['bytes'])} ({summary['bytes_per_position']:.0f} bytes a position)."
    )


def main() -> None:
    console.run_app(app)
