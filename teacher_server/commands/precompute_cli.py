"""The `precompute-logits` command."""

import importlib.util
import os
from typing import Annotated

import typer

from cache_tools.commands import console
from cache_tools.commands.console import format_bytes, printable
from cache_tools.errors import UserError
from teacher_server.caching.progress import show_progress
from teacher_server.model import options
from teacher_server.model.options import DEFAULT_TEACHER, CacheRequest, EngineOptions

app = console.new_app("")


@app.command(no_args_is_help=True)
def precompute_logits(
    corpus: console.CorpusArgument,
    source_lang: console.SourceLangOption,
    target_lang: console.TargetLangOption,
    out: Annotated[str, typer.Option(help="The cache to write or to continue: a folder, or a URL such as s3://.")],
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
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread the work over this Ray cluster; or local, or auto.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="With --ray. [default: one for each GPU or group, or else each node]")
    ] = None,
) -> None:
    """Run a teacher over a parallel corpus once, and cache what it predicts at every target position.

    Run the same command again to resume an interrupted cache or to repair a damaged one.
    """
    engine_options = EngineOptions(engine, device, dtype, tensor_parallel)
    rank = options.parse_tail_rank(tail_rank)
    request = CacheRequest(source_lang, target_lang, options.read_prompt(prompt), shots, top_k, temperature, rank)
    _prepare_ray(ray, workers, server, device)

    from cache_tools.cache.records import Ledger
    from cache_tools.cache.verify import summarise
    from cache_tools.cache.writer import refuse_foreign_folder
    from cache_tools.corpus.reader import read_corpus
    from cache_tools.storage.folder import open_folder

    folder = open_folder(out)
    refuse_foreign_folder(folder)
    pairs = read_corpus(corpus, source_lang, target_lang, columns, limit, sample)
    pairs.skipped.warn(pairs.name)
    if server:
        from teacher_server.service.access import read_token
        from teacher_server.service.client import Service, precompute_remotely

        if engine_options != EngineOptions():
            raise UserError("The service chooses its own engine, device and dtype. Give those to teacher serve.")
        show_progress(
            precompute_remotely(Service(server, read_token(token_file)), pairs, request, folder, teacher, revision)
        )
    else:
        with options.open_teacher(teacher or DEFAULT_TEACHER, revision, engine_options) as model:
            from teacher_server.caching.precompute import Precompute

            job = Precompute(model, pairs, request, folder)
            job.skipped.warn(pairs.name)
            if ray:
                from teacher_server.caching.cluster import open_cluster

                with open_cluster(ray, job.maker, engine_options, workers) as cluster:
                    show_progress(job.run(cluster))
            else:
                show_progress(job.run())
    summary = summarise(Ledger(folder))
    print(
        f"{printable(str(folder))} is complete: {summary['pairs']:,} pairs, {summary['positions']:,} positions, "
        f"{format_bytes(summary['bytes'])} ({summary['bytes_per_position']:.0f} bytes a position)."
    )


def _prepare_ray(address: str | None, workers: int | None, server: str | None, device: str) -> None:
    if workers and not address:
        raise UserError("--workers needs --ray.")
    if address and server:
        raise UserError("Both --ray and --server were given. Use one of them.")
    if address and ":" in device:
        raise UserError(f"--device is {device}, but Ray gives each worker its GPU. Leave it out.")
    if address and importlib.util.find_spec("ray") is None:
        raise UserError("Ray is not installed. Install Stillhouse with its ray extra.")
    if address == "local":  # Ray reads this at import. Despite its name, it keeps a cluster on loopback on Linux too
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")


def main() -> None:
    console.run_app(app)
