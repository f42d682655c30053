"""Caches and runs that earlier releases wrote."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from cache_tools import UserError, open_cache
from tests.stored import STORED_SIZE
from tests.support import ROOT, SAMPLE_PAIRS, run
from trainer.models.student import SIZES


@pytest.fixture(params=["format-1"])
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


def test_a_newer_run_is_refused(expected):
    Path("run/run.json").write_text(json.dumps({"format_version": 2}))
    for command in (("translate", "run"), ("train", "run/config.yaml")):
        with pytest.raises(UserError, match=r"run format 2.*Upgrade"):
            run("nmt", *command)
