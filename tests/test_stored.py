"""Caches and runs that earlier releases wrote."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from cache_tools import UserError, open_cache
from tests.stored import STORED_SIZE
from tests.support import ROOT, SAMPLE_PAIRS, precompute, run
from trainer.models.student import SIZES


@pytest.fixture(params=["format-1", "format-2"])
def expected(request, tmp_path, monkeypatch):
    with tarfile.open(ROOT / "tests" / "stored" / f"{request.param}.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def test_a_stored_cache_opens_whole(expected):
    assert "is whole: 24 pairs" in run("logit-cache", "verify", "cache.zarr")
    np.testing.assert_allclose(open_cache("cache.zarr")[23].log_probs(1.5)[:, ::100], expected["log_probs"], atol=1e-4)


def test_a_stored_run_translates_and_goes_on(expected, monkeypatch):
    assert run("nmt", "translate", "run", stdin=SAMPLE_PAIRS[0][0].encode()) == expected["translation"] != "\n"
    monkeypatch.setitem(SIZES, "tiny", STORED_SIZE)
    run("nmt", "train", "run/config.yaml", "max_updates=62")
    assert json.loads(Path("run/result.json").read_text())["training"]["updates"] == 62


@pytest.mark.parametrize("expected", ["format-1-mixed"], indirect=True)
def test_a_stored_run_keeps_the_pairs_that_it_began_with(expected, monkeypatch, caplog):
    """It drew `valid` from a tagged cache too, trained on its `test`, and dropped pairs by their excess loss."""
    monkeypatch.setitem(SIZES, "tiny", STORED_SIZE)
    caplog.set_level("INFO")
    run("nmt", "train", *expected["settings"], "max_updates=12")
    result = json.loads(Path("run/result.json").read_text())
    assert result["training"]["loss"] == pytest.approx(expected["loss_after_12_updates"], rel=1e-4)
    assert result["overlap"]["test"] == expected["overlap"]["test"] > 0


@pytest.mark.parametrize("expected", ["format-1-mixed"], indirect=True)
def test_a_stored_cache_is_finished_with_the_shots_that_it_began_with(expected):
    before = [pair.log_probs() for pair in open_cache("real.zarr")]
    shutil.rmtree("real.zarr/records/000000")
    precompute("teacher", "real.zarr", *expected["cache_options"], limit=40)
    for pair, log_probs in zip(open_cache("real.zarr"), before, strict=True):
        np.testing.assert_allclose(pair.log_probs(), log_probs, atol=0.01)
    assert json.loads(run("logit-cache", "info", "real.zarr", "--json"))["format_version"] == 1


def test_a_newer_run_is_refused(expected):
    Path("run/run.json").write_text(json.dumps({"format_version": 3}))
    for command in (("translate", "run"), ("train", "run/config.yaml")):
        with pytest.raises(UserError, match=r"run format 3.*Upgrade"):
            run("nmt", *command)
