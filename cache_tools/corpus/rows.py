"""From a table's rows to pairs, whatever file the rows came from: finding the header and the two sides."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, islice

from cache_tools.corpus.columns import HOW_TO_CHOOSE, AmbiguousColumnsError, ColumnRequest, Layout
from cache_tools.corpus.files import CorpusFile
from cache_tools.corpus.headings import language_code_columns, names_languages
from cache_tools.corpus.pairs import Pair, Skip
from cache_tools.reporting import log
from cache_tools.text.languages import is_language

Row = tuple[int, list[str]]  # the line that it starts on, and its cells
HEAD_ROWS = 200  # the layout is decided from these
HEADER_WITHIN = 10
_NOT_A_SENTENCE = re.compile(
    r"[-+]?[\d.,:/ %e-]+|\[.*\]|(?:https?://|www\.)\S+|url\d*|CC-BY .*|[A-Za-z]+[-_]?\d+|[0-9a-f-]{32,40}"
)
_ONE_WORD = re.compile(r"[\w-]+")
_SENTENCE = re.compile(r".*\w .*[.!?]|.*[。！？]")
_LEAST_SENTENCES = 4


def pairs_of_rows(file: CorpusFile, rows: Iterator[Row], request: ColumnRequest) -> Iterator[Pair | Skip]:
    rows = dropwhile(lambda row: not width_of(row[1]), rows)
    head = list(islice(rows, HEAD_ROWS))
    filled = [row for row in head if width_of(row[1])]
    if not filled:
        return
    header, sides, width = _find_sides(file, filled, request)
    if header is None and (header := _unknown_header(filled, sides)):
        yield Skip(header[0], "taken for a header")
    layout = Layout.of(request, sides, header[1] if header else [])
    usual = max(width, Counter(len(cells) for _, cells in filled).most_common(1)[0][0])
    for line, cells in chain(head, rows):
        if header and (line <= header[0] or cells == header[1]):  # files that were joined repeat their header
            continue
        # A stray separator can also push text into a last column that was empty.
        if width_of(cells) > width or (len(cells) > usual and width_of(cells) == width > max(sides) + 1):
            raise file.error(
                line,
                f"{len(cells)} columns where the table has {width}. If a sentence holds the separator, "
                "put it in quotes or use two line-aligned files",
            )
        yield layout.pair(line, cells)


def width_of(cells: Sequence[str]) -> int:
    """Spreadsheets pad rows with empty cells, which do not count."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def has_header(rows: Sequence[Sequence[str]], request: ColumnRequest) -> bool:
    """Whether one of the first rows names the two sides."""
    try:
        return any(request.named_in(cells) for cells in rows[:HEADER_WITHIN])
    except AmbiguousColumnsError:
        return True


def _find_sides(
    file: CorpusFile, rows: Sequence[Row], request: ColumnRequest
) -> tuple[Row | None, tuple[int, int], int]:
    """Returns the header if there is one, the columns of the two sides, and the table's width."""
    widths = Counter(width for _, cells in rows if (width := width_of(cells)) > 1)
    if not widths:
        raise file.error(
            rows[0][0], "found one column. Expected a column for each side, or a second, line-aligned file"
        )
    width = min(widths, key=lambda width: (-widths[width], width))
    above: list[list[str]] = []
    for line, cells in rows[:HEADER_WITHIN]:
        try:
            sides = request.named_in(cells)
        except AmbiguousColumnsError as error:
            raise file.error(line, str(error)) from None
        # Below two rows that have both sides, "source" and "target" are just another pair of words.
        if sides and sum(_has_both(row, sides) for row in above) < 2:
            if not request.names_a_side(cells):
                _refuse_reversed_name(file, line, request)
            if any(width_of(row) > 1 for row in above):
                log.warning("%s: line %d is the header, so the lines above it are not read as pairs", file.name, line)
            return (line, cells), sides, max(width_of(cells), max(sides) + 1)
        above.append(cells)

    line, first = next(row for row in rows if width_of(row[1]) > 1)
    is_header = names_languages(first, request.languages) or bool(language_code_columns(first))
    if numbers := request.numbers:
        if max(numbers) >= max(widths):
            raise file.error(line, f"the table has {max(widths)} columns, and no column {max(numbers) + 1}")
        return (line, first) if is_header else None, numbers, max(width, max(numbers) + 1)
    if request.columns or is_header:
        raise file.error(line, request.absent_from(first))
    columns = _text_columns([cells for _, cells in rows if width_of(cells) > 1], width)
    if len(columns) < 2:
        cause = f"{('no', 'one')[len(columns)]} column of text, beside numbers or ids. Expected one for each side"
        raise file.error(line, f"{cause}. {HOW_TO_CHOOSE}")
    if len(columns) > 2:
        raise file.error(line, f"{width} columns, and no header says which are the two sides. {HOW_TO_CHOOSE}")
    _refuse_reversed_name(file, line, request)
    return None, (columns[0], columns[1]), width


def _has_both(cells: Sequence[str], sides: tuple[int, int]) -> bool:
    return max(sides) < len(cells) and all(cells[at].strip() for at in sides)


def _text_columns(rows: Sequence[Sequence[str]], width: int) -> list[int]:
    """Returns the columns that hold more than numbers, ids, addresses or attributions."""
    rows = rows[1:] if len(rows) > _LEAST_SENTENCES else rows  # the first may be a header of unknown words
    return [
        at
        for at in range(width)
        if any(not _NOT_A_SENTENCE.fullmatch(cell) for row in rows if at < len(row) and (cell := row[at].strip()))
    ]


def _unknown_header(rows: Sequence[Row], sides: tuple[int, int]) -> Row | None:
    """Returns the first row if it has one bare word for each side, above rows that are nearly all sentences."""
    whole = [row for row in rows if _has_both(row[1], sides)]
    sentences = sum(all(_SENTENCE.fullmatch(cells[at].strip()) for at in sides) for _, cells in whole[1:])
    if sentences < max(_LEAST_SENTENCES, 0.75 * len(whole)):
        return None
    return whole[0] if all(_ONE_WORD.fullmatch(whole[0][1][at].strip()) for at in sides) else None


def _refuse_reversed_name(file: CorpusFile, line: int, request: ColumnRequest) -> None:
    for first, second in re.findall(r"(?<![a-z])(?=([a-z]{2,3})[-_]([a-z]{2,3})(?![a-z]))", file.plain_name.stem):
        if first != second and is_language(request.target_lang, first) and is_language(request.source_lang, second):
            raise file.error(
                line, f"no header names the languages, and the name puts {first} before {second}. {HOW_TO_CHOOSE}"
            )
