"""`make bench`: each command beside its strongest peer, as a Markdown table. docs/benchmarks.md has the method."""

import importlib
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.inputs import CORPORA, Inputs
from benchmarks.table import HEADER
from cache_tools.commands import console
from cache_tools.errors import UserError

PARTS = (
    "start_up",
    "precompute",
    "paper",
    "training",
    "shared_cpu",
    "loss_memory",
    "reading",
    "translate",
    "mbart_step",
    "service",
    "release",
    "tricks",
)
app = console.new_app("")


@app.command()
def main(
    data: Annotated[Path, typer.Argument(help="The folder of corpora.")],
    parts: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(PARTS)}. [default: all]")] = None,
    work: Annotated[Path, typer.Option(help="Keeps about 7 GB of models between runs.")] = Path("work/bench"),
) -> None:
    if unknown := set(parts or ()).difference(PARTS):
        raise UserError(f"There is no part {unknown.pop()}. Expected any of {', '.join(PARTS)}.")
    work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        inputs = Inputs(data.resolve(), work.resolve(), Path(scratch).resolve())
        for name in CORPORA:  # so that a missing file is found now, and not after many minutes
            inputs.text(name).sample(1)
        print(HEADER)
        for part in parts or PARTS:
            for row in importlib.import_module(f"benchmarks.{part}").rows(inputs):
                print(row, flush=True)


if __name__ == "__main__":
    console.run_app(app)
