"""Two one-core Ray workers beside one one-core process, and two one-core ranks beside one.

    python -m benchmarks.scale_out train.de train.en

The rates leave out starting the processes and loading the model, which the totals include.
"""

import os

from teacher_server.model.options import TeacherRequest

os.environ |= {"OMP_NUM_THREADS": "1", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": "lo"}

import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import typer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cache_tools.corpus.reader import read_corpus
from teacher_server.caching.cluster import open_cluster
from teacher_server.caching.precompute import Precompute
from teacher_server.caching.request import CacheRequest
from teacher_server.model.opening import open_teacher
from teacher_server.model.options import EngineOptions

BIN = Path(sys.executable).parent


def precompute(corpus, teacher: str, out: Path, workers: int) -> tuple[float, float]:
    start = time.perf_counter()
    with open_teacher(TeacherRequest(teacher, None, EngineOptions(device="cpu"))) as model:
        job = Precompute(model, corpus, CacheRequest("de", "en"), out)
        with (
            open_cluster("local", job.maker, EngineOptions(device="cpu"), workers)
            if workers > 1
            else nullcontext() as cluster
        ):
            steps = job.run(cluster)
            positions, loaded = next(steps).positions, time.perf_counter()
            list(steps)
            return positions / (time.perf_counter() - loaded), time.perf_counter() - start


def train(cache: Path, out: Path, ranks: int, size: str, tokens: int) -> tuple[float, float]:
    start, config = time.perf_counter(), out.with_suffix(".yaml")
    config.write_text(
        f"{{cache: {cache}, out: {out}, device: cpu, model: {size}, batch_tokens: {tokens}, max_updates: 50}}"
    )
    launcher = [BIN / "torchrun", "--nproc-per-node", str(ranks), "--master-addr", "127.0.0.1", "--no-python"]
    subprocess.run([*(launcher if ranks > 1 else []), BIN / "nmt", "train", config], check=True, capture_output=True)
    [rate] = EventAccumulator(str(out / "tensorboard")).Reload().Scalars("train/tokens_per_second")
    return rate.value, time.perf_counter() - start


def report(work: str, unit: str, one: tuple[float, float], two: tuple[float, float]) -> None:
    rates = f"{one[0]:,.0f} -> {two[0]:,.0f} {unit} a second ({two[0] / one[0]:.2f}x)"
    print(f"{work:<12}{rates}; in all {one[1]:.0f} s -> {two[1]:.0f} s", flush=True)


def main(corpus: list[str], teacher: str = "HuggingFaceTB/SmolLM2-135M-Instruct", pairs: int = 2000) -> None:
    if os.cpu_count() != 2:
        sys.exit("Ray divides a machine's cores between its workers, so this needs a machine with two.")
    sample = read_corpus(corpus, "de", "en", sample=pairs)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        report("precompute", "positions", *(precompute(sample, teacher, folder / f"{n}.zarr", n) for n in (1, 2)))
        for size, tokens in (("tiny", 8192), ("small", 4096)):
            report(size, "tokens", *(train(folder / "1.zarr", folder / f"{size}-{n}", n, size, tokens) for n in (1, 2)))


if __name__ == "__main__":
    typer.run(main)
