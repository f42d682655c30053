"""The record that says which settings an output was made with, so that a command resumes it and overwrites no other."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cache_tools.errors import UserError, refuse_changes
from cache_tools.storage import durable


def claim_output(out: Path, record: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Writes the record of a new output, or checks that of an earlier one. Returns what the record holds."""
    settings = json.loads(json.dumps(settings))
    if not durable.holds_files(out) or (out.is_file() and not out.stat().st_size):
        durable.write_json(record, settings)
    try:
        stored = dict(json.loads(record.read_bytes()))
    except FileNotFoundError, NotADirectoryError, ValueError, TypeError:
        raise UserError(
            f"{out} exists and this command did not write it, so it was left alone. Choose another --out."
        ) from None
    refuse_changes(out, stored, settings, "Use the earlier settings, or a new --out.")
    return stored
