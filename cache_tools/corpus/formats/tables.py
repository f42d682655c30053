"""TSV and CSV, as programs and spreadsheets save them."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from cache_tools.console import log
from cache_tools.corpus.columns import HOW_TO_CHOOSE, AmbiguousColumnsError, Wanted, sentence_columns
from cache_tools.corpus.files import MAX_RECORD_BYTES, CorpusFile
from cache_tools.corpus.pairs import Pair
from cache_tools.languages import matching_codes

Row = tuple[int, list[str]]  # the line that it starts on, and its cells
_HEAD_LINES = 200  # the layout is decided from these
_HEADER_WITHIN = 10
_MOST_LINE_BREAKS = 16  # within one quoted cell of a TSV file
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_TSV_CELL = re.compile(rf"({_QUOTED.pattern}(?=\t)|[^\t]*)\t")


def read_table(file: CorpusFile, wanted: Wanted) -> Iterator[Pair]:
    csv.field_size_limit(_HEAD_LINES * MAX_RECORD_BYTES)  # `_csv_rows` has the real limit
    lines = file.lines()
    head_lines = list(islice(lines, _HEAD_LINES))
    delimiter = _delimiter(file, head_lines, wanted) if file.plain_name.suffix == ".csv" else "\t"
    if delimiter == "\t":
        rows = _tsv_rows(chain(head_lines, lines), head_lines)
    else:
        rows = _csv_rows(file, chain(head_lines, lines), delimiter)
    head = list(islice(rows, _HEAD_LINES))
    filled = [row for row in head if _width(row[1])]
    if not filled:
        return
    header, (source, target), width = _layout(file, filled, wanted)
    usual = max(width, Counter(len(cells) for _, cells in filled).most_common(1)[0][0])
    for line, cells in chain(head, rows):
        if header and (line <= header[0] or cells == header[1]):  # files that were joined repeat their header
            continue
        # A stray separator can also push text into a last column that was empty.
        if _width(cells) > width or (len(cells) > usual and _width(cells) == width > max(source, target) + 1):
            raise file.error(
                line,
                f"{len(cells)} columns where the table has {width}. If a sentence holds {delimiter!r}, "
                "put it in quotes or use two line-aligned files",
            )
        yield Pair(line, *(cells[at] if at < len(cells) else "" for at in (source, target)))


def _width(cells: Sequence[str]) -> int:
    """Spreadsheets pad rows with empty cells, which do not count."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _layout(file: CorpusFile, rows: Sequence[Row], wanted: Wanted) -> tuple[Row | None, tuple[int, int], int]:
    """The header if there is one, the columns of the two sides, and the table's width."""
    widths = Counter(width for _, cells in rows if (width := _width(cells)) > 1)
    if not widths:
        raise file.error(
            rows[0][0],
            "found one column. Expected tab-separated sides, a .csv, .json, .jsonl, .parquet or .tmx file, "
            "or a second, line-aligned file",
        )
    width = min(widths, key=lambda width: (-widths[width], width))
    above: list[list[str]] = []
    for line, cells in rows[:_HEADER_WITHIN]:
        try:
            sides = wanted.named_in(cells)
        except AmbiguousColumnsError as error:
            raise file.error(line, str(error)) from None
        # Below two rows that have both sides, "source" and "target" are just another pair of words.
        if sides and sum(max(sides) < _width(row) and all(row[at].strip() for at in sides) for row in above) < 2:
            if not wanted.names_a_side(cells):
                _refuse_reversed_name(file, line, wanted)
            if any(_width(row) > 1 for row in above):
                log.warning("%s: line %d is the header, so the lines above it are not read as pairs", file.name, line)
            return (line, cells), sides, max(_width(cells), max(sides) + 1)
        above.append(cells)

    line, first = next(row for row in rows if _width(row[1]) > 1)
    has_header = wanted.looks_like_header(first)
    if wanted.numbers:
        if max(wanted.numbers) >= max(widths):
            raise file.error(line, f"the table has {max(widths)} columns, and no column {max(wanted.numbers) + 1}")
        return (line, first) if has_header else None, wanted.numbers, max(width, max(wanted.numbers) + 1)
    if wanted.columns or has_header:
        raise file.error(line, wanted.absent_from(first))
    table = [cells for _, cells in rows if _width(cells) > 1]
    columns = [0, 1] if width == 2 else sentence_columns(table, width)
    if len(columns) != 2:
        raise file.error(line, f"{width} columns, and no header says which are the two sides. {HOW_TO_CHOOSE}")
    _refuse_reversed_name(file, line, wanted)
    return None, (columns[0], columns[1]), width


