"""Records: the small sealed files that commit a cache's data, and the checked reads that they allow.

Data counts only once a record names it. Each record is the `zarr.json` of a group, so the whole cache is plain Zarr.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from cache_tools.cache.manifest import FORMAT_VERSION, Manifest
from cache_tools.errors import DamagedFileError, UserError

METADATA = "zarr.json"
SETUP, SHARDS, RECORDS = "setup", "shards", "records"


def checksum(data: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def seal(content: Mapping[str, Any]) -> bytes:
    """A Zarr group's metadata that holds `content` and its checksum, in one canonical spelling."""
    attributes = {"stillhouse": content, "checksum": checksum(json.dumps(content, sort_keys=True).encode())}
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}, sort_keys=True).encode()


def unseal(path: Path) -> dict[str, Any]:
    return parse_record(_read(path), path)


def parse_record(data: bytes, path: Path) -> dict[str, Any]:
    try:
        content = dict(json.loads(data)["attributes"]["stillhouse"])
    except (ValueError, KeyError, TypeError):
        raise DamagedFileError(path, "is not a readable record") from None
    if seal(content) != data:
        raise DamagedFileError(path, "does not match its own checksum")
    return content


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise DamagedFileError(path, "is missing") from None


@dataclass(frozen=True)
class Attempt:
    """A Zarr group of arrays, as a record names it."""

    root: Path
    folder: str
    checksums: dict[str, str]
    size: int

    @classmethod
    def named_by(cls, record: Mapping[str, Any], root: Path, path: Path) -> "Attempt":
        attempt = cls(root, record["folder"], record["checksums"], record["size"])
        # Caches are passed around, and a record from elsewhere must not reach outside its own.
        if any(name.startswith("/") or ".." in name for name in [attempt.folder, *attempt.checksums]):
            raise DamagedFileError(path, "names a file outside the cache")
        return attempt

    def read(self, name: str) -> bytes:
        path = self.root / self.folder / name
        data = _read(path)
        if checksum(data) != self.checksums[name]:
            raise DamagedFileError(path, "does not match its checksum")
        return data

    def damage(self) -> list[DamagedFileError]:
        found = []
        for name in self.checksums:
            try:
                self.read(name)
            except DamagedFileError as error:
                found.append(error)
        return found


class Ledger:
    """A cache's manifest and the records of its shards."""

    def __init__(self, root: Path) -> None:
        if not is_cache(root):
            found = "is not a logit cache" if root.exists() else "does not exist"
            raise UserError(f"{root} {found}. Expected a folder that precompute-logits wrote.")
        content = unseal(root / METADATA)
        if content["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{root} has cache format {content['format_version']}, and this Stillhouse reads formats up to "
                f"{FORMAT_VERSION}. Upgrade Stillhouse."
            )
        if "manifest" not in content:
            raise DamagedFileError(root / METADATA, "is not the manifest")
        self.root = root
        self.identity = checksum(seal(content))
        self.manifest = Manifest.from_json(content["manifest"])
        self.setup = Attempt.named_by(content, root, root / METADATA)

    def record_path(self, shard: int) -> Path:
        return self.root / RECORDS / f"{shard:06d}" / METADATA

    def shard(self, shard: int) -> Attempt:
        path = self.record_path(shard)
        record = unseal(path)
        if (record.get("cache"), record.get("shard")) != (self.identity, shard):
            raise DamagedFileError(path, "belongs to another shard or another cache")
        return Attempt.named_by(record, self.root, path)

    def unrecorded(self) -> list[int]:
        return [shard for shard in range(self.manifest.shards) if not self.record_path(shard).exists()]


def signposts() -> dict[str, bytes]:
    """The metadata of the three fixed groups. They are written first, and mark a folder as a cache."""
    return {f"{group}/{METADATA}": seal({"format_version": 1, "group": group}) for group in (SETUP, SHARDS, RECORDS)}


def is_cache(root: Path) -> bool:
    """Whether Stillhouse wrote this folder, however unfinished or damaged it is now."""
    marked = (root / name for name in [METADATA, *signposts()])
    return any(path.is_file() and b'"stillhouse"' in path.read_bytes() for path in marked)
