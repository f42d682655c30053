"""From records with named fields, such as Hugging Face's {"translation": {...}}, to pairs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from cache_tools.corpus.columns import AmbiguousColumnsError, ColumnRequest, Layout
from cache_tools.corpus.files import MAX_RECORD_BYTES, CorpusFile
from cache_tools.corpus.pairs import Pair, Skip

Numbered = Iterator[tuple[int, Any]]
_MOST_UNMATCHED = 1000  # records at the start that lack a side


def pairs_of_records(
    file: CorpusFile, records: Iterable[tuple[int, Any]], request: ColumnRequest
) -> Iterator[Pair | Skip]:
    unmatched: list[tuple[int, list[str]]] = []
    has_matched = False
    for number, record in records:
        if not isinstance(record, dict | list):
            raise file.error(number, f"found {type(record).__name__}. Expected a record with both sides")
        fields = _fields(record)
        if request.numbers and isinstance(record, dict) and max(request.numbers) < len(fields):
            # Numbers count the first record's keys, since later records may order theirs differently.
            source, target = (list(fields)[at].strip().casefold() for at in request.numbers)
            request = replace(request, columns=(source, target))
        try:
            layout = _layout(request, tuple(fields))
        except AmbiguousColumnsError as error:
            raise file.error(number, str(error)) from None
        if layout:
            yield from (Skip(earlier, "an empty side") for earlier, _ in unmatched)
            unmatched, has_matched = [], True
            cells = [
                _sentence(file, number, key, value) if at in layout.sides else value if isinstance(value, str) else ""
                for at, (key, value) in enumerate(fields.items())
            ]
            yield layout.pair(number, cells)
        elif has_matched:
            yield Skip(number, "an empty side")
        else:
            unmatched.append((number, list(fields)))
            if len(unmatched) > _MOST_UNMATCHED:
                break
    if unmatched:
        raise file.error(unmatched[0][0], request.absent_from(unmatched[0][1]))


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


@lru_cache(maxsize=256)
def _layout(request: ColumnRequest, names: tuple[str, ...]) -> Layout | None:
    sides = request.numbers or ((0, 1) if names == ("1", "2") else request.named_in(names))
    return Layout.of(request, sides, names) if sides and max(sides) < len(names) else None


def _sentence(file: CorpusFile, number: int, key: str, value: Any) -> str:
    if value is None or value != value:  # pandas writes a missing sentence as NaN
        return ""
    if isinstance(value, list | dict | bytes):
        raise file.error(number, f"{key!r} holds {type(value).__name__}. Expected one sentence in each record")
    text = str(value)
    if len(text) > MAX_RECORD_BYTES:
        raise file.error(number, f"{key!r} is over the limit of {MAX_RECORD_BYTES:,} bytes")
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise file.error(number, f"{key!r} holds a NUL or half of a surrogate pair, which is not text")
    return text
