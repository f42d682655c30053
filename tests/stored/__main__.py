import contextlib
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from cache_tools import open_cache
from tests.stored import STORED_SIZE
from tests.support import SAMPLE_PAIRS, precompute, run, train
from tests.teachers import small_teacher
from trainer.models.student import SIZES

SIZES["tiny"] = STORED_SIZE
archive = Path(__file__).with_name(f"{sys.argv[1]}.tar.xz")
with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    precompute(small_teacher(Path("teacher")), "cache.zarr", "--tail-rank", 4, "--top-k", 4, limit=24)
    train(Path("run"), "cache=cache.zarr", "max_updates=60", "warmup=5", "learning_rate=0.05", "keep_checkpoints=1")
    shutil.rmtree("run/tensorboard")
    expected = {
        "log_probs": open_cache("cache.zarr")[23].log_probs(1.5)[:, ::100].tolist(),
        "translation": run("nmt", "translate", "run", stdin=SAMPLE_PAIRS[0][0].encode()),
    }
    Path("expected.json").write_text(json.dumps(expected))
    with tarfile.open(archive, "x:xz") as tar:
        for name in ("cache.zarr", "run", "expected.json"):
            tar.add(name)
