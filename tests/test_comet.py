"""Against the real COMET library, with a tiny random checkpoint."""

import json
import subprocess

import pytest

from cache_tools import UserError
from tests.support import DE_EN, ROOT, SAMPLE_PAIRS, run, train, write_tsv
from trainer.evaluation.comet import comet_environment

pytestmark = pytest.mark.comet


def test_evaluate_and_compare_give_comets_own_score(cache, tmp_path):
    pairs, own = SAMPLE_PAIRS[:4], ["The dog.", "", "A cat\rsleeps.", "Ein 世界."]
    rows = [{"src": source, "ref": target, "mt": text} for (source, target), text in zip(pairs, own, strict=True)]
    command = [
        comet_environment() / "bin" / "python",
        "-I",
        ROOT / "tests" / "tiny_comet.py",
        tmp_path,
        json.dumps(rows),
    ]
    expected = float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    corpus, file = write_tsv(tmp_path / "test.tsv", pairs), tmp_path / "own.en"
    file.write_text("\n".join(own))
    model = ("--comet-model", tmp_path / "checkpoints" / "model.ckpt", "--json")
    assert json.loads(run("nmt", "evaluate", file, corpus, *DE_EN, *model))["comet"] == pytest.approx(
        expected, abs=1e-5
    )

    train(tmp_path / "run", f"cache={cache}", f"test={corpus}", "max_updates=1")
    student, theirs = json.loads(run("nmt", "compare", tmp_path / "run", file, *model))["systems"]
    assert theirs["scores"]["comet"]["mean"] == pytest.approx(expected, abs=1e-5) != student["scores"]["comet"]["mean"]
    with pytest.raises(UserError, match=r"COMET failed.*missing\.ckpt"):
        run("nmt", "evaluate", tmp_path / "run", corpus, "--comet-model", "missing.ckpt")
