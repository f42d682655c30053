"""Time and peak memory of writing, verifying and streaming a synthetic cache, and one ten times larger.

    python -m benchmarks.scale

Each step runs in a fresh process. The larger cache needs about 14 GB of disk under TMPDIR.
"""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import typer

from cache_tools.corpus.pairs import Corpus, Pair

MEAN_LENGTH = 15


def write(root: Path, pairs: int) -> None:
    from benchmarks.synthetic import write_synthetic_cache

    lengths = np.random.default_rng(0).integers(5, 2 * MEAN_LENGTH - 4, pairs, np.uint32)
    texts = (" ".join([str(line % 999 + 1)] * (length - 1)) for line, length in enumerate(lengths))
    corpus = Corpus((Pair(line, text, text) for line, text in enumerate(texts)), "synthetic")
    write_synthetic_cache(root, corpus.__getitem__, lengths, 128_256)


def verify(root: Path, pairs: int) -> None:
    from cache_tools.cache.records import Ledger
    from cache_tools.cache.verify import require_whole

    require_whole(Ledger(root))


def stream(root: Path, pairs: int) -> None:
    """The trainer's checking and tokenising, and then one shuffled epoch."""
    from trainer.config import Data, TrainConfig
    from trainer.data.sources import Source
    from trainer.data.stream import Mixture
    from trainer.data.task import Task
    from trainer.models.student import Student
    from trainer.models.student_vocabulary import StudentVocabulary

    config = TrainConfig(cache=root, out=root, batch_tokens=8192, source_pieces=1000)
    vocabulary = StudentVocabulary.build(config, [Source.open(Data(cache=root, limit=5000), None, None)])
    source, student = Source.open(config.cache[0], None, None), Student("tiny", vocabulary, None)
    task = Task(source, student, student.teacher_map(source.cache, source.direction), 512, root.parent)
    mixture = Mixture([task], config)
    assert sum(len(part) for update in range(mixture.updates_per_epoch) for _, part in mixture.update(update)) == pairs


def measure(step, root: Path, pairs: int) -> tuple[float, float]:
    start = time.perf_counter()
    step(root, pairs)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(pairs: int = 275_000) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for step in (write, verify, stream):
            figures = []
            for size in (pairs, 10 * pairs):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    figures.append(process.submit(measure, step, Path(scratch, str(size)), size).result())
            (small_time, small_memory), (time_taken, memory) = figures
            print(
                f"{step.__name__:<7}{small_time:7.1f} s -> {time_taken:6.1f} s ({time_taken / small_time:4.1f}x)   "
                f"{small_memory:5.0f} MiB -> {memory:5.0f} MiB ({memory / small_memory:.2f}x)",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
