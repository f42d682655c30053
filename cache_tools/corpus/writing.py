"""Writing a corpus as JSON Lines, the format that keeps line breaks and origins."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from cache_tools.errors import UserError
from cache_tools.storage import durable

# Escaped, so that tools which end a line at these still see one pair a line.
_LINE_SEPARATORS = {0x85: "\\u0085", 0x2028: "\\u2028", 0x2029: "\\u2029"}


def json_line(record: Mapping[str, object]) -> str:
    return json.dumps(record, ensure_ascii=False).translate(_LINE_SEPARATORS) + "\n"


def write_records(path: Path, records: Iterable[Mapping[str, object]]) -> None:
    with durable.replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(map(json_line, records))


def require_json_lines(out: Path) -> None:
    if out.suffix != ".jsonl":
        raise UserError(f"--out is {out}. Expected a name that ends in .jsonl, so that it is read back as JSON Lines.")
