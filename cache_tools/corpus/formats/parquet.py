"""Parquet."""

from collections.abc import Iterator
from typing import Any

from cache_tools.corpus.columns import ColumnRequest
from cache_tools.corpus.files import CorpusFile
from cache_tools.corpus.named_fields import Numbered, pairs_of_records
from cache_tools.corpus.pairs import Pair, Skip
from cache_tools.errors import UserError

_BATCH_ROWS, _BATCH_BYTES = 4096, 64 << 20
_EXPANSION_OF_TEXT = 50  # more than sentences reach


def read_parquet(file: CorpusFile, request: ColumnRequest) -> Iterator[Pair | Skip]:
    return pairs_of_records(file, _records(file), request)


def _records(file: CorpusFile) -> Numbered:
    import pyarrow
    import pyarrow.parquet

    with file.open_seekable() as stream:
        try:
            table = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            batches = table.iter_batches(_batch_rows(file, table.metadata))
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
        except (pyarrow.ArrowException, UnicodeDecodeError) as error:
            raise UserError(f"{file.name} is not a readable Parquet file: {error}") from None


def _batch_rows(file: CorpusFile, metadata: Any) -> int:
    """Returns how many rows are safe to unpack at once. A column that packs too well may repeat one huge cell."""
    rows = _BATCH_ROWS
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            packed, unpacked = column.total_compressed_size, column.total_uncompressed_size
            file.refuse_expansion(f"the column {column.path_in_schema!r}", packed, unpacked)
            if unpacked > _EXPANSION_OF_TEXT * packed:
                rows = min(rows, _BATCH_BYTES // unpacked + 1)
    return rows
