"""A run's validation and test sets, and its training data without them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from cache_tools.corpus.held_out import drawn_sets, with_real_references
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError
from cache_tools.reporting import log
from trainer import ranks
from trainer.data.sources import Source
from trainer.runs.overlap import count_overlap, record_sentences


@dataclass(frozen=True)
class HeldOutRules:
    """Chooses held-out pairs. A run of format 1 keeps the sets that it began with, which may be a teacher's."""

    run_format: int
    excludes_overlap: bool

    def candidates(self, sources: Iterable[Source]) -> Iterable[Pair]:
        return chain.from_iterable(one.pairs() if self.run_format == 1 else one.real_pairs() for one in sources)

    def given(self, source: Source | None) -> list[Pair]:
        if source is None or self.run_format == 1:
            return list(source.pairs()) if source else []
        pairs = (pair._replace(origin="teacher-target") if source.tagged else pair for pair in source.pairs())
        return list(with_real_references(pairs, source.name))

    def split(
        self, sources: Sequence[Source], given: Mapping[str, Source | None]
    ) -> tuple[list[Source], dict[str, list[Pair]]]:
        """Returns the training data and the held-out sets. Without a given `valid`, the missing sets are drawn."""
        sets = {name: self.given(source) for name, source in given.items() if source}
        excluded = list(chain.from_iterable(sets.values())) if self.excludes_overlap else []
        if "valid" not in sets:
            valid, test = ranks.by_leader(lambda: drawn_sets(self.candidates(sources)))
            require_some(valid, sources[0])
            drawn = {name: pairs for name, pairs in (("valid", valid), ("test", test)) if name in given.keys() - sets}
            excluded += chain.from_iterable(drawn.values())
            sets = {name: (drawn | sets)[name] for name in given}
        return [source.without(excluded) for source in sources], sets


def require_some(valid: Sequence[Pair], source: Source) -> None:
    if not valid:
        raise UserError(
            f"{source.name} has too few distinct sentences to hold any out, not counting what a teacher wrote. "
            "Give valid."
        )


def report_overlap(
    sets: Mapping[str, Sequence[Pair]], sources: Sequence[Source], record: Path, earlier: Path | None = None
) -> dict[str, int]:
    """Returns how many pairs of each set share a sentence with the training data or with a teacher's shots."""

    def count() -> dict[str, int]:
        record_sentences(
            record, chain.from_iterable(chain(source.pairs(), source.shots) for source in sources), earlier
        )
        return {name: count_overlap(record, pairs) for name, pairs in sets.items()}

    counts = ranks.by_leader(count)
    for name in filter(counts.get, counts):
        log.warning(
            "%d of the %d %s pairs share a sentence with the training data", counts[name], len(sets[name]), name
        )
    return counts
