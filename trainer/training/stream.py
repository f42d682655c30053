"""The order of training. Each update's pairs follow from the seed, the lengths and the update's number alone.

Blocks are shuffled into windows. A window's pairs form a line, block after block, and the order visits that line
evenly. So each rank can own a stretch of it, read only those blocks, and still get its share of every update.
"""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from cache_tools.arrays import Array, boundaries
from trainer import ranks
from trainer.config.schema import Training
from trainer.data.encoded import Encoded
from trainer.training.task import Task

WINDOW_BLOCKS = 64  # at most about 100 MB for each task, and as much for the next window
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # any run of its multiples, modulo 1, is spread evenly


@dataclass(frozen=True)
class _Window:
    blocks: list[int]  # that this rank has read
    pairs: Encoded | None  # of those blocks
    order: Array  # indices into `pairs`, or -1 for another rank's pair
    starts: Array  # the offset at which each pair of `order` begins
    stop: int


class TaskStream:
    """A task repeated for ever, in a new order each time. Offsets count target tokens, or sentences."""

    def __init__(self, task: Task, seed: Sequence[int], by_sentence: bool) -> None:
        self.task, self._seed, self._by_sentence = task, tuple(seed), by_sentence
        self._block_sizes = task.block_pairs if by_sentence else task.block_tokens
        self.size = int(self._block_sizes.sum())
        self._window: _Window | None = None
        self._reader = ThreadPoolExecutor(1)
        self._next: Future[_Window] | None = None

    def between(self, start: int, stop: int) -> Encoded | None:
        """This rank's pairs among those that begin at an offset from `start` up to `stop`."""
        parts = []
        while start < stop:
            window = self._move_to(start)
            chosen = window.order[slice(*np.searchsorted(window.starts, [start, stop]))]
            if window.pairs and len(own := chosen[chosen >= 0]):
                parts.append(window.pairs.select(own))
            start = window.stop
        return Encoded.concatenate(parts) if parts else None

    def _move_to(self, offset: int) -> _Window:
        def holds(window: _Window) -> bool:
            return bool(window.starts[0] <= offset < window.stop)

        if self._window is None or not holds(self._window):
            following = self._next.result() if self._next else None
            self._window = following if following and holds(following) else self._window_at(offset, self._window)
            self._next = self._reader.submit(self._window_at, self._window.stop, self._window)
        return self._window

    def _window_at(self, offset: int, previous: _Window | None) -> _Window:
        epoch, within = divmod(offset, self.size)
        # Corpora come sorted by length or domain, so a window takes its blocks from all over.
        shuffled = np.random.default_rng([*self._seed, epoch]).permutation(len(self._block_sizes))
        windows = np.array_split(shuffled, math.ceil(len(shuffled) / WINDOW_BLOCKS))
        edges = boundaries([self._block_sizes[window].sum() for window in windows])
        number = int(np.searchsorted(edges, within, side="right")) - 1
        blocks, chance = np.sort(windows[number]), np.random.default_rng([*self._seed, epoch, number + 1])

        counts = self.task.block_pairs[blocks]
        firsts, lengths = boundaries(counts), np.concatenate([self.task.target_lengths(int(block)) for block in blocks])
        line = np.concatenate([first + chance.permutation(size) for first, size in zip(firsts, counts, strict=False)])
        visits = ((np.arange(len(line)) * _GOLDEN_RATIO + chance.random()) % 1).argsort().argsort()
        is_own = boundaries(lengths[line])[:-1] * ranks.count() // lengths.sum() == ranks.rank()

        read = np.unique(np.repeat(np.arange(len(blocks)), counts)[is_own])
        wanted: list[int] = blocks[read].tolist()
        pairs = previous.pairs if previous and previous.blocks == wanted else self.task.load(wanted)
        order = np.where(is_own, line - firsts[read[0] if wanted else 0], -1)[visits]
        sizes = np.ones_like(order) if self._by_sentence else lengths[line[visits]]
        starts = epoch * self.size + edges[number] + boundaries(sizes)
        return _Window(wanted, pairs, order, starts[:-1], int(starts[-1]))


class Mixture:
    """Every update takes each task's share. At temperature 1 the shares follow the sizes, and at ∞ they are equal."""

    def __init__(self, tasks: Sequence[Task], training: Training, temperature: float = 1.0) -> None:
        by_sentence = training.batch_sentences is not None
        self.streams = [TaskStream(task, (training.seed, at), by_sentence) for at, task in enumerate(tasks)]
        most = max(task.pairs for task in tasks)
        pair_shares = [task.source.weight * (task.pairs / most) ** (1 / temperature) for task in tasks]
        shares = np.array(pair_shares) * [stream.size / stream.task.pairs for stream in self.streams]
        total = sum(stream.size for stream in self.streams)
        self.updates_per_epoch = math.ceil(total / (training.batch_sentences or training.batch_tokens))
        self._per_epoch: list[int] = np.maximum(1, np.rint(shares / shares.sum() * total)).astype(int).tolist()

    def repeats(self, updates: int) -> list[float]:
        """How many times each task is seen in so many updates."""
        return [offset / stream.size for offset, stream in zip(self._offsets(updates), self.streams, strict=True)]

    def update(self, number: int) -> Iterator[tuple[Task, Encoded]]:
        for stream, start, stop in zip(self.streams, self._offsets(number), self._offsets(number + 1), strict=True):
            if pairs := stream.between(start, stop):
                yield stream.task, pairs

    def _offsets(self, update: int) -> list[int]:
        return [update * share // self.updates_per_epoch for share in self._per_epoch]
