"""A job through the service beside the local command, and the service under 32 clients during a job.

python -m benchmarks.service examples/sample.de-en.tsv
"""

import gc
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import typer

from benchmarks.timing import seconds
from cache_tools import open_cache
from tests.serving import Server, wait_for
from tests.support import BIN, DE_EN, tree

CLIENTS = 32


def under_load(server: Server, cache: Path, requests: int) -> None:
    """Each answer is checked against the cache that the local command wrote."""
    expected = list(open_cache(cache))

    def body(pairs, **settings):
        texts = [{"source": pair.source, "target": pair.target} for pair in pairs]
        return {"source_lang": "de", "target_lang": "en", "pairs": texts, **settings}

    def is_right(pair) -> bool:
        answer = server.http.post("/v1/score", json=body([pair])).raise_for_status().json()["pairs"][0]
        return np.allclose(answer["gold_log_probs"], pair.positions.gold_log_prob, atol=2e-3)

    job = server.http.post("/v1/jobs", json=body(expected * 10)).json()["id"]
    wait_for(lambda: server.job(job)["positions_done"])
    gc.freeze()  # this process's own pauses are not the service's
    with ThreadPoolExecutor(CLIENTS) as clients, httpx.Client(base_url=server.url) as probe:
        answers, waits = [clients.submit(is_right, pair) for pair in expected[:requests]], []
        while not all(answer.done() for answer in answers):
            waits.append(1000 * seconds(lambda: probe.get("/healthz").raise_for_status()))
            time.sleep(0.05)
    print(f"{CLIENTS} clients: {sum(answer.result() for answer in answers)} of {len(answers)} answers right")
    print(f"the job was still {server.job(job)['state']}")
    print(f"{len(waits)} health checks: median {np.median(waits):.1f} ms, slowest {max(waits):.1f} ms")


def main(corpus: list[str], teacher: str = "HuggingFaceTB/SmolLM2-135M-Instruct", pairs: int = 400) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        local, remote = Path(scratch, "local"), Path(scratch, "remote")

        def precompute(*options) -> float:
            command = [BIN / "precompute-logits", *corpus, *DE_EN, "--limit", str(pairs), *options]
            return seconds(lambda: subprocess.run(command, check=True, capture_output=True))

        local_seconds = precompute("--teacher", teacher, "--out", local)
        with Server(teacher, Path(scratch, "store")) as server:
            remote_seconds = precompute("--server", server.url, "--out", remote)
            print(f"local {local_seconds:.1f} s, service {remote_seconds:.1f} s: {local_seconds / remote_seconds:.0%}")
            print(f"same bytes: {tree(local) == tree(remote)}")
            under_load(server, local, 4 * CLIENTS)


if __name__ == "__main__":
    typer.run(main)
