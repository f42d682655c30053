"""Reading a cache by block or by pair. Every byte is checked before it is used."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from itertools import chain

import numpy as np

from cache_tools.arrays import Array, boundaries
from cache_tools.cache import tail
from cache_tools.cache.codec import read_chunk
from cache_tools.cache.plan import Plan
from cache_tools.cache.records import METADATA, Ledger
from cache_tools.cache.tail import Positions, TailBasis
from cache_tools.cache.verify import require_complete
from cache_tools.corpus.pairs import ORIGINS, Origin, Pair
from cache_tools.errors import UserError
from cache_tools.storage.locations import Location
from cache_tools.storage.prefetch import prefetch
from cache_tools.text.tokens import TextTokenizer


def read_basis(ledger: Ledger) -> TailBasis[Array]:
    basis, bias = (read_chunk(ledger.setup, name).astype(np.float32) for name in ("basis", "bias"))
    cap = ledger.manifest.logit_cap
    return TailBasis(basis, bias, cap and cap / ledger.manifest.settings.temperature)


def read_plan(ledger: Ledger) -> Plan:
    sizes = (read_chunk(ledger.setup, name) for name in ("block_pairs", "block_positions"))
    return Plan(ledger.manifest.block_rows, ledger.manifest.shard_blocks, *sizes)


@dataclass(frozen=True)
class BlockPairs:
    number: int
    pairs: list[Pair]
    first_rows: Array  # where each pair starts among the block's positions
    lengths: Array


@dataclass(frozen=True)
class CachedPair:
    line: int
    source: str
    target: str
    origin: Origin
    positions: Positions[Array] = field(repr=False)
    cache: Cache = field(repr=False)

    @property
    def target_ids(self) -> list[int]:
        """The teacher's tokens for the target, ending with the end-of-sentence id."""
        return [int(token) for token in self.positions.target_ids]

    def log_probs(self, temperature: float | None = None) -> Array:
        """[len(target_ids), teacher vocabulary]; row t predicts target_ids[t]. Defaults to the cache's temperature."""
        stored = self.cache.manifest.settings.temperature
        wanted = stored if temperature is None else temperature
        if not wanted > 0:
            raise UserError(f"The temperature is {wanted}. Expected a number above 0.")
        return tail.log_probs(self.cache.basis, self.positions, stored / wanted)


class Cache:
    def __init__(self, location: Location) -> None:
        self.ledger = Ledger(location)
        require_complete(self.ledger)
        self.manifest = self.ledger.manifest
        self.plan = read_plan(self.ledger)
        # Neighbouring pairs share a block, and neighbouring blocks a shard.
        self._shard = lru_cache(maxsize=256)(self.ledger.shard)
        self._last_pairs = lru_cache(maxsize=1)(self.shard_pairs)
        self._last_positions = lru_cache(maxsize=1)(self.block_positions)

    @cached_property
    def basis(self) -> TailBasis[Array]:
        return read_basis(self.ledger)

    @cached_property
    def tokenizer(self) -> TextTokenizer:
        return TextTokenizer(read_chunk(self.ledger.setup, "tokenizer").tobytes().decode())

    @property
    def fit_pairs(self) -> Array:
        """The pairs that the basis was fitted on."""
        return read_chunk(self.ledger.setup, "fit_pairs")

    def block_column(self, block: int, name: str) -> Array:
        shard, chunk = divmod(block, self.plan.shard_blocks)
        return read_chunk(self._shard(shard), name, chunk)

    def block_positions(self, block: int) -> Positions[Array]:
        return Positions(*(self.block_column(block, column.name) for column in fields(Positions)))

    def shard_pairs(self, shard: int) -> list[BlockPairs]:
        attempt = self._shard(shard)
        columns = [read_chunk(attempt, name) for name in ("line", "source", "target", "first_row", "length")]
        has_origins = f"origin/{METADATA}" in attempt.checksums  # a shard of real pairs stores none
        columns.append(read_chunk(attempt, "origin") if has_origins else np.zeros(len(columns[0]), np.uint8))
        numbers, blocks = self.plan.blocks_of(shard), []
        edges = boundaries(self.plan.block_pairs[numbers])
        for chunk, number in enumerate(numbers):
            lines, sources, targets, first_rows, lengths, origins = (
                column[edges[chunk] : edges[chunk + 1]] for column in columns
            )
            pairs = list(
                map(Pair, lines.tolist(), sources, targets, (ORIGINS[at] for at in origins.tolist()), strict=True)
            )
            within = first_rows.astype(np.int64) - chunk * self.plan.block_rows
            blocks.append(BlockPairs(number, pairs, within, lengths.astype(np.int64)))
        return blocks

    def blocks(self, shards: Iterable[int]) -> Iterator[BlockPairs]:
        """The sentences of those shards, without their positions."""
        return chain.from_iterable(prefetch(self.shard_pairs, shards, self.ledger.root.at_once))

    def pairs(self, numbers: Collection[int]) -> dict[int, Pair]:
        """Those pairs' sentences, by number."""
        wanted = set(numbers)
        shards = sorted({self.plan.block_of(number) // self.plan.shard_blocks for number in wanted})
        numbered = (zip(self.plan.pairs_of(block.number), block.pairs, strict=True) for block in self.blocks(shards))
        return {number: pair for number, pair in chain.from_iterable(numbered) if number in wanted}

    def __len__(self) -> int:
        return self.manifest.pairs

    def __getitem__(self, index: int) -> CachedPair:
        if not -len(self) <= index < len(self):
            raise IndexError(f"{self.ledger.root} has pairs 0 to {len(self) - 1}, and no pair {index}.")
        index %= len(self)
        block = self.plan.block_of(index)
        shard, chunk = divmod(block, self.plan.shard_blocks)
        pairs, positions = self._last_pairs(shard)[chunk], self._last_positions(block)
        within = index - self.plan.pairs_of(block).start
        rows = slice(pairs.first_rows[within], pairs.first_rows[within] + pairs.lengths[within])
        return CachedPair(*pairs.pairs[within], positions[rows].map(np.copy), self)

    def __iter__(self) -> Iterator[CachedPair]:
        return map(self.__getitem__, range(len(self)))
