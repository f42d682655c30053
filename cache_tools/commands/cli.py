"""The `logit-cache` command. Each subcommand imports what it needs, so that the others start quickly."""

import json
import math
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from cache_tools import open_cache
from cache_tools.cache.records import Ledger
from cache_tools.cache.verify import require_whole, summarise
from cache_tools.commands import console
from cache_tools.commands.flag_groups import with_flag_groups
from cache_tools.corpus.writing import json_line
from cache_tools.errors import UserError
from cache_tools.reporting import format_bytes, printable

app = console.new_app("Inspect and check logit caches and corpora.")


@app.command()
def info(cache: console.CacheArgument, as_json: console.JsonOption = False) -> None:
    """Show a cache's settings, size and progress."""
    summary = summarise(Ledger(cache))
    if as_json:
        print(json.dumps(summary, indent=2, ensure_ascii=False))
        return
    summary["bytes"] = format_bytes(summary["bytes"])
    summary["bytes_per_position"] = f"{summary['bytes_per_position']:.1f}" if summary["complete"] else "-"
    for key, value in summary.items():
        print(f"{key.replace('_', ' '):<20}{printable(str(value))}")


@app.command()
def show(
    cache: console.CacheArgument,
    pair: Annotated[int, typer.Argument(min=0, help="The pair's number, from 0.")],
    top: Annotated[int, typer.Option(min=1, help="Alternatives to show.")] = 5,
) -> None:
    """Show one pair token by token: the gold token and the teacher's alternatives."""
    opened = open_cache(cache)
    try:
        cached = opened[pair]
    except IndexError as error:
        raise UserError(str(error)) from None
    print(f"line    {cached.line}\nsource  {printable(cached.source)}\ntarget  {printable(cached.target)}\n")
    print(f"{'gold':<18}{'p at τ=1':>8}   likeliest at τ={opened.manifest.settings.temperature:g}")
    label, rows = opened.tokenizer.label, cached.positions
    for row, gold in enumerate(cached.target_ids):
        likeliest = zip(rows.top_ids[row, :top], rows.top_log_probs[row, :top], strict=True)
        alternatives = "  ".join(f"{label(token)!r} {math.exp(log_prob):.3f}" for token, log_prob in likeliest)
        print(f"{label(gold)!r:<18}{math.exp(rows.gold_log_prob[row]):>8.3f}   {alternatives}")


@app.command()
def verify(cache: console.CacheArgument) -> None:
    """Check every file of a cache against its checksum."""
    ledger = Ledger(cache)
    require_whole(ledger)
    print(f"{cache} is whole: {ledger.manifest.pairs:,} pairs in {ledger.manifest.shards:,} shards.")


@app.command()
def report(
    cache: console.CacheArgument,
    html: Annotated[
        Path | None, typer.Option(help="The page to write. [default: cache-report.html, unless --json]")
    ] = None,
    worst: Annotated[int, typer.Option(min=0, max=100_000, help="How many of the least likely pairs to list.")] = 200,
    as_json: console.JsonOption = False,
) -> None:
    """Report the mass in the top k, the teacher's loss by length, and the pairs that are likely to be misaligned."""
    from cache_tools.commands.pages.cache_report import CacheReport

    opened = open_cache(cache)
    found = CacheReport.of(opened, worst)
    if html or not as_json:
        found.write_html(opened, html := html or Path("cache-report.html"))
    if as_json:
        print(json.dumps(asdict(found), indent=2))
    else:
        print(
            f"The top {len(found.mass_by_k)} hold {found.mass_by_k[-1]:.1%} of the probability, and the teacher's loss "
            f"is {found.loss:.2f} nats a token. {html} lists the {len(found.least_likely)} least likely pairs."
        )


@app.command()
@with_flag_groups
def corpus(request: console.CorpusFlags, as_json: console.JsonOption = False) -> None:
    """Summarise a corpus, or with --json print its pairs exactly as they are read."""
    from cache_tools.corpus.reader import read_corpus

    pairs = read_corpus(request.files, *request.languages, request.columns)
    if as_json:
        pairs.skipped.warn(pairs.name)
        sys.stdout.writelines(json_line(pair.as_record()) for pair in pairs)
    else:
        from cache_tools.corpus.summary import describe_corpus

        print(*describe_corpus(pairs), sep="\n")


@app.command()
@with_flag_groups
def clean(
    request: console.CorpusFlags,
    out: Annotated[Path, typer.Option(help="The .jsonl file for the pairs that are kept.")],
) -> None:
    """Drop duplicates, untranslated pairs, and pairs whose lengths, language, numbers or placeholders do not fit."""
    from cache_tools.corpus import cleaning

    cleaned = cleaning.clean(request, out)
    listed = f"{cleaning.dropped_list(out)} lists the other {len(cleaned.dropped):,}"
    print(f"Kept {len(cleaned.kept):,} pairs in {out}. {listed}.")
    for reason, count in cleaned.counts.items():
        print(f"{count:>9,}  {reason}")


def main() -> None:
    console.run_app(app)
