"""From the files that a user names to a checked corpus."""

import random
import sys
from collections.abc import Iterable, Iterator, Sequence

from cache_tools.corpus.columns import ColumnRequest
from cache_tools.corpus.files import CorpusFile, read_lines
from cache_tools.corpus.formats.by_ending import read_files
from cache_tools.corpus.pairs import Corpus, Pair, Skip, Skipped
from cache_tools.corpus.swapped import look_swapped
from cache_tools.errors import UserError
from cache_tools.text.languages import english_name, standard_code

MAX_CHARACTERS = 4096
_IDENTIFIED_PAIRS = 50


def read_corpus(
    locations: Sequence[str],
    source_lang: str,
    target_lang: str,
    columns: str | None = None,
    limit: int | None = None,
    sample: int | None = None,
) -> Corpus:
    """Read the files to their end, even under a limit, so that a fault anywhere in them stops the work up front."""
    if limit and sample:
        raise UserError("Both a limit and a sample were given. Use one of them.")
    files = [CorpusFile(location) for location in locations]
    name = " + ".join(file.name for file in files)
    request = ColumnRequest.parse(standard_code(source_lang), standard_code(target_lang), columns)
    skipped = Skipped()
    corpus = Corpus(usable_pairs(read_files(files, request), skipped, limit), name, skipped)
    if not corpus:
        raise UserError(". ".join([f"{name} has no usable pairs", *(f"Skipped {why}" for why in skipped.describe(5))]))
    identified = [corpus[at] for at in seeded_sample(len(corpus), _IDENTIFIED_PAIRS)]
    if not columns and look_swapped(identified, source_lang, target_lang):
        raise UserError(
            f"The sides of {name} look swapped: the source reads as {english_name(target_lang)}, and the target as "
            f"{english_name(source_lang)}. Swap the files or the languages, or say which side is which, source first, "
            "as in --columns 2,1 (columns: in a config). If they are right as they are, give --columns 1,2."
        )
    if sample and sample < len(corpus):
        return Corpus(map(corpus.__getitem__, seeded_sample(len(corpus), sample)), name, skipped)
    return corpus


def read_sentences(location: str | None) -> Corpus:
    """Every line of a monolingual file, or of standard input, as the source of a pair with no target."""
    file = CorpusFile(location) if location else None
    lines = file.lines() if file else read_lines(sys.stdin.buffer, "standard input")
    return Corpus(
        (Pair(number, line, "") for number, line in enumerate(lines, 1)), file.name if file else "standard input"
    )


def read_monolingual(location: str) -> Corpus:
    """The usable lines of a file, each as both sides of a pair."""
    file, skipped = CorpusFile(location), Skipped()
    pairs = (Pair(number, line, line) for number, line in enumerate(file.lines(), 1))
    if not (corpus := Corpus(usable_pairs(pairs, skipped), file.name, skipped)):
        raise UserError(f"{file.name} has no usable lines. Expected one sentence a line.")
    return corpus


def seeded_sample(population: int, count: int, seed: int | str = 0) -> list[int]:
    return sorted(random.Random(seed).sample(range(population), min(count, population)))


def usable_pairs(rows: Iterable[Pair | Skip], skipped: Skipped, limit: int | None = None) -> Iterator[Pair]:
    kept = last_filled = 0
    for row in rows:
        if kept == limit:
            continue
        if isinstance(row, Skip):
            skipped.add(row.reason, last_filled := row.line)
            continue
        source, target = (side.strip().strip("\ufeff").strip() for side in (row.source, row.target))
        if not source and not target:
            skipped.add("empty", row.line)
            continue
        last_filled = row.line
        if not source or not target:
            skipped.add("an empty side", row.line)
        elif max(len(source), len(target)) > MAX_CHARACTERS:
            skipped.add(f"over {MAX_CHARACTERS} characters", row.line)
        else:
            kept += 1
            yield Pair(row.line, source, target, row.origin)
    skipped.forget_from("empty", last_filled)  # empty rows at the end of a file are not worth a warning
