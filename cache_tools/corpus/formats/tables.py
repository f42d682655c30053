"""TSV and CSV, as programs and spreadsheets save them."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from cache_tools.corpus.columns import ColumnRequest
from cache_tools.corpus.files import MAX_RECORD_BYTES, CorpusFile
from cache_tools.corpus.pairs import Pair, Skip
from cache_tools.corpus.rows import HEAD_ROWS, Row, has_header, pairs_of_rows

_MOST_LINE_BREAKS = 16  # within one quoted cell of a TSV file
_BOM_OF_A_CELL = re.compile("(?<=[\t,;|])\ufeff")  # left by pasting two files side by side
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_TSV_CELL = re.compile(rf"({_QUOTED.pattern}(?=\t)|[^\t]*)\t")


def read_table(file: CorpusFile, request: ColumnRequest) -> Iterator[Pair | Skip]:
    csv.field_size_limit(HEAD_ROWS * MAX_RECORD_BYTES)  # `_csv_rows` has the real limit
    lines = (_BOM_OF_A_CELL.sub("", line) if "\ufeff" in line else line for line in file.lines())
    head_lines = list(islice(lines, HEAD_ROWS))
    delimiter = _delimiter(file, head_lines, request) if file.plain_name.suffix == ".csv" else "\t"
    if delimiter == "\t":
        return pairs_of_rows(file, _tsv_rows(chain(head_lines, lines), head_lines), request)
    return pairs_of_rows(file, _csv_rows(file, chain(head_lines, lines), delimiter), request)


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


def _delimiter(file: CorpusFile, head: Sequence[str], request: ColumnRequest) -> str:
    """The one that reveals a header, or else the one that splits the most rows to the same width."""
    agreement = {}
    for delimiter in ",;\t|":
        rows = list(csv.reader((line.replace("\r", " ") + "\n" for line in head), delimiter=delimiter))
        if has_header(rows, request):
            return delimiter
        agreement[delimiter] = max(Counter(len(cells) for cells in rows if len(cells) > 1).values(), default=0)
    best = [delimiter for delimiter, rows in agreement.items() if rows == max(agreement.values())]
    if len(best) > 1 and agreement[best[0]]:
        raise file.error(1, f"both {best[0]!r} and {best[1]!r} could separate the columns. Add a header row")
    return best[0]
