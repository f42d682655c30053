"""A job through the service beside the local command, and the service under many clients during a job."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import numpy as np

from benchmarks.inputs import SMOL, Inputs
from benchmarks.measuring import command, seconds
from benchmarks.table import Row, times
from cache_tools import open_cache
from tests.serving import Server, wait_for
from tests.support import tree

CLIENTS = 32
_BFLOAT16_NATS = 0.15  # another batch rounds differently; another pair's answer would be off by whole nats


def under_load(server: Server, cache: Path, requests: int) -> Row:
    """Each answer is checked against the cache that the local command wrote."""
    expected = list(open_cache(cache))

    def body(pairs, **settings):
        texts = [{"source": pair.source, "target": pair.target} for pair in pairs]
        return {"source_lang": "de", "target_lang": "en", "pairs": texts, **settings}

    def is_right(pair) -> bool:
        answer = server.http.post("/v1/score", json=body([pair])).raise_for_status().json()["pairs"][0]
        return np.abs(answer["gold_log_probs"] - pair.positions.gold_log_prob).mean() < _BFLOAT16_NATS

    job = server.http.post("/v1/jobs", json=body(expected * 10)).json()["id"]
    wait_for(lambda: server.job(job)["positions_done"])
    gc.freeze()  # this process's own pauses are not the service's
    with ThreadPoolExecutor(CLIENTS) as clients, httpx.Client(base_url=server.url) as probe:
        answers, waits = [clients.submit(is_right, pair) for pair in expected[:requests]], []
        while not all(answer.done() for answer in answers):
            waits.append(1000 * seconds(lambda: probe.get("/healthz").raise_for_status()))
            time.sleep(0.05)
    assert server.job(job)["state"] == "running"
    right = f"{sum(answer.result() for answer in answers)} of {len(answers)} answers right"
    return Row(f"The service in a job, with {CLIENTS} clients", f"{right}; slowest health check {max(waits):.0f} ms")


def rows(inputs: Inputs, pairs: int = 400):
    local, remote = inputs.scratch / "local.zarr", inputs.scratch / "remote.zarr"
    precompute = partial(
        seconds, command, "precompute-logits", *inputs.text("captions").as_arguments(), "--limit", pairs
    )
    local_seconds = precompute("--teacher", SMOL, "--out", local)
    with Server(SMOL, inputs.scratch / "store") as server:
        remote_seconds = precompute("--server", server.url, "--out", remote)
        assert tree(local) == tree(remote)
        yield times(
            f"`precompute-logits --server`, 135M, {pairs} captions",
            remote_seconds,
            "the local command, which has to load",
            local_seconds,
        )
        yield under_load(server, local, 4 * CLIENTS)
