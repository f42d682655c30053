import os

# Tests run side by side, and their small models gain nothing from threads.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
os.environ["TIKTOKEN_CACHE_DIR"] = ""

import shutil

import pytest

from tests import teachers
from tests.support import precompute, train


@pytest.fixture(scope="session")
def teacher(tmp_path_factory):
    return teachers.small_teacher(tmp_path_factory.mktemp("teacher"))


@pytest.fixture(scope="session")
def llama3(tmp_path_factory):
    return teachers.llama3_teacher(tmp_path_factory.mktemp("Llama-3-random"))


@pytest.fixture(scope="session")
def cache(teacher, tmp_path_factory):
    """Sixty pairs in several shards. Tests that change it use `own_cache`."""
    return precompute(teacher, tmp_path_factory.mktemp("cache") / "cache.zarr", "--tail-rank", 16)


@pytest.fixture
def own_cache(cache, tmp_path):
    return shutil.copytree(cache, tmp_path / "cache.zarr")


@pytest.fixture(scope="session")
def learned(teacher, tmp_path_factory):
    """A student of the sample's first 700 pairs, trained once its teacher is gone."""
    folder = tmp_path_factory.mktemp("learned")
    copy = shutil.copytree(teacher, folder / "my-teacher")
    (copy / "README.md").write_text("---\nlicense: llama3.2\n---\n")
    precompute(copy, folder / "cache.zarr", limit=700)
    shutil.rmtree(copy)
    train(
        folder / "run",
        f"cache={folder}/cache.zarr",
        "epochs=10",
        "validate_every=30",
        "distill.weight=0.05",
        "warmup=100",
        "dropout=0.1",
    )
    return folder / "run"
