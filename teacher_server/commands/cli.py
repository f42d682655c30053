"""The `teacher` command. Each subcommand imports what it needs, so that the others start quickly."""

import json
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from cache_tools import open_cache
from cache_tools.commands import console
from cache_tools.errors import UserError
from teacher_server.model import options
from teacher_server.model.options import DEFAULT_TEACHER, CacheRequest, EngineOptions, open_teacher
from teacher_server.prompting.templates import TRANSLATING_PROMPT

app = console.new_app("Serve, try and check a teacher.")


@app.command()
def serve(
    store: Annotated[Path, typer.Option(help="The folder for jobs and caches.")],
    teacher: options.TeacherOption = DEFAULT_TEACHER,
    revision: options.RevisionOption = None,
    host: Annotated[str, typer.Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    token_file: Annotated[Path | None, typer.Option(help="Created if absent. Or set STILLHOUSE_TOKEN.")] = None,
    unload_after: Annotated[
        float | None, typer.Option(min=0.1, help="Free the device after so many idle seconds.")
    ] = None,
    engine: options.EngineOption = "auto",
    device: options.DeviceOption = "auto",
    dtype: options.DtypeOption = "auto",
    tensor_parallel: options.TensorParallelOption = 1,
) -> None:
    """Share one teacher over HTTP: queued precompute jobs, scoring and translation."""
    from teacher_server.service.access import service_token

    token = service_token(host, token_file)
    with open_teacher(teacher, revision, EngineOptions(engine, device, dtype, tensor_parallel)) as model:
        from teacher_server.service.server import serve

        serve(model, store, host, port, token, unload_after)


@app.command()
def unload(
    server: Annotated[str, typer.Option(metavar="URL", help="A teacher service.")],
    token_file: options.TokenFileOption = None,
) -> None:
    """Wait until a service has finished its jobs and freed its device. Its next request loads the model again."""
    from teacher_server.service.access import read_token
    from teacher_server.service.client import Service

    service = Service(server, read_token(token_file))
    while json.loads(service.call("POST", "unload"))["model_loaded"]:
        time.sleep(2)
    print("The teacher is unloaded.")


@app.command()
def translate(
    source_lang: console.SourceLangOption,
    target_lang: console.TargetLangOption,
    text: Annotated[str | None, typer.Argument(help="One sentence a line. [default: standard input]")] = None,
    out: Annotated[Path | None, typer.Option(help="Resumable. [default: standard output]")] = None,
    teacher: options.TeacherOption = DEFAULT_TEACHER,
    revision: options.RevisionOption = None,
    prompt: options.PromptOption = TRANSLATING_PROMPT,
    shots: options.ShotsOption = 0,
    examples: Annotated[
        list[str] | None, typer.Option(help="A corpus to take shots from; twice for two files.")
    ] = None,
    columns: console.ColumnsOption = None,
    temperature: Annotated[float, typer.Option(min=0, max=10, help="0 is greedy; the paper samples at 1.")] = 0,
    engine: options.EngineOption = "auto",
    device: options.DeviceOption = "auto",
    dtype: options.DtypeOption = "auto",
    tensor_parallel: options.TensorParallelOption = 1,
) -> None:
    """Translate by prompting the teacher: one line out for each line in."""
    from cache_tools.corpus.reader import read_corpus, read_sentences
    from teacher_server.prompting.templates import Template

    template = Template.parse(options.read_prompt(prompt))
    if bool(shots) != bool(examples):
        raise UserError("--shots and --examples go together.")
    pool = read_corpus(examples, source_lang, target_lang, columns) if examples else None
    lines = read_sentences(text)
    with open_teacher(teacher, revision, EngineOptions(engine, device, dtype, tensor_parallel)) as model:
        from teacher_server.prompting.prompts import Prompt, Prompter
        from teacher_server.prompting.shots import choose_shots
        from teacher_server.translating.translate_file import translate_lines

        shot_pool = tuple(choose_shots(pool, shots)) if pool else ()
        prompter = Prompter(model.checkpoint, Prompt(template, (source_lang, target_lang), shots, shot_pool))
        translate_lines(model, prompter, lines, out, temperature)


@app.command()
def probe(
    corpus: console.CorpusArgument,
    source_lang: console.SourceLangOption,
    target_lang: console.TargetLangOption,
    teacher: options.TeacherOption = DEFAULT_TEACHER,
    revision: options.RevisionOption = None,
    prompts: Annotated[list[str] | None, typer.Option("--prompt", help="Repeatable. [default: all built-in]")] = None,
    sample: Annotated[int, typer.Option(min=1, max=2000, help="Pairs to try.")] = 32,
    shots: options.ShotsOption = 0,
    top_k: options.TopKOption = 32,
    tail_rank: options.TailRankOption = "128",
    columns: console.ColumnsOption = None,
    engine: options.EngineOption = "auto",
    device: options.DeviceOption = "auto",
    dtype: options.DtypeOption = "auto",
    tensor_parallel: options.TensorParallelOption = 1,
    as_json: console.JsonOption = False,
) -> None:
    """Try each prompt on a sample of a corpus: is this teacher worth it, and what will the cache cost?"""
    from cache_tools.corpus.reader import read_corpus

    chosen, rank = list(map(options.read_prompt, prompts or ())), options.parse_tail_rank(tail_rank)
    pairs = read_corpus(corpus, source_lang, target_lang, columns)
    pairs.skipped.warn(pairs.name)
    with open_teacher(teacher, revision, EngineOptions(engine, device, dtype, tensor_parallel)) as model:
        from teacher_server.inspecting.probe import probe_prompt
        from teacher_server.inspecting.probe_report import describe, verdict

        chosen = chosen or (["concise", "paper"] if model.checkpoint.chat.template else [])
        reports = [
            probe_prompt(model, pairs, CacheRequest(source_lang, target_lang, prompt, shots, top_k, 2.0, rank), sample)
            for prompt in dict.fromkeys([*chosen, "target-only"])
        ]
    helps, reason = verdict(reports, target_lang)
    if as_json:
        print(json.dumps({"prompts": list(map(asdict, reports)), "likely_to_help": helps, "verdict": reason}, indent=2))
    else:
        print(describe(reports, top_k), reason, sep="\n\n")


@app.command()
def audit(
    cache: console.CacheArgument,
    pairs: Annotated[int, typer.Option("--sample", min=1, help="Pairs to recompute.")] = 64,
    temperature: Annotated[float | None, typer.Option(help="Compare at this one. [default: the cache's]")] = None,
    teacher: Annotated[str | None, typer.Option(metavar="MODEL", help="Where the cache's teacher is now.")] = None,
    engine: options.EngineOption = "auto",
    device: options.DeviceOption = "auto",
    dtype: options.DtypeOption = "auto",
    tensor_parallel: options.TensorParallelOption = 1,
    as_json: console.JsonOption = False,
) -> None:
    """Recompute a sample of a cache, and report its distance from the live teacher."""
    opened = open_cache(cache)
    settings = opened.manifest.settings
    temperature = settings.temperature if temperature is None else temperature
    options.check_temperature(temperature)

    from teacher_server.inspecting.audit import audit_cache

    engine_options = EngineOptions(engine, device, dtype, tensor_parallel)
    with open_teacher(teacher or settings.teacher, settings.revision, engine_options) as model:
        result = audit_cache(opened, model, pairs, temperature)
    print(json.dumps(asdict(result), indent=2) if as_json else result.describe())
    result.require_match()


def main() -> None:
    console.run_app(app)
