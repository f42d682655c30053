"""The `precompute-logits` command."""

from dataclasses import replace
from typing import Annotated

import typer

from cache_tools.commands import console
from cache_tools.commands.flag_groups import with_flag_groups
from cache_tools.reporting import format_bytes, printable
from teacher_server import api
from teacher_server.caching.request import CacheRequest
from teacher_server.commands import flags
from teacher_server.prompting.templates import read_prompt

app = console.new_app("")


@app.command(no_args_is_help=True)
@with_flag_groups
def precompute_logits(
    corpus: console.CorpusFlags,
    out: Annotated[str, typer.Option(help="The cache to write or to continue: a folder, or a URL such as s3://.")],
    teacher: flags.TeacherFlags,
    placement: flags.PlacementFlags,
    top_k: flags.TopKOption = CacheRequest.top_k,
    temperature: Annotated[
        float, typer.Option(help="The temperature that the cache is most exact at.")
    ] = CacheRequest.temperature,
    tail_rank: flags.TailRankOption = str(CacheRequest.tail_rank),
    prompt: flags.PromptOption = CacheRequest.prompt,
    shots: flags.ShotsOption = CacheRequest.shots,
    limit: console.LimitOption = None,
    sample: console.SampleOption = None,
) -> None:
    """Run a teacher over a parallel corpus once, and cache what it predicts at every target position.

    Run the same command again to resume an interrupted cache or to repair a damaged one.
    """
    request = CacheRequest(
        *corpus.languages, read_prompt(prompt), shots, top_k, temperature, flags.parse_tail_rank(tail_rank)
    )
    summary = api.precompute(replace(corpus, limit=limit, sample=sample), request, out, teacher, placement)
    print(
        f"{printable(out)} is complete: {summary['pairs']:,} pairs, {summary['positions']:,} positions, "
        f"{format_bytes(summary['bytes'])} ({summary['bytes_per_position']:.0f} bytes a position)."
    )


def main() -> None:
    console.run_app(app)
