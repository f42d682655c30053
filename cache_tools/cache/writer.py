"""The commit protocol: plan first, then fill, and commit each shard by creating its record.

An attempt's folder is named after its content. So two writers either use different folders or write the same bytes,
and the first record decides which attempt counts. No lock is needed, and equal work gives an equal tree of files.
"""

import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from cache_tools import durable
from cache_tools.arrays import Array, boundaries
from cache_tools.cache import records
from cache_tools.cache.codec import encode_group
from cache_tools.cache.manifest import FORMAT_VERSION, Manifest, Settings
from cache_tools.cache.plan import Plan
from cache_tools.cache.records import METADATA, RECORDS, SETUP, SHARDS, Ledger, checksum, seal
from cache_tools.cache.tail import Positions, concatenate
from cache_tools.cache.verify import shard_damage
from cache_tools.console import log
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import DamagedFileError, UserError, refuse_changes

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
    by_position = concatenate([positions.map(padded) for _, _, positions in blocks])
    return encode_group(by_pair, vars(by_position), block_rows)


def refuse_foreign_folder(root: Path) -> None:
    if not records.is_cache(root) and durable.holds_files(root):
        raise UserError(f"{root} exists and is not a logit cache, so it was left alone. Choose another --out.")


def resume(root: Path, settings: Settings) -> Ledger | None:
    """The cache at `root`, or None if its manifest and setup have yet to be written, or written again."""
    refuse_foreign_folder(root)
    if not (root / METADATA).exists():
        return None
    try:
        ledger = Ledger(root)
    except DamagedFileError:
        return None
    _refuse_other_settings(ledger, settings)
    _write_signposts(root)
    return None if ledger.setup.damage() else ledger


def commit_setup(root: Path, manifest: Manifest, files: Files) -> Ledger:
    """Start a cache, or restore its damaged setup. If another run started it first, that run's setup counts."""
    description = _describe(f"{SETUP}/", files)
    sealed = seal({"format_version": FORMAT_VERSION, "manifest": asdict(manifest)} | description)
    owners = _owners_of_records(root)
    if owners and checksum(sealed) not in owners:
        if rival := resume(root, manifest.settings):
            return rival
        raise UserError(
            f"{root / METADATA} or the basis in {root / SETUP} is damaged, and computing them again gave other bytes "
            "than the shards were made with. Use the settings, machine and engine that made the cache, or a new --out."
        )
    _write_signposts(root)
    _write_attempt(root, description["folder"], files)
    if not _create(root / METADATA, sealed):
        if not owners and (rival := resume(root, manifest.settings)):
            return rival
        durable.write_file(root / METADATA, sealed)
    return Ledger(root)


def commit_shard(ledger: Ledger, shard: int, files: Files) -> None:
    description = _describe(f"{SHARDS}/{shard:06d}-", files)
    try:
        _write_attempt(ledger.root, description["folder"], files)
    except FileNotFoundError:
        if ledger.record_path(shard).exists():
            return  # another run finished the cache and swept this attempt away
        raise
    _create(ledger.record_path(shard), seal({"cache": ledger.identity, "shard": shard} | description))


def withdraw_damaged(ledger: Ledger) -> list[int]:
    """Remove the records of damaged shards, and return every shard that is left to compute."""
    for shard in range(ledger.manifest.shards):
        if ledger.record_path(shard).exists() and (damage := shard_damage(ledger, shard)):
            log.warning("Repairing shard %d: %s", shard, damage[0].finding)
            ledger.record_path(shard).unlink(missing_ok=True)
    return ledger.unrecorded()


def sweep(ledger: Ledger) -> None:
    """Once every shard has its record, remove the attempts that lost or were cut short."""
    attempts = [ledger.setup, *map(ledger.shard, range(ledger.manifest.shards))]
    kept = {ledger.root / attempt.folder for attempt in attempts}
    for group in (SETUP, SHARDS):
        for folder in (ledger.root / group).iterdir():
            if folder.is_dir() and folder not in kept:
                shutil.rmtree(folder, ignore_errors=True)
    for torn in ledger.root.rglob(f".*{durable.PARTIAL_SUFFIX}"):
        torn.unlink(missing_ok=True)


def _refuse_other_settings(ledger: Ledger, settings: Settings) -> None:
    stored, asked = asdict(ledger.manifest.settings), asdict(settings)
    if stored["revision"] == asked["revision"]:
        del asked["teacher"]  # the same weights under another name or in another folder
    refuse_changes(ledger.root, stored, asked, "Use the earlier settings to continue it, or a new --out.")


def _owners_of_records(root: Path) -> set[str]:
    owners = set()
    for path in (root / RECORDS).glob(f"*/{METADATA}"):
        with suppress(DamagedFileError, KeyError):
            owners.add(records.unseal(path)["cache"])
    return owners


def _describe(prefix: str, files: Files) -> dict[str, Any]:
    checksums = {name: checksum(data) for name, data in files.items()}
    folder = prefix + checksum(json.dumps(checksums, sort_keys=True).encode())
    return {"folder": folder, "checksums": checksums, "size": sum(map(len, files.values()))}


def _write_signposts(root: Path) -> None:
    for name, data in records.signposts().items():
        if not (root / name).is_file() or (root / name).read_bytes() != data:
            durable.write_file(root / name, data)


def _write_attempt(root: Path, folder: str, files: Files) -> None:
    for name, data in files.items():
        durable.write_file(root / folder / name, data)
    for written in {(root / folder / name).parent for name in files} | {(root / folder).parent}:
        durable.flush(written)


def _create(path: Path, data: bytes) -> bool:
    """Create a record unless one exists. A torn one fails its checksum, and is then repaired like any damage."""
    path.parent.mkdir(exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(data)
    except FileExistsError:
        return False
    durable.flush(path)
    durable.flush(path.parent)
    return True
