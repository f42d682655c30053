"""The `teacher` command. Each subcommand imports what it needs, so that the others start quickly."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from cache_tools import console, open_cache
from teacher_server import options
from teacher_server.options import EngineOptions

app = console.new_app("Serve, try and check a teacher.")


@app.callback()
def commands() -> None:
    pass


@app.command()
def audit(
    cache: Annotated[Path, typer.Argument(help="A complete cache.")],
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

    from teacher_server.audit import audit_cache
    from teacher_server.teacher import Teacher

    engine_options = EngineOptions(engine, device, dtype, tensor_parallel)
    with Teacher.open(teacher or settings.teacher, settings.revision, engine_options) as model:
        result = audit_cache(opened, model, pairs, temperature)
    if as_json:
        print(json.dumps(asdict(result), indent=2))
        return
    fitted = "not fitted" if result.unseen_by_basis else "fitted"
    print(
        f"{result.positions:,} positions of {result.pairs} pairs that the basis was {fitted} on, at τ={temperature:g}\n"
        f"total variation   {result.total_variation:.4f} (worst position {result.total_variation_max:.4f})\n"
        f"  without a tail  {result.top_k_only_total_variation:.4f}\n"
        f"KL                {result.kl:.4f} nats\n"
        f"same first token  {result.top_1_agreement:.1%}"
    )


def main() -> None:
    console.run_app(app)
