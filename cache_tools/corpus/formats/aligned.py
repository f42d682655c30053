"""Two text files whose lines correspond."""

import re
from array import array
from collections.abc import Iterator
from itertools import zip_longest

from cache_tools.arrays import common_length
from cache_tools.corpus.columns import ColumnRequest
from cache_tools.corpus.files import CorpusFile
from cache_tools.corpus.headings import role_columns
from cache_tools.corpus.origin import origin_of_files
from cache_tools.corpus.pairs import Pair
from cache_tools.corpus.shifts import find_shift
from cache_tools.errors import UserError
from cache_tools.text.languages import base_code, code_of_label, is_language, matching_codes, parse_language

_LONGEST = 0xFFFF


def read_aligned(source: CorpusFile, target: CorpusFile, request: ColumnRequest) -> Iterator[Pair]:
    if not request.columns:
        _refuse_contrary_names(source, target, request)
    origin = origin_of_files(source, target)
    counts, unmatched_text = [0, 0], False
    lengths = array("H")  # each line's source, then its target
    for number, (source_line, target_line) in enumerate(zip_longest(source.lines(), target.lines()), 1):
        counts[0] += source_line is not None
        counts[1] += target_line is not None
        if source_line is None or target_line is None:
            unmatched_text = unmatched_text or bool((source_line or target_line or "").strip())
        else:
            lengths.extend((min(len(source_line.strip()), _LONGEST), min(len(target_line.strip()), _LONGEST)))
            yield Pair(number, source_line, target_line, origin)
    if unmatched_text:
        raise UserError(
            f"{source.name} has {counts[0]} lines and {target.name} has {counts[1]}. Expected equal line counts, "
            "with line N of one translating line N of the other."
        )
    # A teacher leaves a line empty in its place, so its files cannot shift.
    if origin == "real" and not request.columns and (shift := find_shift(lengths)):
        first, second = (source, target) if shift.side == 0 else (target, source)
        until = f", until the empty line {shift.end} of {second.name}" if shift.end else ""
        raise UserError(
            f"Line {shift.start} of {first.name} is empty, and the lines after it seem to translate other lines of "
            f"{second.name}{until}. Remove the stray empty lines. If the files are aligned, say so with --columns 1,2."
        )


def _refuse_contrary_names(source: CorpusFile, target: CorpusFile, request: ColumnRequest) -> None:
    labels = _differing_parts(request, source, target)
    codes = [code_of_label(label) or "" for label in labels]
    fitting = [matching_codes(language, codes) for language in request.languages]
    if fitting == [codes[1:], codes[:1]] or role_columns(labels) == ([1], [0]):
        raise UserError(
            f"{source.name} and {target.name} are named as {request.target_lang} then {request.source_lang}. Expected "
            f"the source ({request.source_lang}) first: swap the files or the languages, or insist with --columns 1,2."
        )
    for file, language, code in zip((source, target), request.languages, codes, strict=True):
        if parse_language(code) and base_code(code) == base_code(language) and not is_language(language, code):
            raise UserError(f"{file.name} is named as {code}. Expected {language}, or insist with --columns 1,2.")


def _differing_parts(request: ColumnRequest, *files: CorpusFile) -> list[str]:
    """Returns `en` and `de` for train.en.txt and train.de.txt, and for en/train and de/train."""
    one, other = (re.split("[./]", file.name.lower().removesuffix(file.compression or "")) for file in files)
    start, end = common_length(one, other), common_length(one[::-1], other[::-1])
    labels = [(parts[start : len(parts) - end] or [""])[-1] for parts in (one, other)]
    endings = [re.split("[-_ ]", label)[-1] for label in labels]
    # In train_en the language is the last word, and in zh_cn it is the first.
    is_whole = any(is_language(language, label) for language in request.languages for label in labels)
    return labels if is_whole else endings
