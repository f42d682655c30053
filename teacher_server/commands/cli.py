"""The `teacher` command."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from cache_tools.commands import console
from cache_tools.commands.flag_groups import with_flag_groups
from cache_tools.corpus.request import CorpusRequest
from teacher_server import api
from teacher_server.adapting.request import AdaptRequest
from teacher_server.caching.request import CacheRequest
from teacher_server.commands import flags
from teacher_server.expanding.request import ExpandRequest
from teacher_server.model.opening import open_teacher
from teacher_server.model.options import EngineOptions, TeacherRequest
from teacher_server.prompting.templates import read_prompt

app = console.new_app("Serve, try and check a teacher.")


@app.command()
@with_flag_groups
def serve(
    store: Annotated[Path, typer.Option(help="The folder for jobs and caches.")],
    teacher: flags.TeacherFlags,
    host: Annotated[str, typer.Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    token_file: Annotated[Path | None, typer.Option(help="Created if absent. Or set STILLHOUSE_TOKEN.")] = None,
    unload_after: Annotated[
        float | None, typer.Option(min=0.1, help="Free the device after so many idle seconds.")
    ] = None,
) -> None:
    """Share one teacher over HTTP: queued precompute jobs, scoring and translation."""
    from teacher_server.service.access import service_token

    token = service_token(host, token_file)
    with open_teacher(teacher) as model:
        from teacher_server.service.server import serve

        serve(model, store, host, port, token, unload_after)


@app.command()
def unload(
    server: Annotated[str, typer.Option(metavar="URL", help="A teacher service.")],
    token_file: flags.TokenFileOption = None,
) -> None:
    """Wait until a service has finished its jobs and freed its device. Its next request loads the model again."""
    api.Placement(server, token_file).service().unload()
    print("The teacher is unloaded.")


@app.command()
@with_flag_groups
def translate(
    source_lang: console.SourceLangOption,
    target_lang: console.TargetLangOption,
    teacher: flags.TeacherFlags,
    text: Annotated[str | None, typer.Argument(help="One sentence a line. [default: standard input]")] = None,
    out: Annotated[Path | None, typer.Option(help="Resumable. [default: standard output]")] = None,
    prompt: flags.PromptOption = api.TranslateRequest.prompt,
    shots: flags.ShotsOption = api.TranslateRequest.shots,
    examples: Annotated[
        list[str] | None, typer.Option(help="A corpus to retrieve each line's shots from; twice for two files.")
    ] = None,
    columns: console.ColumnsOption = None,
    temperature: Annotated[
        float, typer.Option(min=0, max=10, help="0 is greedy; the paper samples at 1.")
    ] = api.TranslateRequest.temperature,
) -> None:
    """Translate by prompting the teacher: one line out for each line in."""
    corpus = CorpusRequest(examples, source_lang, target_lang, columns) if examples else None
    request = api.TranslateRequest(source_lang, target_lang, read_prompt(prompt), shots, corpus, temperature)
    api.translate(text, request, out, teacher)


@app.command()
@with_flag_groups
def adapt(
    data: console.TrainingDataFlags,
    out: Annotated[Path, typer.Option(help="The folder for the adapted teacher. Resumable.")],
    teacher: flags.TeacherOption = None,
    revision: flags.RevisionOption = None,
    device: flags.DeviceOption = EngineOptions.device,
    dtype: Annotated[Literal["auto", "float32", "bfloat16"], typer.Option()] = "auto",
    epochs: int = AdaptRequest.epochs,
    rank: Annotated[int, typer.Option(help="LoRA's.")] = AdaptRequest.rank,
    learning_rate: float = AdaptRequest.learning_rate,
    batch_pairs: int = AdaptRequest.batch_pairs,
    max_pairs: Annotated[int, typer.Option(help="A larger corpus is sampled.")] = AdaptRequest.max_pairs,
    both_directions: Annotated[
        bool, typer.Option("--both-directions/--one-direction", help="Back-translating and inventing need both.")
    ] = AdaptRequest.both_directions,
    prompt: Annotated[str | None, typer.Option(help="[default: labelled and concise in turn]")] = None,
) -> None:
    """Teach the teacher a corpus's style and terms with LoRA, and save it as a new teacher."""
    request = AdaptRequest(
        epochs, rank, learning_rate, batch_pairs, max_pairs, both_directions, prompt and read_prompt(prompt)
    )
    adapted = api.adapt(
        data, request, out, TeacherRequest(teacher, revision, EngineOptions(device=device, dtype=dtype))
    )
    print(
        f"{out} is adapted to {adapted.pairs:,} pairs. The held-out loss went from {adapted.loss_before:.3f} to "
        f"{adapted.loss_after:.3f} nats a token."
    )


