"""Training pairs from a cache or a corpus, a block at a time."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from cache_tools.arrays import Array, ranges
from cache_tools.cache.likelihood import PairLosses, highest
from cache_tools.cache.reader import Cache
from cache_tools.cache.verify import require_whole
from cache_tools.corpus.held_out import real_pairs, sentence_key
from cache_tools.corpus.pairs import Corpus, Pair, batched
from cache_tools.corpus.reader import read_corpus, seeded_sample
from cache_tools.errors import UserError
from cache_tools.reporting import log
from cache_tools.storage.locations import open_folder
from cache_tools.text.languages import matching_codes, standard_code
from trainer import ranks
from trainer.config.schema import Data
from trainer.runs.run_folder import RUN_FORMAT_VERSION

_CORPUS_BLOCK_PAIRS = 256
_TAG = "^ "  # every vocabulary can spell it, and hardly any sentence starts with it


class Direction(NamedTuple):
    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source}-{self.target}"


@dataclass(frozen=True)
class SourceBlock:
    number: int
    pairs: list[Pair]
    teacher_rows: list[Array] = field(default_factory=list)  # each pair's rows in the cache's block


@dataclass(frozen=True)
class Source:
    name: str
    direction: Direction
    origin: Cache | Corpus
    identity: str
    weight: float = 1.0
    chosen: Array | range | None = None  # the pairs of a cache that a limit or a sample leaves
    likely: Array | None = None  # those of them that are trained on, where some are dropped
    held_out_sources: frozenset[str] = frozenset()  # by their keys
    held_out_targets: frozenset[str] = frozenset()
    held_out_synthetic_targets: frozenset[str] = frozenset()
    tagged: bool | None = None  # None tags the synthetic pairs alone

    @classmethod
    def open(
        cls, data: Data, source_lang: str | None, target_lang: str | None, run_format: int = RUN_FORMAT_VERSION
    ) -> Self:
        """A run of format 1 goes on with the pairs that it began with: it knew no origins, and ranked by excess."""
        source = cls._open(data, source_lang, target_lang, run_format)
        tagged = bool(data.tagged) if run_format == 1 else data.tagged
        identity = source.identity + (", tagged" if tagged else "")
        if source.synthetic_pairs and run_format > 1:
            identity += f", {source.synthetic_pairs} synthetic" + (", untagged" if tagged is False else "")
        return replace(source, tagged=tagged, identity=identity)

    @classmethod
    def _open(cls, data: Data, source_lang: str | None, target_lang: str | None, run_format: int) -> Self:
        if data.cache is None:
            assert data.corpus and source_lang and target_lang
            corpus = read_corpus(data.corpus, source_lang, target_lang, data.columns, data.limit, data.sample)
            corpus.skipped.warn(corpus.name)
            direction = Direction(standard_code(source_lang), standard_code(target_lang))
            return cls(corpus.name, direction, corpus, f"corpus {corpus.digest}, weight {data.weight}", data.weight)

        cache = Cache(open_folder(data.cache, round(data.local_copy_gb * 1e9)))
        if not cache.ledger.root.is_remote:  # it would be downloaded once more; each read is checked in any case
            require_whole(cache.ledger, ranks.share())
        stored = Direction(cache.manifest.settings.source_lang, cache.manifest.settings.target_lang)
        direction = Direction(standard_code(source_lang or stored.source), standard_code(target_lang or stored.target))
        if not all(matching_codes(asked, [found]) for asked, found in zip(direction, stored, strict=True)):
            raise UserError(f"{data.cache} is a cache of {stored}. Expected {direction}.")
        chosen: Array | range | None = range(min(data.limit, len(cache))) if data.limit else None
        if data.sample:
            chosen = np.array(seeded_sample(len(cache), data.sample))
        identity = f"cache {cache.ledger.identity}, limit {data.limit}, sample {data.sample}, weight {data.weight}"
        source = cls(data.cache, direction, cache, identity, data.weight, chosen)
        if not data.drop_unlikely:
            return source
        numbers = np.arange(len(cache)) if chosen is None else np.asarray(chosen)
        losses = PairLosses.of(cache)
        ranking = losses.excess if run_format == 1 else losses.suspicion
        worst = highest(ranking[numbers], round(data.drop_unlikely * len(numbers)))
        log.info("%s: dropping the %s pairs that the teacher finds least likely", data.cache, f"{len(worst):,}")
        identity += f", drop_unlikely {data.drop_unlikely}"
        return replace(source, identity=identity, likely=np.delete(numbers, worst))

    @property
    def cache(self) -> Cache | None:
        return self.origin if isinstance(self.origin, Cache) else None

    @property
    def size(self) -> int:
        """The number of pairs before any are held out."""
        return len(self.origin if self.chosen is None else self.chosen)

    @property
    def synthetic_pairs(self) -> int:
        return (self.origin if isinstance(self.origin, Corpus) else self.origin.manifest).synthetic_pairs

    @property
    def shots(self) -> list[Pair]:
        """The pairs that the teacher had in its prompts."""
        return [Pair(0, source, target) for source, target in self.cache.manifest.shot_pool] if self.cache else []

    def without(self, held_out: Sequence[Pair]) -> Self:
        """Leaves out the pairs with a held-out source, and the synthetic ones with a held-out reference.

        Real pairs often share a target by chance, so those stay and are counted as overlap.
        """
        return replace(
            self,
            held_out_sources=self.held_out_sources | {sentence_key(pair.source) for pair in held_out},
            held_out_synthetic_targets=self.held_out_synthetic_targets
            | {sentence_key(pair.target) for pair in held_out},
        )

    def without_targets(self, held_out: Sequence[Pair]) -> Self:
        """Leaves out the pairs that translate another language into a held-out reference."""
        return replace(self, held_out_targets=self.held_out_targets | {sentence_key(pair.target) for pair in held_out})

    def real_pairs(self) -> Iterable[Pair]:
        """`tagged: true` says that a teacher wrote them all."""
        return () if self.tagged else real_pairs(self.pairs())

    def training_blocks(self) -> Iterator[SourceBlock]:
        for block in self._blocks(self.chosen if self.likely is None else self.likely):
            pairs = [
                pair._replace(source=_TAG + pair.source) if self._is_tagged(pair) else pair for pair in block.pairs
            ]
            yield replace(block, pairs=pairs)

    def _is_tagged(self, pair: Pair) -> bool:
        return pair.is_synthetic if self.tagged is None else self.tagged

    def _is_held_out(self, pair: Pair) -> bool:
        target, is_synthetic = sentence_key(pair.target), pair.is_synthetic or self.tagged
        return (
            sentence_key(pair.source) in self.held_out_sources
            or target in self.held_out_targets
            or bool(is_synthetic and target in self.held_out_synthetic_targets)
        )

    def pairs(self) -> Iterator[Pair]:
        """The unlikely ones too, so that dropping them changes neither the held-out sets nor the vocabulary."""
        for block in self._blocks(self.chosen):
            yield from block.pairs

    def _blocks(self, chosen: Array | range | None) -> Iterator[SourceBlock]:
        for block in self._all_blocks(chosen):
            if self.held_out_sources or self.held_out_targets:
                kept = [at for at, pair in enumerate(block.pairs) if not self._is_held_out(pair)]
                rows = [block.teacher_rows[at] for at in kept if block.teacher_rows]
                block = SourceBlock(block.number, [block.pairs[at] for at in kept], rows)
            if block.pairs:
                yield block

    def _all_blocks(self, chosen: Array | range | None) -> Iterator[SourceBlock]:
        if isinstance(self.origin, Corpus):
            for number, pairs in enumerate(batched(self.origin, _CORPUS_BLOCK_PAIRS)):
                yield SourceBlock(number, pairs)
            return
        plan, chosen = self.origin.plan, range(len(self.origin)) if chosen is None else chosen
        for stored in self.origin.blocks(
            range(plan.block_of(chosen[-1]) // plan.shard_blocks + 1 if len(chosen) else 0)
        ):
            span = plan.pairs_of(stored.number)
            within = np.asarray(chosen[bisect_left(chosen, span.start) : bisect_left(chosen, span.stop)]) - span.start
            if len(within):
                lengths = stored.lengths[within]
                rows = np.split(ranges(stored.first_rows[within], lengths), np.cumsum(lengths)[:-1])
                yield SourceBlock(stored.number, [stored.pairs[at] for at in within], rows)
