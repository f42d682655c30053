"""The commit protocol: plan first, then fill, and commit each shard by creating its record.

An attempt's folder is named after its content. So two writers either use different folders or write the same bytes,
and the first record decides which attempt counts. No lock is needed, and equal work gives an equal tree of files.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from cache_tools.arrays import Array, boundaries
from cache_tools.cache import records
from cache_tools.cache.codec import encode_group
from cache_tools.cache.manifest import Manifest, Settings
from cache_tools.cache.plan import Plan
from cache_tools.cache.records import METADATA, RECORDS, SETUP, SHARDS, Ledger, checksum, record_name, seal
from cache_tools.cache.tail import Positions, concatenate
from cache_tools.cache.verify import damage_by_shard
from cache_tools.corpus.pairs import ORIGINS, Pair
from cache_tools.errors import DamagedFileError, UserError, refuse_changes
from cache_tools.reporting import log
from cache_tools.storage.folder import Folder
from cache_tools.storage.prefetch import prefetch
from cache_tools.text.languages import macrolanguage

Files = Mapping[str, bytes]
Block = tuple[Sequence[Pair], Sequence[int], Positions[Array]]  # the pairs, their lengths, their positions


def encode_setup(plan: Plan, tail: Mapping[str, Array], tokenizer: str, fit_pairs: Sequence[int]) -> Files:
    arrays = {
        **tail,
        "block_pairs": plan.block_pairs,
        "block_positions": plan.block_positions,
        "fit_pairs": np.array(fit_pairs, np.uint64),
        "tokenizer": np.frombuffer(tokenizer.encode(), np.uint8),
    }
    return encode_group(arrays, {}, 0)


def encode_shard(blocks: Sequence[Block], block_rows: int) -> Files:
    def padded(array: Array) -> Array:
        return np.pad(array, [(0, block_rows - len(array))] + [(0, 0)] * (array.ndim - 1))

    pairs = [pair for block_pairs, _, _ in blocks for pair in block_pairs]
    first_rows = [number * block_rows + boundaries(lengths)[:-1] for number, (_, lengths, _) in enumerate(blocks)]
    by_pair = {
        "line": np.array([pair.line for pair in pairs], np.uint64),
        "source": np.array([pair.source for pair in pairs], np.dtypes.StringDType()),
        "target": np.array([pair.target for pair in pairs], np.dtypes.StringDType()),
        "first_row": np.concatenate(first_rows).astype(np.uint32),
        "length": np.concatenate([lengths for _, lengths, _ in blocks]).astype(np.uint32),
    }
    if any(pair.is_synthetic for pair in pairs):
        by_pair["origin"] = np.array([ORIGINS.index(pair.origin) for pair in pairs], np.uint8)
    by_position = concatenate([positions.map(padded) for _, _, positions in blocks])
    return encode_group(by_pair, vars(by_position), block_rows)


def refuse_foreign_folder(root: Folder) -> None:
    # In this order, because a rival run's first file is one that marks the folder.
    if root.holds_files() and not records.is_cache(root):
        raise UserError(f"{root} exists and is not a logit cache, so it was left alone. Choose another --out.")


def resume(root: Folder, settings: Settings) -> Ledger | None:
    """The cache at `root`, or None if its manifest and setup have yet to be written, or written again."""
    refuse_foreign_folder(root)
    if root.read(METADATA) is None:
        return None
    try:
        ledger = Ledger(root)
    except DamagedFileError:
        return None
    _refuse_other_settings(ledger, settings)
    write_group_markers(root)
    return None if ledger.setup.damage() else ledger


def write_group_markers(root: Folder) -> None:
    if changed := {name: data for name, data in records.group_markers().items() if root.read(name) != data}:
        root.write(changed)


def commit_setup(root: Folder, manifest: Manifest, files: Files) -> Ledger:
    """Start a cache, or restore its damaged setup. If another run started it first, that run's setup counts."""
    description = _describe(f"{SETUP}/", files)
    sealed = seal(manifest.to_record() | description)
    owners = _owners_of_records(root)
    if owners and checksum(sealed) not in owners:
        if rival := resume(root, manifest.settings):
            return rival
        raise UserError(
            f"{root.path(METADATA)} or the basis in {root.path(SETUP)} is damaged, and computing them again gave other "
            "bytes than the shards were made with. Use the settings, machine and engine that made the cache, or a new "
            "--out."
        )
    write_group_markers(root)
    _write_attempt(root, description["folder"], files)
    if not root.create(METADATA, sealed):
        if not owners and (rival := resume(root, manifest.settings)):
            return rival
        root.write({METADATA: sealed})
    return Ledger(root)


def commit_shard(ledger: Ledger, shard: int, files: Files) -> None:
    description = _describe(f"{SHARDS}/{shard:06d}-", files)
    try:
        _write_attempt(ledger.root, description["folder"], files)
        ledger.root.create(record_name(shard), seal({"cache": ledger.identity, "shard": shard} | description))
    except FileNotFoundError:
        if not ledger.is_recorded(shard):  # if it is, another run finished the cache and removed this attempt
            raise


def withdraw_damaged(ledger: Ledger) -> list[int]:
    """Remove the records of damaged shards, and return every shard that is left to compute."""
    recorded = sorted(set(range(ledger.manifest.shards)).difference(ledger.unrecorded()))
    for shard, damage in zip(recorded, damage_by_shard(ledger, recorded), strict=True):
        if damage:
            log.warning("Repairing shard %d: %s", shard, damage[0].finding)
            ledger.root.remove(record_name(shard))
    return ledger.unrecorded()


def remove_stale(ledger: Ledger) -> None:
    """Once every shard has its record, remove the drafts, and the attempts that lost or were cut short."""
    root = ledger.root
    attempts = [ledger.setup, *prefetch(ledger.shard, range(ledger.manifest.shards), root.at_once)]
    for stray in {*root.subfolders(SETUP), *root.subfolders(SHARDS)} - {attempt.folder for attempt in attempts}:
        root.remove(stray)
    root.remove_torn()


def _refuse_other_settings(ledger: Ledger, settings: Settings) -> None:
    stored, asked = asdict(ledger.manifest.settings), asdict(settings)
    if stored["revision"] == asked["revision"]:
        del asked["teacher"]  # the same weights under another name or in another folder
    for side in ("source_lang", "target_lang"):
        if ledger.manifest.format_version == 1 and stored[side] == macrolanguage(asked[side]).to_tag():
            del asked[side]  # format 1 stored Twi as Akan
    refuse_changes(ledger.root, stored, asked, "Use the earlier settings to continue it, or a new --out.")


def _owners_of_records(root: Folder) -> set[str]:
    owners = set()
    for name in root.sizes(RECORDS):
        with suppress(DamagedFileError, KeyError):
            owners.add(records.unseal(root, name)["cache"])
    return owners


def _describe(prefix: str, files: Files) -> dict[str, Any]:
    checksums = {name: checksum(data) for name, data in files.items()}
    folder = prefix + checksum(json.dumps(checksums, sort_keys=True).encode())
    return {"folder": folder, "checksums": checksums, "size": sum(map(len, files.values()))}


def _write_attempt(root: Folder, folder: str, files: Files) -> None:
    root.write({f"{folder}/{name}": data for name, data in files.items()})
