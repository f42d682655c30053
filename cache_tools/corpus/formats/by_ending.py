"""Choosing the reader for a corpus's files, by their ending."""

from collections.abc import Callable, Iterator, Sequence

from cache_tools.corpus.columns import ColumnRequest
from cache_tools.corpus.files import CorpusFile
from cache_tools.corpus.formats.aligned import read_aligned
from cache_tools.corpus.formats.archive import archived_corpus
from cache_tools.corpus.formats.excel import read_excel
from cache_tools.corpus.formats.json_records import read_json
from cache_tools.corpus.formats.parquet import read_parquet
from cache_tools.corpus.formats.po import read_po
from cache_tools.corpus.formats.tables import read_table
from cache_tools.corpus.formats.tmx import read_tmx
from cache_tools.corpus.formats.xliff import read_xliff
from cache_tools.corpus.pairs import Pair, Skip
from cache_tools.errors import UserError
from cache_tools.text.languages import is_language

Rows = Iterator[Pair | Skip]
Reader = Callable[[CorpusFile, ColumnRequest], Rows]

_WITH_COLUMNS: dict[str, Reader] = {
    **dict.fromkeys((".tsv", ".csv"), read_table),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), read_json),
    **dict.fromkeys((".xlsx", ".xlsm"), read_excel),
    ".parquet": read_parquet,
}
_WITH_TWO_SIDES: dict[str, Reader] = {
    **dict.fromkeys((".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff"), read_xliff),
    ".po": read_po,
    ".tmx": read_tmx,
}
# Each one's name, and what to do with it.
_UNSUPPORTED = {
    **dict.fromkeys((".xls", ".xlsb"), ("a binary Excel workbook", "Save it as .xlsx")),
    **dict.fromkeys((".ods", ".numbers"), ("an OpenDocument or Numbers spreadsheet", "Save it as .xlsx or .csv")),
    **dict.fromkeys((".doc", ".docx", ".odt", ".rtf", ".pdf"), ("a Word or PDF document", "Align its sentences first")),
    **dict.fromkeys((".html", ".htm"), ("an HTML page", "Align its sentences first")),
    **dict.fromkeys((".srt", ".vtt"), ("a subtitle file", "Align its sentences first")),
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar"), ("a tar, 7z or RAR archive", "Unpack it first")),
    **dict.fromkeys((".arrow", ".feather"), ("an Arrow file", "Save it as .parquet")),
    **dict.fromkeys((".sdltm", ".tbx"), ("a Trados memory or a TBX termbase", "Export it as .tmx")),
    **dict.fromkeys((".db", ".sqlite"), ("a database", "Export it as .csv")),
    **dict.fromkeys((".yaml", ".yml"), ("a YAML file", "Convert it to .json")),
    ".mo": ("a compiled gettext catalogue", "Use its .po file, or make one with msgunfmt"),
    ".pot": ("a gettext template, with no translations", "Use a .po file"),
    ".ts": ("a Qt Linguist file", "Convert it to .po or .xlf with lconvert"),
    ".xml": ("XML of an unknown kind", "If it is TMX or XLIFF, give it the ending .tmx or .xlf"),
}


def read_files(files: Sequence[CorpusFile], request: ColumnRequest) -> Rows:
    endings = [file.plain_name.suffix for file in files]
    # Beside another ending, .ts or .mo is more likely the code of a language.
    if len(set(endings)) == 1 and endings[0] in _UNSUPPORTED:
        kind, remedy = _UNSUPPORTED[endings[0]]
        raise UserError(f"{files[0].name} is {kind} ({endings[0]}), which Stillhouse does not read. {remedy}.")
    if endings == [".zip"]:
        with archived_corpus(files[0], request) as members:
            yield from read_files(members, request)
    elif len(files) == 1 and endings[0] in _WITH_TWO_SIDES:
        yield from _in_chosen_order(_WITH_TWO_SIDES[endings[0]](files[0], request), request)
    elif len(files) == 1:
        yield from _WITH_COLUMNS.get(endings[0], read_table)(files[0], request)
    elif len(files) == 2 and {*_WITH_COLUMNS, *_WITH_TWO_SIDES, ".zip"}.isdisjoint(endings):
        yield from _in_chosen_order(read_aligned(files[0], files[1], request), request)
    else:
        raise UserError(
            f"The corpus is {', '.join(file.name for file in files) or 'empty'}. Expected two line-aligned text files "
            "(source, then target), or one file that holds both sides."
        )


def _in_chosen_order(rows: Rows, request: ColumnRequest) -> Rows:
    """In a corpus with no columns, `--columns 1,2` is the sides as they are read and `--columns 2,1` swaps them."""
    if request.numbers == (1, 0):
        return (row.swapped() if isinstance(row, Pair) else row for row in rows)
    if (
        request.columns
        and request.numbers != (0, 1)
        and not all(map(is_language, request.languages, request.columns, strict=True))
    ):
        raise UserError(f"This corpus has two sides and no columns {','.join(request.columns)}. Expected 1,2 or 2,1.")
    return rows
