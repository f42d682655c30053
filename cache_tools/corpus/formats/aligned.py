"""Two text files whose lines correspond."""

from collections.abc import Iterator
from itertools import zip_longest

from cache_tools.corpus.files import CorpusFile
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError
from cache_tools.languages import matching_codes


def read_aligned(source: CorpusFile, target: CorpusFile, source_lang: str, target_lang: str) -> Iterator[Pair]:
    endings = [file.plain_name.suffix[1:] for file in (source, target)]
    if matching_codes(target_lang, endings) == endings[:1] and matching_codes(source_lang, endings) == endings[1:]:
        raise UserError(
            f"{source.name} and {target.name} are named as {target_lang} then {source_lang}. "
            f"Expected the source ({source_lang}) first: swap the files or the languages."
        )
    counts, unmatched_text = [0, 0], False
    for number, (source_line, target_line) in enumerate(zip_longest(source.lines(), target.lines()), 1):
        counts[0] += source_line is not None
        counts[1] += target_line is not None
        if source_line is None or target_line is None:
            unmatched_text = unmatched_text or bool((source_line or target_line or "").strip())
        else:
            yield Pair(number, source_line, target_line)
    if unmatched_text:
        raise UserError(
            f"{source.name} has {counts[0]} lines and {target.name} has {counts[1]}. Expected equal line counts, "
            "with line N of one translating line N of the other."
        )
