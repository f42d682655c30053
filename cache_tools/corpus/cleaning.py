"""Dropping the pairs that would teach a model the wrong thing. Each rule errs on the side of keeping a pair."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from cache_tools.corpus.pairs import Corpus, Pair
from cache_tools.corpus.reader import seeded_sample
from cache_tools.corpus.request import CorpusRequest
from cache_tools.corpus.writing import require_json_lines, write_records
from cache_tools.corpus.wrong_language import LanguageCheck
from cache_tools.errors import UserError
from cache_tools.reporting import progress_bar
from cache_tools.text.invariants import numbers, placeholders
from cache_tools.text.words import words

_SAMPLE = 500
_MOST_LENGTH_RATIO = 3  # times the corpus's usual one
_SMOOTHING = 10  # characters, so that a word may be translated by a phrase
_LEAST_UNTRANSLATED_WORDS = 4  # a name or a term may rightly stay as it is
_CONVERTED_UP_TO = 31  # hours and dates are often written in another way, as 20 Uhr is 8 pm


class PairCheck:
    """Judges a pair by what is usual in a corpus."""

    def __init__(self, corpus: Corpus, languages: tuple[str, str]) -> None:
        sample = [corpus[at] for at in seeded_sample(len(corpus), _SAMPLE, "cleaning")]
        self._usual_ratio = median(map(_length_ratio, sample))
        self.source_language = LanguageCheck(languages[0], [pair.source for pair in sample])
        self.target_language = LanguageCheck(languages[1], [pair.target for pair in sample])

    def fault_of(self, pair: Pair) -> str | None:
        if pair.source == pair.target:
            return "identical sides" if sum(map(str.isalpha, words(pair.source))) >= _LEAST_UNTRANSLATED_WORDS else None
        if abs(_length_ratio(pair) - self._usual_ratio) > math.log(_MOST_LENGTH_RATIO):
            return "length ratio"
        if placeholders(pair.source) != placeholders(pair.target):
            return "placeholders differ"
        if _numbers_conflict(numbers(pair.source), numbers(pair.target)):
            return "numbers differ"
        if self.source_language.is_wrong(pair.source) or self.target_language.is_wrong(pair.target):
            return "wrong language"
        return None


def _length_ratio(pair: Pair) -> float:
    return math.log((len(pair.source) + _SMOOTHING) / (len(pair.target) + _SMOOTHING))


def _numbers_conflict(first: set[str], second: set[str]) -> bool:
    """Whether each side has a large number that the other lacks. A number may be spelled out, or its unit changed."""

    def significant(found: set[str]) -> set[str]:
        return {number.rstrip("0") for number in found if len(number) > 2 or int(number or 0) > _CONVERTED_UP_TO}

    def has_own(own: set[str], other: set[str]) -> bool:
        return any(not any(number in theirs or theirs in number for theirs in other) for number in own)

    first, second = significant(first), significant(second)
    return has_own(first, second) and has_own(second, first)


@dataclass(frozen=True)
class Cleaned:
    kept: Corpus
    dropped: list[tuple[Pair, str]]  # each with its reason

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(reason for _, reason in self.dropped).most_common())

    def write_dropped(self, path: Path) -> None:
        write_records(path, ({"line": pair.line, "reason": why} | pair.as_record() for pair, why in self.dropped))


def dropped_list(out: Path) -> Path:
    return out.with_suffix(".dropped.jsonl")


def clean_corpus(corpus: Corpus, languages: tuple[str, str]) -> Cleaned:
    check, dropped = PairCheck(corpus, languages), []

    def kept_pairs() -> Iterator[Pair]:
        seen = set()
        with progress_bar(desc="cleaning", total=len(corpus), unit=" pairs", delay=1) as bar:
            for pair in corpus:
                key = hash((pair.source, pair.target))
                if reason := "duplicate" if key in seen else check.fault_of(pair):
                    dropped.append((pair, reason))
                else:
                    yield pair
                seen.add(key)
                bar.update()

    return Cleaned(Corpus(kept_pairs(), corpus.name), dropped)


def clean(request: CorpusRequest, out: Path) -> Cleaned:
    """Writes the kept pairs to `out`, and the others beside it."""
    require_json_lines(out)
    is_input = any(Path(file).resolve() in (out.resolve(), dropped_list(out).resolve()) for file in request.files)
    if is_input or (out.exists() and not dropped_list(out).exists()):
        raise UserError(
            f"{out} is the input, or a file that clean did not write, so it was left alone. Choose another --out."
        )
    cleaned = clean_corpus(request.read(), request.languages)
    cleaned.write_dropped(dropped_list(out))
    write_records(out, map(Pair.as_record, cleaned.kept))
    return cleaned
