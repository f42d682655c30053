"""Time and peak memory of writing, verifying and streaming a synthetic cache, and one ten times larger.

    python -m benchmarks.scale

Each step runs in a fresh process. The larger cache needs about 14 GB of disk under TMPDIR.
"""

import tempfile
from pathlib import Path

import typer

from benchmarks.measuring import apart, peak_bytes, seconds


def write(root: Path, pairs: int) -> None:
    from benchmarks.synthetic import write_random_corpus_cache

    write_random_corpus_cache(root, pairs)


def verify(root: Path, pairs: int) -> None:
    from cache_tools.cache.records import Ledger
    from cache_tools.cache.verify import require_whole

    require_whole(Ledger(root))


def stream(root: Path, pairs: int) -> None:
    """The trainer's checking and tokenising, and then one shuffled epoch."""
    from benchmarks.reading import epoch_rate

    epoch_rate(root)


def measure(step, root: Path, pairs: int) -> tuple[float, float]:
    return seconds(step, root, pairs), peak_bytes() / 2**20


def main(pairs: int = 275_000) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for step in (write, verify, stream):
            figures = [apart(measure, step, Path(scratch, str(size)), size) for size in (pairs, 10 * pairs)]
            (small_time, small_memory), (time_taken, memory) = figures
            print(
                f"{step.__name__:<7}{small_time:7.1f} s -> {time_taken:6.1f} s ({time_taken / small_time:4.1f}x)   "
                f"{small_memory:5.0f} MiB -> {memory:5.0f} MiB ({memory / small_memory:.2f}x)",
                flush=True,
            )


if __name__ == "__main__":
    from benchmarks import scale  # so that the other processes can find its functions by name

    typer.run(scale.main)
