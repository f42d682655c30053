"""From the files that a user names to a checked corpus."""

import random
import sys
from collections.abc import Iterable, Iterator, Sequence

from cache_tools.corpus.columns import Wanted
from cache_tools.corpus.files import CorpusFile, read_lines
from cache_tools.corpus.formats.aligned import read_aligned
from cache_tools.corpus.formats.records import read_json, read_parquet
from cache_tools.corpus.formats.tables import read_table
from cache_tools.corpus.formats.tmx import read_tmx
from cache_tools.corpus.pairs import Corpus, Pair, Skipped
from cache_tools.errors import UserError
from cache_tools.languages import standard_code

MAX_CHARACTERS = 4096
_READERS = {".json": read_json, ".jsonl": read_json, ".ndjson": read_json, ".parquet": read_parquet, ".tmx": read_tmx}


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
    wanted = Wanted.parse(standard_code(source_lang), standard_code(target_lang), columns)
    skipped = Skipped()
    corpus = Corpus(usable_pairs(_read_files(files, wanted), skipped, limit), name, skipped)
    if not corpus:
        raise UserError(". ".join([f"{name} has no usable pairs", *(f"Skipped {why}" for why in skipped.describe(5))]))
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


def usable_pairs(pairs: Iterable[Pair], skipped: Skipped, limit: int | None = None) -> Iterator[Pair]:
    kept = 0
    blank_lines: list[int] = []  # not reported if they turn out to end the file
    for line, raw_source, raw_target in pairs:
        if kept == limit:
            continue
        source, target = raw_source.strip(), raw_target.strip()
        if not source and not target:
            blank_lines.append(line)
            continue
        for blank in blank_lines:
            skipped.add("empty", blank)
        blank_lines.clear()
        if not source or not target:
            skipped.add("an empty side", line)
        elif max(len(source), len(target)) > MAX_CHARACTERS:
            skipped.add(f"over {MAX_CHARACTERS} characters", line)
        else:
            kept += 1
            yield Pair(line, source, target)


def _read_files(files: Sequence[CorpusFile], wanted: Wanted) -> Iterator[Pair]:
    if len(files) == 1:
        return _READERS.get(files[0].plain_name.suffix, read_table)(files[0], wanted)
    if len(files) != 2 or any(file.plain_name.suffix in {*_READERS, ".csv", ".tsv"} for file in files):
        raise UserError(
            f"The corpus is {', '.join(file.name for file in files) or 'empty'}. Expected two line-aligned text files "
            "(source, then target), or one file that holds both sides."
        )
    return read_aligned(files[0], files[1], wanted.source_lang, wanted.target_lang)
