"""`precompute-logits` beside that of release 0.1.0, from start to exit."""

import io
import os
import subprocess
import tarfile
import tempfile
from functools import partial

from benchmarks.inputs import SMOL_360M, Inputs
from benchmarks.measuring import ROOT, command, seconds
from benchmarks.table import times

RELEASE = "c10ac02"
_ROUNDS = 2


def _unpack_release(folder):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")


def rows(inputs: Inputs):
    released = os.environ | {"PYTHONPATH": inputs.built(RELEASE, _unpack_release)}
    main = "from teacher_server.precompute_cli import main; main()"
    programs = [partial(command, "precompute-logits"), partial(command, "python", "-P", "-c", main, env=released)]
    for label, teacher, name, pairs in [("360M", SMOL_360M, "captions", 1000), ("Llama-1B", inputs.llama, "news", 150)]:
        options = [*inputs.text(name).as_arguments(), "--teacher", teacher, "--sample", pairs, "--tail-rank", 128]
        rounds = [
            [seconds(program, *options, "--out", tempfile.mkdtemp(dir=inputs.scratch)) for program in programs]
            for _ in range(_ROUNDS)
        ]
        ours, theirs = map(min, zip(*rounds, strict=True))
        yield times(f"`precompute-logits`, {label}, {pairs:,} {name}, start to exit", ours, "release 0.1.0", theirs)
