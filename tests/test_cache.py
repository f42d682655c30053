"""The cache on disk: its format, its commit protocol, and what damage does to it."""

import json
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.synthetic import write_synthetic_cache
from cache_tools import UserError, open_cache
from cache_tools.cache import records, writer
from cache_tools.cache.records import Ledger
from cache_tools.corpus.pairs import Pair
from cache_tools.corpus.reader import read_corpus
from teacher_server.caching.precompute import Precompute
from teacher_server.caching.request import CacheRequest
from teacher_server.model.opening import open_teacher
from teacher_server.model.options import TeacherRequest
from tests.support import SAMPLE, SAMPLE_PAIRS, precompute, run, shell, train, tree, write_tsv
from tests.teachers import small_teacher

RANK = ("--tail-rank", 16)


@pytest.mark.filterwarnings("error")
def test_plain_zarr_reads_it_as_the_docs_say(cache):
    root = zarr.open_group(cache, mode="r")
    assert len(root.members(max_depth=None)) > 12 * len(root["records"])
    shard = root[root["records/000000"].attrs["stillhouse"]["folder"]]
    setup = root[root.attrs["stillhouse"]["folder"]]
    assert (shard["source"][1], shard["target"][1]) == SAMPLE_PAIRS[1]
    rows = slice(int(shard["first_row"][1]), int(shard["first_row"][1] + shard["length"][1]))
    code = shard["tail_code"][rows] * shard["tail_scale"][rows][:, None]
    logits = setup["bias"][:] + code @ setup["basis"][:].T + shard["tail_shift"][rows][:, None]
    np.put_along_axis(logits, shard["top_ids"][rows], shard["top_log_probs"][rows], axis=1)
    np.testing.assert_allclose(logits, open_cache(cache)[1].log_probs(), atol=1e-4)


def test_info_show_and_verify(cache):
    info = json.loads(run("logit-cache", "info", cache, "--json"))
    pairs = list(open_cache(cache))
    assert [(pair.source, pair.target) for pair in pairs] == SAMPLE_PAIRS[:60]
    assert (info["complete"], info["pairs"]) == (True, 60)
    assert info["positions"] == sum(len(pair.target_ids) for pair in pairs)
    assert info["bytes"] == sum(map(len, tree(cache).values()))
    shard_bytes = sum(len(data) for name, data in tree(cache).items() if name.startswith("shards/0"))
    assert info["bytes_per_position"] == shard_bytes / info["positions"]
    shown = run("logit-cache", "show", cache, 3)
    assert pairs[3].source in shown and "'<end>'" in shown.splitlines()[-1]
    assert "is whole" in run("logit-cache", "verify", cache)


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(
    texts=st.lists(st.tuples(st.text(min_size=1), st.text(min_size=1), st.integers(1, 300)), min_size=1, max_size=12),
    rank=st.integers(0, 5),
)
def test_round_trip(tmp_path_factory, texts, rank):
    root = tmp_path_factory.mktemp("round-trip")
    pairs = [Pair(line, source, target) for line, (source, target, _) in enumerate(texts)]
    written = []
    lengths = np.array([length for _, _, length in texts])
    write_synthetic_cache(root, pairs.__getitem__, lengths, 70_000, rank, on_block=written.append)
    read = list(open_cache(root))
    assert [Pair(pair.line, pair.source, pair.target) for pair in read] == pairs
    assert [len(pair.target_ids) for pair in read] == lengths.tolist()
    for name in vars(written[0]):
        columns = ([vars(part)[name] for part in parts] for parts in (written, [pair.positions for pair in read]))
        np.testing.assert_array_equal(*map(np.concatenate, columns))


def damage(path, kind, other, chance):
    data = bytearray(path.read_bytes())
    if kind == "flipped":
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
    path.unlink()
    if kind != "deleted":
        path.write_bytes({"flipped": data, "truncated": data[:-1], "emptied": b"", "swapped": other}[kind])


DAMAGES = ["flipped", "truncated", "emptied", "deleted", "swapped"]


@pytest.mark.parametrize("kind", DAMAGES)
def test_verify_names_any_damaged_file(own_cache, kind):
    chance, files = random.Random(kind), tree(own_cache)
    for name, data in files.items():
        twins = [other for path, other in files.items() if path[-3:] == name[-3:] and other != data]
        damage(own_cache / name, kind, chance.choice(twins), chance)
        with pytest.raises(UserError) as refusal:
            run("logit-cache", "verify", own_cache)
        assert str(own_cache / name) in str(refusal.value)
        (own_cache / name).write_bytes(data)


