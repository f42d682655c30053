"""Training under the real torchrun, against one process."""

import json
import os
import signal
import subprocess
from collections import Counter

import pytest
import torch
from safetensors.torch import load_file

from recipes.pivot.make_small_mbart import make_mbart
from tests.serving import free_port, wait_for
from tests.support import BIN, SAMPLE_PAIRS, run, train, write_tsv
from tests.test_training import rebuilt
from trainer import ranks
from trainer.config.schema import Data, Training
from trainer.data.sources import Source
from trainer.training.stream import Mixture
from trainer.training.task import Task

# Each rank draws its own noise, so only a run without any can match.
EXACT = (
    "dropout=0",
    "split_pieces=0",
    "scramble_names=0",
    "drop_full_stops=0",
    "precision=float32",
    "learning_rate=1e-3",
    "warmup=5",
    "validate_every=6",
    "stop_on=loss",
)


def torchrun(nodes, each, command, config, *overrides):
    """One launcher for each node."""
    meeting = ["--nnodes", nodes, "--nproc-per-node", each, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    program = ["--no-python", BIN / "nmt", command, config, *overrides]
    options = {"env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, "stdout": subprocess.PIPE, "text": True}
    launchers = ([BIN / "torchrun", *meeting, "--node-rank", node, *program] for node in range(nodes))
    return [subprocess.Popen(list(map(str, words)), **options) for words in launchers]


def finish(launchers):
    printed = "".join(launcher.communicate(timeout=300)[0] for launcher in launchers)
    assert [launcher.returncode for launcher in launchers] == [0] * len(launchers)
    return printed


def assert_same_training(one, other):
    """Adam turns the rounding of a gradient that is truly zero, a key's bias's, into whole steps."""
    weights = [load_file(run / "weights.safetensors") for run in (one, other)]
    torch.testing.assert_close(
        *({name: own[name] for name in own if "k_proj.bias" not in name} for own in weights), atol=2e-4, rtol=0
    )
    losses = [
        [json.loads(line)["loss"] for line in (run / "metrics.jsonl").read_text().splitlines()] for run in (one, other)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_two_nodes_match_one_process_and_a_run_resumes_on_other_ranks(cache, tmp_path):
    settings = (f"cache={cache}", "batch_tokens=150", *EXACT)
    alone = train(tmp_path / "one", *settings, "max_updates=18")
    out = tmp_path / "several"
    train(out, *settings, "max_updates=6")
    assert finish(torchrun(2, 1, "train", out.with_suffix(".yaml"), *settings, "max_updates=18")) == alone
    assert_same_training(tmp_path / "one", out)


def test_ranks_with_nothing_to_do_go_on_and_a_signal_saves(cache, tmp_path):
    """An update has one sentence and the validation set one pair, so a rank is always idle."""
    valid, out = write_tsv(tmp_path / "valid.tsv", SAMPLE_PAIRS[-1:]), tmp_path / "two"
    settings = (
        f"cache={cache}",
        f"valid={valid}",
        "batch_sentences=1",
        *EXACT,
        "validate_every=9999",
        "learning_rate=1e-5",
    )
    out.with_suffix(".yaml").write_text(f"out: {out}\n")
    [launcher] = torchrun(1, 2, "train", out.with_suffix(".yaml"), *settings, "max_updates=9999")
    wait_for(lambda: launcher.poll() or any(path.stat().st_size > 100 for path in out.glob("tensorboard/*")))
    launcher.send_signal(signal.SIGTERM)
    launcher.wait(60)
    updates = int((out / "train.log").read_text().rpartition("Saved after update ")[2].partition(".")[0])
    finish(torchrun(1, 2, "train", out.with_suffix(".yaml"), *settings, f"max_updates={updates + 2}"))
    train(tmp_path / "one", *settings, f"max_updates={updates + 2}")
    assert_same_training(tmp_path / "one", out)


def test_both_stages_of_the_pivot(cache, tmp_path):
    make_mbart(tmp_path / "mbart", width=16, layers=1)
    corpus = write_tsv(tmp_path / "pairs.tsv", SAMPLE_PAIRS[100:130])
    config = tmp_path / "pivot.yaml"
    config.write_text(
        f"{{model: {tmp_path}/mbart, source_lang: de, target_lang: cs, to_pivot: {cache}, from_pivot: {corpus}, "
        f"direct: {corpus}, max_updates: 6, batch_tokens: 200, beam: 1}}"
    )
    run("nmt", "pivot", config, *EXACT, f"out={tmp_path}/one")
    finish(torchrun(1, 2, "pivot", config, *EXACT, f"out={tmp_path}/two"))
    assert_same_training(tmp_path / "one" / "stage2", tmp_path / "two" / "stage2")


def test_each_rank_reads_its_share_and_together_they_have_the_batch(cache, tmp_path, monkeypatch):
    train(tmp_path / "run", f"cache={cache}", "max_updates=1")
    source, student = Source.open(Data(cache=cache), None, None), rebuilt(tmp_path / "run")[1]
    task = Task(source, student, student.teacher_map(source.cache, source.direction), 512, tmp_path)

    def batches(rank, count):
        monkeypatch.setattr(ranks, "rank", lambda: rank)
        monkeypatch.setattr(ranks, "count", lambda: count)
        mixture = Mixture([task], Training(batch_sentences=15))
        updates = [next(mixture.update(update))[1] for update in range(4)]
        assert len(mixture.streams[0]._window.blocks) <= len(task.block_pairs) / count + 2
        return [
            Counter(pairs.select([at]).teacher.gold_log_prob.tobytes() for at in range(len(pairs))) for pairs in updates
        ]

    for whole, *shares in zip(batches(0, 1), *(batches(rank, 3) for rank in range(3)), strict=True):
        assert sum(shares, Counter()) == whole and all(3 <= share.total() <= 7 for share in shares)
