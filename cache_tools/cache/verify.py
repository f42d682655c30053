"""A cache's state: a quick summary from its records, or a check of every byte."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import chain
from typing import Any

from cache_tools.cache.records import Ledger, group_markers, record_name
from cache_tools.errors import DamagedFileError, UserError
from cache_tools.storage.prefetch import prefetch


def damage_by_shard(ledger: Ledger, shards: Iterable[int]) -> Iterator[list[DamagedFileError]]:
    def damage(shard: int) -> list[DamagedFileError]:
        try:
            return ledger.shard(shard).damage()
        except DamagedFileError as error:
            return [error]

    return prefetch(damage, shards, ledger.root.at_once)


def require_complete(ledger: Ledger) -> None:
    if missing := ledger.unrecorded():
        raise UserError(
            f"{ledger.root} is unfinished: {len(missing)} of {ledger.manifest.shards} shards have no record, such as "
            f"{ledger.root.path(record_name(missing[0]))}. Run the same precompute-logits command again to finish it."
        )


def require_whole(ledger: Ledger, share: slice = slice(None)) -> None:
    """`share` picks the shards to check, where several processes divide them."""
    require_complete(ledger)
    root = ledger.root
    changed = [name for name, data in group_markers().items() if root.read(name) != data]
    damage = [DamagedFileError(root.path(name), "is missing or changed") for name in changed] + ledger.setup.damage()
    damage += chain.from_iterable(damage_by_shard(ledger, range(ledger.manifest.shards)[share]))
    if damage:
        raise UserError("\n".join([f"{root} is damaged:", *(one.finding for one in damage), DamagedFileError.REMEDY]))


def shard_sizes(ledger: Ledger) -> dict[int, int]:
    """The bytes of each shard that has a sound record."""

    def size(shard: int) -> int | None:
        try:
            return ledger.shard(shard).size
        except DamagedFileError:
            return None

    sizes = prefetch(size, range(ledger.manifest.shards), ledger.root.at_once)
    return {shard: found for shard, found in enumerate(sizes) if found is not None}


def summarise(ledger: Ledger) -> dict[str, Any]:
    manifest, sizes = ledger.manifest, shard_sizes(ledger).values()
    complete = len(sizes) == manifest.shards
    return {
        "format_version": manifest.format_version,
        "complete": complete,
        "pairs": manifest.pairs,
        "synthetic_pairs": manifest.synthetic_pairs,
        "positions": manifest.positions,
        "shards": manifest.shards,
        "shards_done": len(sizes),
        "bytes": sum(ledger.root.sizes().values()),
        "bytes_per_position": sum(sizes) / manifest.positions if complete else None,
        **asdict(manifest.settings),
        "licence": manifest.licence,
        "vocabulary_size": manifest.vocabulary_size,
        "rendered_prompt": manifest.rendered_prompt,
    }
