"""A cache's state on disk: a quick summary from its records, or a check of every byte."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cache_tools.cache.manifest import FORMAT_VERSION
from cache_tools.cache.records import Ledger, signposts
from cache_tools.errors import DamagedFileError, UserError


def shard_damage(ledger: Ledger, shard: int) -> list[DamagedFileError]:
    try:
        return ledger.shard(shard).damage()
    except DamagedFileError as error:
        return [error]


def find_damage(ledger: Ledger) -> Iterator[DamagedFileError]:
    for name, data in signposts().items():
        path = ledger.root / name
        if not path.is_file() or path.read_bytes() != data:
            yield DamagedFileError(path, "is missing or changed")
    yield from ledger.setup.damage()
    for shard in range(ledger.manifest.shards):
        yield from shard_damage(ledger, shard)


def require_complete(ledger: Ledger) -> None:
    if missing := ledger.unrecorded():
        raise UserError(
            f"{ledger.root} is unfinished: {len(missing)} of {ledger.manifest.shards} shards have no record, such as "
            f"{ledger.record_path(missing[0])}. Run the same precompute-logits command again to finish it."
        )


def require_whole(ledger: Ledger) -> None:
    require_complete(ledger)
    if findings := [error.finding for error in find_damage(ledger)]:
        raise UserError("\n".join([f"{ledger.root} is damaged:", *findings, DamagedFileError.REMEDY]))


def summarise(ledger: Ledger) -> dict[str, Any]:
    manifest = ledger.manifest
    sizes = []
    for shard in range(manifest.shards):
        with suppress(DamagedFileError):
            sizes.append(ledger.shard(shard).size)
    complete = len(sizes) == manifest.shards
    return {
        "format_version": FORMAT_VERSION,
        "complete": complete,
        "pairs": manifest.pairs,
        "positions": manifest.positions,
        "shards": manifest.shards,
        "shards_done": len(sizes),
        "bytes": _bytes_under(ledger.root),
        "bytes_per_position": sum(sizes) / manifest.positions if complete else None,
        **asdict(manifest.settings),
        "licence": manifest.licence,
        "vocabulary_size": manifest.vocabulary_size,
        "rendered_prompt": manifest.rendered_prompt,
    }


def _bytes_under(root: Path) -> int:
    total = 0
    for folder, _, names in os.walk(root):
        for name in names:
            with suppress(FileNotFoundError):  # a running precompute renames its files
                total += Path(folder, name).stat().st_size
    return total