def _refuse_reversed_name(file: CorpusFile, line: int, wanted: Wanted) -> None:
    for first, second in re.findall(r"(?<![a-z])(?=([a-z]{2,3})[-_]([a-z]{2,3})(?![a-z]))", file.plain_name.stem):
        if first != second and all(map(matching_codes, (wanted.target_lang, wanted.source_lang), ([first], [second]))):
            raise file.error(
                line, f"no header names the languages, and the name puts {first} before {second}. {HOW_TO_CHOOSE}"
            )


def _tsv_rows(lines: Iterable[str], head: Sequence[str]) -> Iterator[Row]:
    """Quotes are text, except where only a program's quoting explains them. They never join two rows."""
    head_cells = [cell for line in head for cell in _TSV_CELL.findall(line + "\t") if cell.strip()]
    all_quoted = len(head_cells) > 2 and all(_QUOTED.fullmatch(cell) or cell.isdecimal() for cell in head_cells)
    tabs = max(Counter(line.count("\t") for line in head if "\t" in line).most_common(1), default=(1, 0))[0]
    for number, line in _joined_line_breaks(lines, tabs):
        cells = line.split("\t")
        if '"' in line:
            if len(cells) > tabs + 1:
                cells = _TSV_CELL.findall(line + "\t")
            cells = [
                cell[1:-1].replace('""', '"')
                if _QUOTED.fullmatch(cell) and (all_quoted or any(sign in cell[1:-1] for sign in '"\t\n'))
                else cell
                for cell in cells
            ]
        yield number, cells


def _joined_line_breaks(lines: Iterable[str], tabs: int) -> Iterator[tuple[int, str]]:
    """Lines are one row if their breaks all fall within quoted cells, and together they have just one row's tabs."""
    numbered = enumerate(lines, 1)
    ahead: deque[tuple[int, str]] = deque()
    while current := ahead.popleft() if ahead else next(numbered, None):
        number, line = current
        if line.count('"') % 2:
            ahead.extend(islice(numbered, _MOST_LINE_BREAKS - len(ahead)))
            joined = line
            for taken, (_, following) in enumerate(ahead, 1):
                joined += "\n" + following
                cells = joined.split("\t")
                if len(cells) == tabs + 1 and all(_QUOTED.fullmatch(cell) for cell in cells if "\n" in cell):
                    line, ahead = joined, deque(islice(ahead, taken, None))
                    break
        yield number, line


def _csv_rows(file: CorpusFile, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(MAX_RECORD_BYTES)
    # The csv module ends a row at a bare CR, so CRs pass through it as NULs, which no line holds.
    hidden = (line.replace("\r", "\0") + "\n" for line in lines)
    reader = csv.reader(hidden, delimiter=delimiter, strict=True, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            parts = delimiter.join(cells).split("\n")
            if len(parts) > 1 and {part.count(delimiter) for part in parts} == {max(len(cells), 2) - 1}:
                raise csv.Error(
                    f"it runs on to line {reader.line_num}, over what look like whole rows; if not, use JSON"
                )
            yield line, [cell.replace("\0", "\r") for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        cause = f'broken quoting ({error}). Put a sentence that has quotes in quotes, and double its own: ""'
        raise file.error(line, cause) from None


def _delimiter(file: CorpusFile, head: Sequence[str], wanted: Wanted) -> str:
    """The one that reveals a header, or else the one that splits the most rows to the same width."""
    agreement = {}
    for delimiter in ",;\t|":
        rows = list(csv.reader((line.replace("\r", " ") + "\n" for line in head), delimiter=delimiter))
        try:
            if any(wanted.named_in(cells) for cells in rows[:_HEADER_WITHIN]):
                return delimiter
        except AmbiguousColumnsError:
            return delimiter
        agreement[delimiter] = max(Counter(len(cells) for cells in rows if len(cells) > 1).values(), default=0)
    best = [delimiter for delimiter, rows in agreement.items() if rows == max(agreement.values())]
    if len(best) > 1 and agreement[best[0]]:
        raise file.error(1, f"both {best[0]!r} and {best[1]!r} could separate the columns. Add a header row")
    return best[0]
