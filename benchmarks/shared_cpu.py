"""Training on every core, alone and beside one busy process, with our wait between threads and with OpenMP's."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.inputs import Inputs
from benchmarks.measuring import command
from benchmarks.table import rates
from benchmarks.training import last_rate

_OPENMP_DEFAULT = {"GOMP_SPINCOUNT": "300000"}


def _rate(inputs: Inputs, environment: dict[str, str]) -> float:
    text, run = inputs.text("captions"), Path(tempfile.mkdtemp(dir=inputs.scratch))
    words = [f"{key}={value}" for key, value in text.as_settings(4000).items()]
    words += ["valid=" + str({"corpus": list(text.files), "limit": 2}), "max_updates=100", "validate_every=50"]
    command("nmt", "train", *words, f"out={run}", "keep_checkpoints=1", env=os.environ | environment)
    return last_rate(run)


def rows(inputs: Inputs):
    for name, environment in (("our short spin", {}), ("OpenMP's spin", _OPENMP_DEFAULT)):
        alone = _rate(inputs, environment)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                beside = _rate(inputs, environment)
            finally:
                busy.kill()
        yield rates(f"`nmt train`, `tiny`, {name}, beside one busy process", "tokens", beside, "alone", alone)
