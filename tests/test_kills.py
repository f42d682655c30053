"""Real signals and real write errors at random moments. `make test-kills` runs the full counts."""

import itertools
import multiprocessing
import os
import random
import resource
import shutil
import signal
import tempfile
import time
from functools import partial

import pytest
import torch

from cache_tools import UserError, open_cache
from cache_tools.compute.tensor_files import save_tensors
from cache_tools.corpus.reader import read_corpus
from cache_tools.errors import describe_error
from cache_tools.storage.locations import open_folder
from tests.serving import wait_for
from tests.support import SAMPLE, precompute, run, train, tree

# Children fork from a process that has done the slow imports, so that the kills fall in the work itself.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.preload"])
TRAINING = ("max_updates=12", "validate_every=2", "keep_checkpoints=2", "batch_tokens=100", "warmup=5")


def start(function, *arguments, **options):
    process = CONTEXT.Process(target=function, args=arguments, kwargs=options, daemon=True)
    process.start()
    return process


def finish(process):
    process.join(300)
    return process.exitcode


def kill_repeatedly(work, kills, folder):
    """Yields each output once it is finished, having been killed up to twice on the way."""
    chance = random.Random(0)
    finish(start(time.sleep, 0))
    began = time.monotonic()
    assert finish(start(work, folder / "undisturbed")) == 0
    seconds, landed = time.monotonic() - began, 0
    for number in itertools.count():
        out = folder / f"killed-{number}"
        for _ in range(2):
            process = start(work, out)
            process.join(chance.uniform(0, seconds))
            process.kill()
            assert finish(process) in (0, -signal.SIGKILL)
            landed += process.exitcode != 0
        yield out
        if landed >= kills:
            print(f"{landed} kills landed in {number + 1} runs of {seconds:.1f} s")
            return


def test_precompute_killed_at_random(teacher, tmp_path):
    work = partial(precompute, teacher, limit=150)
    for out in kill_repeatedly(work, int(os.environ.get("PRECOMPUTE_KILLS", 6)), tmp_path):
        committed = {path: path.stat().st_mtime_ns for path in out.glob("records/*/zarr.json") if path.stat().st_size}
        assert len({path.name[:6] for path in out.glob("shards/0*")}) <= len(committed) + 1
        assert tree(work(out)) == tree(tmp_path / "undisturbed")
        assert all(path.stat().st_mtime_ns == stamp for path, stamp in committed.items())


def precompute_with_little_room(teacher, out, most_bytes):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    precompute(teacher, out, "--tail-rank", 16)


@pytest.mark.parametrize("removed", ["*", "records/00000[12]"])
def test_a_write_that_fails_part_way(teacher, cache, own_cache, removed):
    for path in own_cache.glob(removed):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert finish(start(precompute_with_little_room, teacher, own_cache, 7000)) == 1
    with pytest.raises(UserError):
        open_cache(own_cache)
    assert tree(precompute(teacher, own_cache, "--tail-rank", 16)) == tree(cache)


def test_several_runs_on_one_out(teacher, cache, tmp_path):
    rivals = [start(precompute, teacher, tmp_path / "c", "--tail-rank", 16) for _ in range(3)]
    assert list(map(finish, rivals)) == [0, 0, 0]
    assert tree(tmp_path / "c") == tree(cache)


def train_on(cache, out, *more):
    train(out, f"cache={cache}", *TRAINING, *more)


def outcome(run):
    names = ("weights.safetensors", "metrics.jsonl", "result.json")
    return tree(run / "model"), tree(run / "checkpoints"), [(run / name).read_bytes() for name in names]


def test_training_killed_at_random(cache, tmp_path):
    for out in kill_repeatedly(partial(train_on, cache), int(os.environ.get("TRAINING_KILLS", 4)), tmp_path):
        train_on(cache, out)
        assert outcome(out) == outcome(tmp_path / "undisturbed")


def end_at_a_large_write():
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # ends the process in the middle of the write
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (7000, 7000))


def save_with_little_room(path):
    end_at_a_large_write()
    save_tensors(path, {"weights": torch.zeros(9000)})


def test_a_kill_while_saving_leaves_nothing_after_the_next_save(tmp_path):
    assert finish(start(save_with_little_room, tmp_path / "first.safetensors")) == -signal.SIGXFSZ
    save_tensors(tmp_path / "second.safetensors", {"weights": torch.zeros(9)})
    assert [path.name for path in tmp_path.iterdir()] == ["second.safetensors"]


def test_sigterm_and_ctrl_c_save_and_exit(cache, tmp_path):
    longer, run = ("max_updates=40", "validate_every=999"), tmp_path / "run"
    for number in (signal.SIGTERM, signal.SIGINT):
        before = tree(run / "checkpoints")
        process = start(train_on, cache, run, *longer)
        boards = len(list(run.glob("tensorboard/*")))
        wait_for(lambda boards=boards: len(list(run.glob("tensorboard/*"))) > boards)
        with pytest.raises(UserError, match="Another process"):
            train_on(cache, run, *longer)
        os.kill(process.pid, number)
        assert finish(process) == 128 + number and tree(run / "checkpoints") != before
    train_on(cache, run, *longer)
    train_on(cache, tmp_path / "undisturbed", *longer)
    assert outcome(run) == outcome(tmp_path / "undisturbed")


def test_a_continued_run_that_was_killed_is_not_exported_as_if_finished(cache, tmp_path, caplog):
    out = tmp_path / "run"
    train_on(cache, out, "max_updates=2")
    process = start(train_on, cache, out, "max_updates=9999", "patience=9999")
    wait_for(lambda: "9999" in (out / "config.yaml").read_text())
    process.kill()
    finish(process)
    with pytest.raises(UserError, match="has not finished"):
        run("nmt", "export", out, tmp_path / "export")
    assert run("nmt", "translate", out, stdin=b"Hund") and "its earlier model" in caplog.text
    run("nmt", "export", out / "model", tmp_path / "export")
    assert tree(tmp_path / "export") == tree(out / "model")


def create_with_little_room(folder):
    end_at_a_large_write()
    open_folder(folder).create("records/zarr.json", b"x" * 9000)


def test_a_record_is_never_seen_unfinished(tmp_path):
    assert finish(start(create_with_little_room, tmp_path)) == -signal.SIGXFSZ
    assert open_folder(tmp_path).read("records/zarr.json") is None


def write_with_little_room(work, folder):
    tempfile.tempdir = str(folder)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (7000, 7000))
    with pytest.raises(OSError) as failure:
        work()
    assert describe_error(failure.value).startswith(str(folder))


def test_a_write_that_finds_no_room_names_its_place(teacher, cache, tmp_path):
    spooling, caching = partial(read_corpus, [str(SAMPLE)], "de", "en"), partial(precompute, teacher, tmp_path / "c")
    for work in (spooling, caching, partial(train_on, cache, tmp_path / "run")):
        assert finish(start(write_with_little_room, work, tmp_path)) == 0


def test_a_damaged_checkpoint_is_named(cache, tmp_path):
    train_on(cache, tmp_path / "run", "max_updates=2")
    path = tmp_path / "run" / "checkpoints" / "resume.safetensors"
    data = bytearray(path.read_bytes())
    data[-1000] ^= 1
    path.write_bytes(data)
    with pytest.raises(UserError, match=f"{path} is damaged"):
        train_on(cache, tmp_path / "run")
