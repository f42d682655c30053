"""COMET, run as a program in an environment of its own: it needs an older transformers than Stillhouse does."""

import fcntl
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError
from cache_tools.reporting import log

ENVIRONMENT_VARIABLE = "STILLHOUSE_COMET_ENV"
_COMET = "unbabel-comet==2.2.7"
# Its library's requirements, but for its bounds on numpy and protobuf, which have no builds for today's Python.
_REQUIREMENTS = (
    *("entmax<2", "pandas", "protobuf", "pytorch-lightning<3", "sacrebleu<3", "scipy"),
    *("sentencepiece", "torchmetrics<0.11", "transformers<5", "setuptools<81"),  # it imports pkg_resources
)


def comet_scores(model: str, pairs: Sequence[Pair], systems: Sequence[Sequence[str]], device: str) -> list[float]:
    """Each system's mean score. `model` is a Hugging Face name or a .ckpt file."""
    python, program = comet_environment() / "bin" / "python", Path(__file__).with_name("comet_program.py")
    rows = [
        [{"src": pair.source, "ref": pair.target, "mt": text} for pair, text in zip(pairs, translations, strict=True)]
        for translations in systems
    ]
    gpus, visible = _placement(device)
    with tempfile.TemporaryDirectory() as scratch:
        rows_file, scores_file = Path(scratch, "rows.json"), Path(scratch, "scores.json")
        rows_file.write_text(json.dumps(rows))
        log.info("Scoring with %s", model)
        _run("COMET failed", python, "-I", program, model, gpus, rows_file, scores_file, **visible)
        return list(json.loads(scores_file.read_bytes()))


def comet_environment() -> Path:
    """The user's own, or one that is installed at first use."""
    if own := os.environ.get(ENVIRONMENT_VARIABLE):
        if not Path(own, "bin", "comet-score").exists():
            raise UserError(f"{ENVIRONMENT_VARIABLE} is {own}, which has no bin/comet-score.")
        return Path(own)
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stillhouse", "comet-2.2.7")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "installed").open("a") as mark:
        fcntl.flock(mark, fcntl.LOCK_EX)
        if not os.fstat(mark.fileno()).st_size:
            log.info("Installing COMET in %s. This takes a few minutes, once.", folder)
            # The torch that works on this machine, which pip's cache may well hold.
            wanted = (*_REQUIREMENTS, f"torch=={version('torch').partition('+')[0]}")
            failure = f"COMET could not be installed. Install it yourself, and set {ENVIRONMENT_VARIABLE} to its folder"
            _run(failure, sys.executable, "-m", "venv", folder)
            for packages in (wanted, ("--no-deps", _COMET)):
                _run(failure, folder / "bin" / "pip", "install", "--quiet", "--no-compile", *packages)
            mark.write(" ".join(wanted))
    return folder


def _placement(device: str) -> tuple[int, dict[str, str]]:
    """COMET takes a number of GPUs, and uses the first ones."""
    from cache_tools.compute.device import choose_device

    chosen = choose_device(device)
    if not chosen.index:
        return int(chosen.type == "cuda"), {}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return 1, {"CUDA_VISIBLE_DEVICES": visible.split(",")[chosen.index] if visible else str(chosen.index)}


def _run(failure: str, *command: object, **variables: str) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    ended = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, errors="replace")
    if ended.returncode:
        raise UserError(f"{failure}: {(ended.stderr.strip().splitlines() or ['it printed nothing'])[-1]}")
