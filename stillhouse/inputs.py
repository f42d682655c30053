"""A run's text: the corpus, cleaned and with its held-out pairs set apart, and any monolingual text."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from cache_tools.corpus.cleaning import Cleaned, PairCheck, clean_corpus
from cache_tools.corpus.held_out import HeldOutSentences, drawn_sets, real_pairs
from cache_tools.corpus.pairs import Corpus, Pair
from cache_tools.corpus.writing import write_records
from cache_tools.errors import UserError
from stillhouse.request import RunRequest
from teacher_server.expanding.texts import read_texts


@dataclass(frozen=True)
class Inputs:
    cleaned: Cleaned
    train: Corpus
    valid: Corpus
    test: Corpus
    texts: list[Corpus | None]  # the source side's, then the target side's

    @classmethod
    def read(cls, request: RunRequest) -> Self:
        """Writes nothing. A held-out set that was not given is drawn from the corpus."""
        settings, languages = request.settings, request.data.corpus.languages
        whole = request.data.corpus.read()
        cleaned = Cleaned(whole, []) if "clean" in settings.skip else clean_corpus(whole, languages)
        valid, test = _held_out_sets(cleaned.kept, *request.data.given_sets())
        held_out = HeldOutSentences(cleaned.kept, valid, test)
        train = Corpus((pair for pair in cleaned.kept if pair not in held_out), whole.name)
        if not (valid and test and len(train) > train.synthetic_pairs):
            raise UserError(
                f"{whole.name} has {len(whole):,} pairs, and cleaning kept {len(cleaned.kept):,}. Expected enough "
                "distinct real ones to train on some and to hold others out."
            )
        texts = [] if "expand" in settings.skip else read_texts(settings.expand, PairCheck(train, languages), languages)
        return cls(cleaned, train, Corpus(valid, "valid"), Corpus(test, "test"), texts)

    def write(self, folder: Path) -> dict[str, Any]:
        """Returns the counts."""
        self.cleaned.write_dropped(folder / "dropped.jsonl")
        sets = {"train": self.train, "valid": self.valid, "test": self.test}
        for name, pairs in sets.items():
            write_records(folder / f"{name}.jsonl", map(Pair.as_record, pairs))
        return {name: len(pairs) for name, pairs in sets.items()} | {"dropped": self.cleaned.counts}


def _held_out_sets(corpus: Corpus, valid: Sequence[Pair], test: Sequence[Pair]) -> tuple[Sequence[Pair], ...]:
    if valid and test:
        return valid, test
    given = HeldOutSentences((), valid, test)
    drawn_valid, drawn_test = drawn_sets(pair for pair in real_pairs(corpus) if pair not in given)
    return valid or drawn_valid, test or drawn_test
