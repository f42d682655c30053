"""The order of training. Each update's pairs follow from the seed, the lengths and the update's number alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cache_tools.arrays import Array, boundaries
from trainer.config import Training
from trainer.data.encoded import Encoded
from trainer.data.task import Task

WINDOW_BLOCKS = 64  # shuffled together: at most about 100 MB for each task


@dataclass(frozen=True)
class _Window:
    pairs: Encoded
    order: Array
    starts: Array  # the offset at which each pair of `order` begins
    stop: int


class TaskStream:
    """A task repeated for ever, in a new order each time. Offsets count target tokens, or sentences."""

    def __init__(self, task: Task, seed: Sequence[int], by_sentence: bool) -> None:
        self.task, self._seed, self._by_sentence = task, tuple(seed), by_sentence
        self._block_sizes = task.block_pairs if by_sentence else task.block_tokens
        self.size = int(self._block_sizes.sum())
        self._window: _Window | None = None

    def between(self, start: int, stop: int) -> Encoded | None:
        """The pairs that begin at an offset from `start` up to `stop`."""
        parts = []
        while start < stop:
            if self._window is None or not self._window.starts[0] <= start < self._window.stop:
                self._window = self._window_at(start)
            first, last = np.searchsorted(self._window.starts, [start, stop])
            if last > first:
                parts.append(self._window.pairs.select(self._window.order[first:last]))
            start = self._window.stop
        return Encoded.concatenate(parts) if parts else None

    def _window_at(self, offset: int) -> _Window:
        epoch, within = divmod(offset, self.size)
        # Corpora come sorted by length or domain, so a window takes its blocks from all over.
        blocks = np.random.default_rng([*self._seed, epoch]).permutation(len(self._block_sizes))
        windows = np.array_split(blocks, math.ceil(len(blocks) / WINDOW_BLOCKS))
        edges = boundaries([self._block_sizes[window].sum() for window in windows])
        number = int(np.searchsorted(edges, within, side="right")) - 1
        if len(windows) == 1 and self._window:
            pairs = self._window.pairs
        else:
            self._window = None  # make room first
            pairs = Encoded.concatenate([self.task.load(block) for block in np.sort(windows[number])])
        order = np.random.default_rng([*self._seed, epoch, number + 1]).permutation(len(pairs))
        sizes = np.ones_like(order) if self._by_sentence else pairs.target_lengths[order]
        starts = epoch * self.size + edges[number] + boundaries(sizes)
        return _Window(pairs, order, starts[:-1], int(starts[-1]))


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
