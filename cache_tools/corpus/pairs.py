"""Sentence pairs, and the snapshot of a corpus that every command works from."""

import marshal
import os
import tempfile
import weakref
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby, islice
from typing import NamedTuple, TypeVar

import xxhash

from cache_tools.console import log

T = TypeVar("T")
_CHUNK_PAIRS = 1024
_LOGGED_RANGES = 20


class Pair(NamedTuple):
    line: int  # in the file that it came from, counted from 1
    source: str
    target: str


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


class Skipped:
    """The lines that were left out, by reason."""

    def __init__(self) -> None:
        self.lines: defaultdict[str, array[int]] = defaultdict(lambda: array("Q"))

    def add(self, reason: str, line: int) -> None:
        self.lines[reason].append(line)

    def describe(self, most_ranges: int | None = None) -> list[str]:
        descriptions = []
        for reason, lines in self.lines.items():
            runs = ([line for _, line in run] for _, run in groupby(enumerate(lines), lambda item: item[1] - item[0]))
            shown = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in islice(runs, most_ranges)]
            more = " and more" if next(runs, None) else ""
            descriptions.append(f"{len(lines):,} ({reason}): line {', '.join(shown)}{more}")
        return descriptions

    def warn(self, name: str) -> None:
        for description in self.describe(_LOGGED_RANGES):
            log.warning("%s: skipped %s", name, description)


class Corpus:
    """Pairs spooled to a temporary file: read once, bounded in memory, and safe from later edits to the original."""

    def __init__(self, pairs: Iterable[Pair], name: str, skipped: Skipped | None = None) -> None:
        self.name = name
        self.skipped = skipped or Skipped()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the corpus)
        weakref.finalize(self, self._file.close)
        self._offsets, self._count = [0], 0
        digest = xxhash.xxh3_128()
        for chunk in batched(pairs, _CHUNK_PAIRS):
            digest.update("".join(f"{pair.source}\0{pair.target}\0" for pair in chunk).encode())
            self._offsets.append(self._offsets[-1] + self._file.write(marshal.dumps(list(map(tuple, chunk)))))
            self._count += len(chunk)
        self._file.flush()
        self.digest = digest.hexdigest()
        descriptor, offsets = self._file.fileno(), self._offsets

        @lru_cache(maxsize=1)
        def read_chunk(number: int) -> list[Pair]:
            data = os.pread(descriptor, offsets[number + 1] - offsets[number], offsets[number])
            return list(map(Pair._make, marshal.loads(data)))

        self._chunk = read_chunk

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Pair:
        chunk, within = divmod(index, _CHUNK_PAIRS)
        return self._chunk(chunk)[within]

    def __iter__(self) -> Iterator[Pair]:
        for number in range(len(self._offsets) - 1):
            yield from self._chunk(number)
