"""Sentence pairs, and the snapshot of a corpus that every command works from."""

import marshal
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Literal, NamedTuple, get_args

import xxhash

from cache_tools.reporting import log
from cache_tools.storage.spool import Spool

_CHUNK_PAIRS = 1024
_LOGGED_RANGES = 20


Origin = Literal["real", "teacher-target", "teacher-source"]  # the side that a teacher wrote, if any
ORIGINS: tuple[Origin, ...] = get_args(Origin)  # a cache stores the index, so new ones go last


class Pair(NamedTuple):
    line: int  # in the file that it came from, counted from 1
    source: str
    target: str
    origin: Origin = "real"

    @property
    def is_synthetic(self) -> bool:
        return self.origin != "real"

    def as_record(self) -> dict[str, str]:
        """Returns the pair as a JSON Lines corpus holds it."""
        return {"source": self.source, "target": self.target} | ({"origin": self.origin} if self.is_synthetic else {})

    def swapped(self) -> Pair:
        other: dict[Origin, Origin] = {"teacher-target": "teacher-source", "teacher-source": "teacher-target"}
        return Pair(self.line, self.target, self.source, other.get(self.origin, self.origin))


class Skip(NamedTuple):
    """A row that a reader leaves out."""

    line: int
    reason: str


def batched[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


class Skipped:
    """The lines that were left out, by reason."""

    def __init__(self) -> None:
        # Each run of neighbouring lines is stored as its first and last, so a million empty rows cost no memory.
        self._runs: defaultdict[str, array[int]] = defaultdict(lambda: array("Q"))
        self._counts: Counter[str] = Counter()

    def add(self, reason: str, line: int) -> None:
        runs = self._runs[reason]
        if runs and line - runs[-1] in (0, 1):
            runs[-1] = line
        else:
            runs.extend((line, line))
        self._counts[reason] += 1

    def forget_from(self, reason: str, line: int) -> None:
        """Takes back the runs that start at `line` or later."""
        runs = self._runs[reason]
        while runs and runs[-2] >= line:
            self._counts[reason] -= runs.pop() - runs.pop() + 1

    def describe(self, most_ranges: int | None = None) -> list[str]:
        descriptions = []
        for reason, edges in self._runs.items():
            runs = zip(edges[::2], edges[1::2], strict=True)
            shown = [f"{first}-{last}" if first < last else str(first) for first, last in islice(runs, most_ranges)]
            more = " and more" if next(runs, None) else ""
            descriptions += [f"{self._counts[reason]:,} ({reason}): line {', '.join(shown)}{more}"] if shown else []
        return descriptions

    def warn(self, name: str) -> None:
        for description in self.describe(_LOGGED_RANGES):
            log.warning("%s: skipped %s", name, description)


class Corpus:
    """Pairs spooled to a temporary file: read once, bounded in memory, and safe from later edits to the original."""

    def __init__(self, pairs: Iterable[Pair], name: str, skipped: Skipped | None = None) -> None:
        self.name = name
        self.skipped = skipped or Skipped()
        self.synthetic_pairs = 0
        self._count, digest, spool = 0, xxhash.xxh3_128(), Spool()
        for chunk in batched(pairs, _CHUNK_PAIRS):
            digest.update("".join(f"{pair.source}\0{pair.target}\0" for pair in chunk).encode())
            spool.append(marshal.dumps(list(map(tuple, chunk))))
            self._count += len(chunk)
            self.synthetic_pairs += sum(pair.is_synthetic for pair in chunk)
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
