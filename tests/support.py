"""Running the real commands, and comparing what they leave."""

import contextlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from cache_tools.commands import cli as cache_cli
from stillhouse import cli as stillhouse_cli
from teacher_server.commands import cli as teacher_cli
from teacher_server.commands import precompute_cli
from trainer.commands import cli as trainer_cli

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
SAMPLE = ROOT / "examples" / "sample.de-en.tsv"
SAMPLE_PAIRS = [tuple(line.split("\t")) for line in SAMPLE.read_text().splitlines()[1:]]
DE_EN = ["--source-lang", "de", "--target-lang", "en"]
APPS = {
    "logit-cache": cache_cli.app,
    "nmt": trainer_cli.app,
    "precompute-logits": precompute_cli.app,
    "stillhouse": stillhouse_cli.app,
    "teacher": teacher_cli.app,
}


def run(command, *arguments, stdin=b""):
    """A command in this process, which spares importing torch again. Returns its stdout."""
    stdout, previous = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), sys.stdin
    sys.stdin = io.TextIOWrapper(io.BytesIO(stdin))
    try:
        with contextlib.redirect_stdout(stdout):
            APPS[command](list(map(str, arguments)), standalone_mode=False)
    finally:
        sys.stdin = previous
    return stdout.buffer.getvalue().decode()


def shell(command, *arguments, **options):
    """A command as its installed script."""
    return subprocess.run([BIN / command, *map(str, arguments)], capture_output=True, text=True, **options)


def precompute(teacher, out, *options, corpus=SAMPLE, limit=60):
    run("precompute-logits", corpus, *DE_EN, "--teacher", teacher, "--out", out, "--limit", limit, *options)
    return out


def train(out, *overrides):
    config = out.with_suffix(".yaml")
    config.write_text(f"out: {out}\n")
    return run("nmt", "train", config, *overrides)


def write_tsv(path, pairs):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs))
    return path


def tree(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def lacking(program):
    """Ends a test that needs a program which is not installed. CI has to install them all."""
    (pytest.fail if "CI" in os.environ else pytest.skip)(f"{program} is not installed")


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
