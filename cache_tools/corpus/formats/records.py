"""JSON, JSON Lines and Parquet: records with named fields, such as Hugging Face's {"translation": {...}}."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import ijson

from cache_tools.corpus.columns import AmbiguousColumnsError, Wanted
from cache_tools.corpus.files import CorpusFile, MeteredStream
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError

Numbered = Iterator[tuple[int, Any]]


def read_json(file: CorpusFile, wanted: Wanted) -> Iterator[Pair]:
    prefix = _list_of_records(file) if file.plain_name.suffix == ".json" else None
    return _pairs(file, _json_lines(file) if prefix is None else _json_items(file, prefix), wanted)


def read_parquet(file: CorpusFile, wanted: Wanted) -> Iterator[Pair]:
    return _pairs(file, _parquet_rows(file), wanted)


def _json_lines(file: CorpusFile) -> Numbered:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            try:
                yield number, json.loads(line, strict=False)
            except (ValueError, RecursionError) as error:
                raise file.error(number, f"not a JSON value ({getattr(error, 'msg', 'too deep')})") from None


def _json_events(file: CorpusFile) -> Iterator[tuple[str, str, Any]]:
    with file.open() as stream:
        metered = MeteredStream(stream, file, by_line=True)
        try:
            for prefix, event, value in ijson.parse(metered, multiple_values=True):
                if event in ("end_map", "end_array"):
                    metered.record_ended()
                yield prefix, event, value
        except (ijson.JSONError, UnicodeDecodeError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise file.error(metered.line, f"not valid UTF-8 JSON ({cause})") from None


def _list_of_records(file: CorpusFile) -> str | None:
    """Where a .json file's list of records is, or None if the file is JSON Lines under that name."""
    for prefix, event, _ in _json_events(file):
        if (prefix, event) == ("", "start_array"):
            return "item"
        if event == "start_map" and prefix.endswith(".item"):
            return prefix
        if (prefix, event) == ("", "end_map"):
            break
    return None


def _json_items(file: CorpusFile, prefix: str) -> Numbered:
    def events() -> Iterator[tuple[str, str, Any]]:
        for event in _json_events(file):
            if event[1] == "start_map" and event[0].endswith(".item") and not event[0].startswith(prefix):
                lists = " and ".join(name.removesuffix(".item") for name in (prefix, event[0]))
                raise UserError(f"{file.name} has lists of records under both {lists}. Save one of them as a file.")
            yield event

    return enumerate(ijson.items(events(), prefix), 1)


def _parquet_rows(file: CorpusFile) -> Numbered:
    import pyarrow
    import pyarrow.parquet

    with ExitStack() as stack:
        stream = stack.enter_context(file.open())
        if file.compression or "://" in file.location:  # Parquet is read from its end
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
            stream = copy
        try:
            batches = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False).iter_batches(4096)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
        except (pyarrow.ArrowException, UnicodeDecodeError) as error:
            raise UserError(f"{file.name} is not a readable Parquet file: {error}") from None


def _fields(record: Any) -> dict[str, Any]:
    """A record's values by name, with one level of nesting opened. A list's are named by number."""
    if isinstance(record, list):
        return {str(number): value for number, value in enumerate(record, 1)}
    nested = {key: value for key, value in record.items() if isinstance(value, dict)}
    fields = {key: value for key, value in record.items() if key not in nested}
    for key, inner in nested.items():
        # Of several nested objects, only Hugging Face's `translation` is known to hold the sentences.
        is_bare = key == "translation" or (len(nested) == 1 and fields.keys().isdisjoint(inner))
        fields |= inner if is_bare else {f"{key}.{name}": value for name, value in inner.items()}
    return fields


def _pairs(file: CorpusFile, records: Iterable[tuple[int, Any]], wanted: Wanted) -> Iterator[Pair]:
    keys: list[str] = []
    unmatched: list[tuple[int, list[str]]] = []
    for number, record in records:
        if not isinstance(record, dict | list):
            raise file.error(number, f"found {type(record).__name__}. Expected a record with both sides")
        fields = _fields(record)
        if not keys or (not wanted.numbers and any(key not in fields for key in keys)):
            keys = _side_keys(file, number, list(fields), wanted) or keys
        if not keys:
            unmatched.append((number, list(fields)))
            if len(unmatched) > 1000:
                break
            continue
        yield from (Pair(earlier, "", "") for earlier, _ in unmatched)
        unmatched.clear()
        yield Pair(number, *(_sentence(file, number, key, fields.get(key)) for key in keys))
    if unmatched:
        raise file.error(unmatched[0][0], wanted.absent_from(unmatched[0][1]))


def _side_keys(file: CorpusFile, number: int, names: list[str], wanted: Wanted) -> list[str] | None:
    try:
        sides = wanted.numbers or ((0, 1) if names == ["1", "2"] else wanted.named_in(names))
    except AmbiguousColumnsError as error:
        raise file.error(number, str(error)) from None
    return [names[at] for at in sides] if sides and max(sides) < len(names) else None


def _sentence(file: CorpusFile, number: int, key: str, value: Any) -> str:
    if value is None or value != value:  # pandas writes a missing sentence as NaN
        return ""
    if isinstance(value, list | dict | bytes):
        raise file.error(number, f"{key!r} holds {type(value).__name__}. Expected one sentence in each record")
    text = str(value)
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise file.error(number, f"{key!r} holds a NUL or half of a surrogate pair, which is not text")
    return text