@app.command()
@with_flag_groups
def expand(
    data: console.TrainingDataFlags,
    out: Annotated[Path, typer.Option(help="The .jsonl file for the new pairs. Resumable.")],
    teacher: flags.TeacherFlags,
    placement: flags.PlacementFlags,
    source_text: flags.SourceTextOption = None,
    target_text: flags.TargetTextOption = None,
    synthetic: Annotated[
        int | None, typer.Option(help="The most pairs to add. [default: 200,000; with no text, twice the corpus]")
    ] = None,
    shots: Annotated[int | None, typer.Option(help="Retrieved for each sentence. [default: 4; 0 if adapted]")] = None,
    prompt: flags.PromptOption = ExpandRequest.prompt,
) -> None:
    """Have the teacher write more pairs: from monolingual text, or else from new sentences in the corpus's domain."""
    request = ExpandRequest(source_text, target_text, synthetic, shots, read_prompt(prompt))
    expanded = api.expand(data, request, out, teacher, placement)
    print(f"{out} has {expanded.added.total():,} synthetic pairs.")
    for label, count in [
        *expanded.added.items(),
        *((f"dropped: {why}", n) for why, n in expanded.dropped.most_common()),
    ]:
        print(f"{count:>9,}  {label}")


@app.command()
@with_flag_groups
def probe(
    corpus: console.CorpusFlags,
    teacher: flags.TeacherFlags,
    prompts: Annotated[
        list[str] | None, typer.Option("--prompt", help="Repeatable. [default: concise, paper and retrieved shots]")
    ] = None,
    sample: Annotated[int, typer.Option(min=1, max=2000, help="Pairs to try.")] = 32,
    shots: flags.ShotsOption = CacheRequest.shots,
    top_k: flags.TopKOption = CacheRequest.top_k,
    tail_rank: flags.TailRankOption = str(CacheRequest.tail_rank),
    as_json: console.JsonOption = False,
) -> None:
    """Try each prompt on a sample of a corpus: is this teacher worth it, and what will the cache cost?"""
    request = CacheRequest(*corpus.languages, shots=shots, top_k=top_k, tail_rank=flags.parse_tail_rank(tail_rank))
    reports = api.probe(corpus, request, list(map(read_prompt, prompts or ())), sample, teacher)

    from teacher_server.inspecting.probe_report import describe, verdict

    helps, reason = verdict(reports, corpus.target_lang)
    if as_json:
        print(json.dumps({"prompts": list(map(asdict, reports)), "likely_to_help": helps, "verdict": reason}, indent=2))
    else:
        print(describe(reports, top_k), reason, sep="\n\n")


@app.command()
@with_flag_groups
def audit(
    cache: console.CacheArgument,
    options: flags.EngineFlags,
    pairs: Annotated[int, typer.Option("--sample", min=1, help="Pairs to recompute.")] = 64,
    temperature: Annotated[float | None, typer.Option(help="Compare at this one. [default: the cache's]")] = None,
    teacher: Annotated[str | None, typer.Option(metavar="MODEL", help="Where the cache's teacher is now.")] = None,
    as_json: console.JsonOption = False,
) -> None:
    """Recompute a sample of a cache, and report its distance from the live teacher."""
    result = api.audit(cache, pairs, temperature, teacher, options)
    print(json.dumps(asdict(result), indent=2) if as_json else result.describe())
    result.require_match()


def main() -> None:
    console.run_app(app)
