"""Excel workbooks. A sheet is read as any other table."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

from cache_tools.corpus.columns import ColumnRequest
from cache_tools.corpus.files import CorpusFile
from cache_tools.corpus.pairs import Pair, Skip
from cache_tools.corpus.rows import HEAD_ROWS, Row, has_header, pairs_of_rows, width_of
from cache_tools.errors import UserError
from cache_tools.reporting import log


def read_excel(file: CorpusFile, request: ColumnRequest) -> Iterator[Pair | Skip]:
    import openpyxl

    warnings.filterwarnings("ignore", module="openpyxl")  # they are about styles and other parts that are not read
    with file.open_seekable() as stream:
        for part in zipfile.ZipFile(stream).infolist():
            file.refuse_expansion(part.filename, part.compress_size, part.file_size)
        try:
            with closing(openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)) as book:
                for sheet in _sheets_of_pairs(file, book, request):
                    yield from pairs_of_rows(file, _rows(sheet), request)
        except (KeyError, ValueError, TypeError, SyntaxError) as error:  # lxml's errors are SyntaxErrors
            raise UserError(f"{file.name} is not a readable Excel workbook: {error}.") from None


def _sheets_of_pairs(file: CorpusFile, book: Any, request: ColumnRequest) -> list[Any]:
    """Returns the visible sheets whose header names the sides, or else the only one that holds a table."""
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    heads = {sheet: [row for _, row in islice(_rows(sheet), HEAD_ROWS) if width_of(row)] for sheet in visible}
    tables = [sheet for sheet, head in heads.items() if any(width_of(row) > 1 for row in head)]
    if len(tables) > 1 and (headed := [sheet for sheet in tables if has_header(heads[sheet], request)]):
        for sheet in (sheet for sheet in tables if sheet not in headed):
            log.warning("%s: the sheet %r has no header for the two sides, and is not read", file.name, sheet.title)
        return headed
    if len(tables) > 1:
        raise UserError(
            f"{file.name} has tables in the sheets {', '.join(repr(sheet.title) for sheet in tables)}. Give each one "
            f"that holds pairs a header row, such as {request.source_lang} and {request.target_lang}."
        )
    return tables or [sheet for sheet, head in heads.items() if head][:1]


def _rows(sheet: Any) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    def text(cell: Any) -> str:
        if cell.value is None or cell.data_type == "e":  # an error, such as #N/A
            return ""
        # Excel writes a control character as _x000D_. A NUL or half of a surrogate pair is not text.
        return unescape(str(cell.value)).encode(errors="replace").decode().replace("\0", "")

    sheet.reset_dimensions()  # some programs store a wrong size, which would cut the sheet short
    return ((number, list(map(text, cells))) for number, cells in enumerate(sheet.iter_rows(), 1))