@pytest.mark.parametrize(
    ("pattern", "kind"),
    [
        ("shards/000001-*/top_log_probs/c.0.0", "flipped"),
        ("shards/000001-*/tail_code/c.0.0", "deleted"),
        ("shards/000001-*/target/c.0", "emptied"),
        ("records/000001/zarr.json", "swapped"),
        ("records/000001/zarr.json", "truncated"),
        ("setup/*/basis/c.0.0", "flipped"),
        ("zarr.json", "flipped"),
        ("zarr.json", "deleted"),
    ],
)
def test_damage_is_never_read_and_only_it_is_repaired(teacher, cache, own_cache, tmp_path, pattern, kind):
    (path,) = own_cache.glob(pattern)
    damage(path, kind, (own_cache / "records/000000/zarr.json").read_bytes(), random.Random(0))
    with pytest.raises(UserError, match=str(path)):
        [pair.log_probs() for pair in open_cache(own_cache)]
    with pytest.raises(UserError, match=str(path)):
        train(tmp_path / "run", f"cache={own_cache}")
    untouched = {file: file.stat().st_mtime_ns for file in own_cache.glob("*/00000[02-9]*/**/*")}
    precompute(teacher, own_cache, *RANK)
    assert tree(own_cache) == tree(cache)
    assert untouched and all(file.stat().st_mtime_ns == time for file, time in untouched.items())


def test_a_lost_manifest_does_not_let_other_settings_in(teacher, own_cache):
    (own_cache / "zarr.json").unlink()
    before = tree(own_cache)
    with pytest.raises(UserError, match="damaged"):
        precompute(teacher, own_cache, *RANK, "--top-k", 8)
    assert {name: data for name, data in tree(own_cache).items() if "/drafts-" not in name} == before


def test_an_unfinished_cache_is_not_taken_for_whole(own_cache):
    shutil.rmtree(own_cache / "records/000002")
    assert json.loads(run("logit-cache", "info", own_cache, "--json"))["complete"] is False
    with pytest.raises(UserError, match="unfinished"):
        open_cache(own_cache)


def test_a_stop_before_the_basis_keeps_the_teachers_work(teacher, cache, tmp_path):
    corpus, request = read_corpus([str(SAMPLE)], "de", "en", limit=60), CacheRequest("de", "en", tail_rank=16)
    with open_teacher(TeacherRequest(str(teacher))) as model:
        next(step for step in Precompute(model, corpus, request, tmp_path).run() if step.positions_done > 500)
    first, _ = tmp_path.glob("setup/drafts-*/*")
    first.write_bytes(first.read_bytes()[:-1] + b"x")
    with open_teacher(TeacherRequest(str(teacher))) as model:
        steps = list(Precompute(model, corpus, request, tmp_path).run())
    assert 200 < steps[0].positions_done < 300 and tree(tmp_path) == tree(cache)


def test_the_first_record_wins(cache, own_cache):
    ledger = Ledger(own_cache)
    writer.commit_shard(ledger, 0, {"zarr.json": b"a late attempt with other bytes"})
    writer.remove_stale(ledger)
    assert tree(own_cache) == tree(cache)


@pytest.mark.parametrize(
    ("option", "value", "name"),
    [
        ("--top-k", 8, "top_k"),
        ("--prompt", "paper", "prompt"),
        ("--temperature", 1, "temperature"),
        ("--shots", 1, "shots"),
        ("--limit", 59, "corpus"),
    ],
)
def test_a_changed_setting_is_refused_by_name(teacher, cache, own_cache, option, value, name):
    with pytest.raises(UserError, match=f"{name} was"):
        precompute(teacher, own_cache, *RANK, option, value)
    assert tree(own_cache) == tree(cache)


def test_a_changed_teacher_is_refused_and_a_moved_one_is_not(teacher, own_cache, tmp_path):
    with pytest.raises(UserError, match=r"teacher was .* revision was"):
        precompute(small_teacher(tmp_path / "other", seed=1), own_cache, *RANK)
    precompute(shutil.copytree(teacher, tmp_path / "moved"), own_cache, *RANK)


def test_a_folder_that_is_not_a_cache_is_left_alone(teacher, tmp_path):
    zarr.create_group(tmp_path / "theirs.zarr").create_array("shards", data=np.arange(3))
    for out in (tmp_path / "theirs.zarr", write_tsv(tmp_path / "file.tsv", SAMPLE_PAIRS[:1]), tmp_path):
        before = tree(tmp_path)
        with pytest.raises(UserError, match="not a logit cache"):
            precompute(teacher, out)
        assert tree(tmp_path) == before


@pytest.mark.parametrize(("change", "message"), [({"format_version": 3}, "Upgrade"), ({"folder": "../x"}, "outside")])
def test_a_newer_format_or_a_reaching_record_is_refused(own_cache, change, message):
    (own_cache / "zarr.json").write_bytes(records.seal(records.unseal(Ledger(own_cache).root, "zarr.json") | change))
    with pytest.raises(UserError, match=message):
        open_cache(own_cache)


def test_reading_needs_no_torch(cache):
    code = f"import sys, cache_tools; cache_tools.open_cache({str(cache)!r})[0].log_probs(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "cache_tools.cache.tail" in modules and "torch" not in modules


@pytest.mark.parametrize(
    "arguments",
    [
        ["logit-cache", "info", "nowhere"],
        ["nmt", "train", "nowhere.yaml"],
        ["nmt", "translate", "nowhere"],
        ["teacher", "serve", "--store", "store", "--host", "0.0.0.0"],
        ["precompute-logits", "nowhere.tsv", "--source-lang", "de", "--target-lang", "en", "--out", "c"],
    ],
)
def test_a_mistake_is_one_message(arguments, tmp_path):
    result = shell(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: ") and result.stderr.count("\n") == 1
