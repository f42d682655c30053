"""Sentence pairs, and the snapshot of a corpus that every command works from."""

import marshal
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby, islice
from typing import NamedTuple, TypeVar

import xxhash

from cache_tools.console import log
from cache_tools.spool import Spool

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
        self._count, digest, spool = 0, xxhash.xxh3_128(), Spool()
        for chunk in batched(pairs, _CHUNK_PAIRS):
            digest.update("".join(f"{pair.source}\0{pair.target}\0" for pair in chunk).encode())
            spool.append(marshal.dumps(list(map(tuple, chunk))))
            self._count += len(chunk)
        self.digest = digest.hexdigest()
        self._chunk = lru_cache(maxsize=1)(lambda number: list(map(Pair._make, marshal.loads(spool[number]))))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Pair:
        chunk, within = divmod(index, _CHUNK_PAIRS)
        return self._chunk(chunk)[within]

    def __iter__(self) -> Iterator[Pair]:
        for start in range(0, self._count, _CHUNK_PAIRS):
            yield from self._chunk(start // _CHUNK_PAIRS)
