"""Caches on a real S3 server."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from cache_tools import UserError
from cache_tools.storage.locations import open_folder
from tests.s3 import S3_SECRET, S3Server
from tests.serving import wait_for
from tests.support import lacking, precompute, run, shell, train, tree
from trainer.training import stream


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    if not shutil.which("weed"):
        lacking("SeaweedFS")
    server = S3Server(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        server.start().files.mkdir("bucket")
        yield server
    server.kill()


@pytest.fixture
def uploaded(s3, cache, tmp_path):
    s3.files.pipe({f"bucket/{tmp_path.name}/{name}": data for name, data in tree(cache).items()})
    return f"s3://bucket/{tmp_path.name}"


def with_a_restart(s3, caplog, work, has_begun):
    caplog.clear()
    with ThreadPoolExecutor(1) as thread:
        working = thread.submit(work)
        wait_for(lambda: working.done() or has_begun())
        s3.kill()
        wait_for(lambda: working.done() or "does not answer" in caplog.text)
        s3.start()
        working.result()
    assert "does not answer" in caplog.text and S3_SECRET not in caplog.text


def test_precompute_and_training_outlast_a_restart(s3, teacher, cache, tmp_path, caplog, monkeypatch):
    url, record = "s3://bucket/de-en.zarr", "bucket/de-en.zarr/records/000000/zarr.json"
    with_a_restart(s3, caplog, lambda: precompute(teacher, url, "--tail-rank", 16), lambda: s3.files.exists(record))
    assert s3.tree(url) == tree(cache)

    monkeypatch.setattr(stream, "WINDOW_BLOCKS", 3)
    settings, out = ("epochs=30", "batch_tokens=200", "validate_every=50"), tmp_path / "remote"
    with_a_restart(s3, caplog, lambda: train(out, f"cache={url}", *settings), (out / "tensorboard").exists)
    train(tmp_path / "local", f"cache={cache}", *settings)
    assert tree(out / "model") == tree(tmp_path / "local" / "model")
    assert not any(S3_SECRET.encode() in data for data in tree(out).values())


def test_every_command_takes_a_url(uploaded, cache):
    for command in (["logit-cache", "info", "--json"], ["logit-cache", "report", "--json"], ["teacher", "audit"]):
        assert run(*command, uploaded) == run(*command, cache)
    assert run("logit-cache", "show", uploaded, 7) == run("logit-cache", "show", cache, 7)
    assert "is whole" in run("logit-cache", "verify", uploaded)


def test_damage_is_named_and_repaired(s3, uploaded, teacher, cache, tmp_path):
    [path] = s3.files.glob(f"{uploaded}/shards/000001-*/tail_code/c.0.0")
    s3.files.pipe(path, b"zeros")
    for command in (
        lambda: run("logit-cache", "verify", uploaded),
        lambda: train(tmp_path / "run", f"cache={uploaded}"),
    ):
        with pytest.raises(UserError, match=f"s3://{path}"):
            command()
    precompute(teacher, uploaded, "--tail-rank", 16)
    assert s3.tree(uploaded) == tree(cache)


def test_only_one_writer_creates_a_record(s3):
    folder = open_folder("s3://bucket/race")
    with ThreadPoolExecutor(8) as threads:
        won = list(threads.map(lambda number: folder.create("record", bytes([number])), range(8)))
    assert won.count(True) == 1 and folder.read("record") == bytes([won.index(True)])


def test_the_local_copy_is_used_and_bounded(s3, uploaded, cache):
    files, room = tree(cache), 50_000
    folder = open_folder(uploaded, room)
    assert {name: folder.read(name) for name in files} == files
    s3.files.rm(uploaded, recursive=True)
    kept = {name: data for name in files if (data := folder.read(name))}
    assert kept.items() <= files.items() and 0.9 * room < sum(map(len, kept.values())) <= room


def test_other_files_are_left_alone(s3, teacher):
    s3.files.pipe("bucket/mine/thesis.txt", b"years of work")
    with pytest.raises(UserError, match="left alone"):
        precompute(teacher, "s3://bucket/mine")


def test_bad_credentials_are_one_message_that_keeps_them_secret(uploaded, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    for url, cause in ((uploaded, "credentials"), ("s3://me:hunter2/x@bucket/c.zarr", "password")):
        result = shell("logit-cache", "info", url)
        assert result.returncode == 1 and result.stderr.count("\n") == 1
        assert cause in result.stderr and "hunter2" not in result.stderr
