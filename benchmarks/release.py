"""`precompute-logits` beside that of release 0.1.0, from start to exit."""

import io
import subprocess
import tarfile
import tempfile
from functools import partial

from benchmarks.inputs import SMOL_360M, Inputs
from benchmarks.measuring import ROOT, command, side_by_side
from benchmarks.table import times

RELEASE = "c10ac02"


def _unpack_release(folder):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")


def rows(inputs: Inputs):
    released = inputs.built(RELEASE, _unpack_release)

    def precompute(code, module, options, environment):
        out, main = tempfile.mkdtemp(dir=inputs.scratch), f"from {module} import main; main()"
        command("python", "-P", "-c", main, *options, "--out", out, env=environment | {"PYTHONPATH": str(code)})

    for label, teacher, name, pairs in [("360M", SMOL_360M, "captions", 1000), ("Llama-1B", inputs.llama, "news", 150)]:
        options = [*inputs.text(name).as_arguments(), "--teacher", teacher, "--sample", pairs]
        ours, theirs = side_by_side(
            partial(precompute, ROOT, "teacher_server.commands.precompute_cli", options),
            partial(precompute, released, "teacher_server.precompute_cli", options),
        )
        yield times(f"`precompute-logits`, {label}, {pairs:,} {name}", ours, "release 0.1.0", theirs)
