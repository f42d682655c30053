"""Stillhouse as users install it, in a new environment that never sees the checkout."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.support import DE_EN, ROOT, SAMPLE_PAIRS, write_tsv
from tests.teachers import SMOL

pytestmark = pytest.mark.package


def call(folder, *words, stdin=""):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "OMP_NUM_THREADS")}
    ended = subprocess.run(
        list(map(str, words)), cwd=folder, env=environment, input=stdin, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def wheel(folder):
    """With the tested versions of its dependencies. It is built from a copy, which no earlier build has littered."""
    litter = shutil.ignore_patterns(".*", "build", "work", "runs", "*.egg-info")
    source = shutil.copytree(
        ROOT, folder / "source", ignore=lambda at, names: litter(at, names) if at == str(ROOT) else ()
    )
    call(folder, sys.executable, "-m", "pip", "wheel", "--no-deps", source)
    shutil.rmtree(source)
    return [*folder.glob("*.whl"), "--constraint", ROOT / "constraints.txt"]


def git_url(folder):
    """The last commit, with the newest dependencies that it allows, but for the torch that suits this machine."""
    return [f"git+{ROOT.as_uri()}", f"torch=={version('torch').partition('+')[0]}"]


@pytest.mark.parametrize("requirements", [wheel, git_url])
def test_the_main_job(tmp_path, requirements):
    call(tmp_path, sys.executable, "-m", "venv", "environment")
    programs = tmp_path / "environment" / "bin"
    call(tmp_path, programs / "pip", "install", "--quiet", "--no-compile", *requirements(tmp_path))

    def run(command, *arguments, **options):
        return call(tmp_path, programs / command, *arguments, **options)

    corpus = write_tsv(tmp_path / "pairs.tsv", SAMPLE_PAIRS[:60])
    run("precompute-logits", corpus, *DE_EN, "--teacher", SMOL, "--out", "cache.zarr")
    assert json.loads(run("teacher", "audit", "cache.zarr", "--sample", 4, "--json"))["top_1_agreement"] > 0.8
    run("nmt", "train", "cache=cache.zarr", "out=run", "epochs=30", "warmup=20")
    run("nmt", "export", "run", "exported")
    translations = run("nmt", "translate", "exported", stdin="\n".join(source for source, _ in SAMPLE_PAIRS[:9]))
    assert len(translations.splitlines()) == 9
    call(tmp_path, sys.executable, "-m", "venv", "bare")
    call(tmp_path, "bare/bin/pip", "install", "--quiet", "--no-compile", "--requirement", "exported/requirements.txt")
    text = f"  {SAMPLE_PAIRS[0][0]} {SAMPLE_PAIRS[1][0].upper()} 🎉\n\n<b>%s</b> hat 404 Hunde.\n"
    alone = call(tmp_path, "bare/bin/python", "exported/translate.py", stdin=text)
    assert alone == run("nmt", "translate", "exported", stdin=text) and "<b>%s</b>" in alone
    assert "torch" not in call(tmp_path, "bare/bin/pip", "list")
    assert json.loads(run("nmt", "evaluate", "run", corpus, "--json"))["bleu"] > 20

    # These need the templates that the package ships, and the service's own dependencies.
    run("logit-cache", "report", "cache.zarr")
    run("nmt", "compare", "run", "--html", "comparison.html")
    assert all("<table" in (tmp_path / name).read_text() for name in ("cache-report.html", "comparison.html"))
    quick = ("--synthetic", 0, "--set", "skip=adapt", "--set", "train.max_updates=5")
    run("stillhouse", "run", corpus, *DE_EN, "--teacher", SMOL, "--out", "de-en", *quick)
    assert "<table" in (tmp_path / "de-en" / "report.html").read_text()
    run("python", "-c", "import teacher_server.service.server, trainer.jobs.pivot, trainer.jobs.train_lm")
