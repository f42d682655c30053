"""JSON and JSON Lines."""

import json
from collections.abc import Iterator
from typing import Any

import ijson

from cache_tools.corpus.columns import ColumnRequest
from cache_tools.corpus.files import CorpusFile, MeteredStream
from cache_tools.corpus.named_fields import Numbered, pairs_of_records
from cache_tools.corpus.pairs import Pair, Skip
from cache_tools.errors import UserError


def read_json(file: CorpusFile, request: ColumnRequest) -> Iterator[Pair | Skip]:
    prefix = _list_of_records(file) if file.plain_name.suffix == ".json" else None
    return pairs_of_records(file, _json_lines(file) if prefix is None else _json_items(file, prefix), request)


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
