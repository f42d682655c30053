"""Records: the small sealed files that commit a cache's data, and the checked reads that they allow.

Data counts only once a record names it. Each record is the `zarr.json` of a group, so the whole cache is plain Zarr.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import xxhash

from cache_tools.cache.manifest import FORMAT_VERSION, Manifest
from cache_tools.errors import DamagedFileError, UserError
from cache_tools.storage.folder import Folder
from cache_tools.storage.locations import Location, open_folder

METADATA = "zarr.json"
SETUP, SHARDS, RECORDS = "setup", "shards", "records"


def checksum(data: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def seal(content: Mapping[str, Any]) -> bytes:
    """A Zarr group's metadata that holds `content` and its checksum, in one canonical spelling."""
    attributes = {"stillhouse": content, "checksum": checksum(json.dumps(content, sort_keys=True).encode())}
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}, sort_keys=True).encode()


def unseal(root: Folder, name: str) -> dict[str, Any]:
    return parse_record(_read(root, name), root.path(name))


def parse_record(data: bytes, path: str) -> dict[str, Any]:
    try:
        content = dict(json.loads(data)["attributes"]["stillhouse"])
    except ValueError, KeyError, TypeError:
        raise DamagedFileError(path, "is not a readable record") from None
    if seal(content) != data:
        raise DamagedFileError(path, "does not match its own checksum")
    return content


def _read(root: Folder, name: str) -> bytes:
    if (data := root.read(name)) is None:
        raise DamagedFileError(root.path(name), "is missing")
    return data


def record_name(shard: int) -> str:
    return f"{RECORDS}/{shard:06d}/{METADATA}"


@dataclass(frozen=True)
class Attempt:
    """A Zarr group of arrays, as a record names it."""

    root: Folder
    folder: str
    checksums: dict[str, str]
    size: int

    @classmethod
    def named_by(cls, record: Mapping[str, Any], root: Folder, name: str) -> Attempt:
        attempt = cls(root, record["folder"], record["checksums"], record["size"])
        # Caches are passed around, and a record from elsewhere must not reach outside its own.
        if any(file.startswith("/") or ".." in file for file in [attempt.folder, *attempt.checksums]):
            raise DamagedFileError(root.path(name), "names a file outside the cache")
        return attempt

    def read(self, name: str) -> bytes:
        data = _read(self.root, f"{self.folder}/{name}")
        if checksum(data) != self.checksums[name]:
            raise DamagedFileError(self.root.path(f"{self.folder}/{name}"), "does not match its checksum")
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

    def __init__(self, location: Location) -> None:
        self.root = root = open_folder(location)
        if not is_cache(root):
            found = "is not a logit cache" if root.holds_files() else "does not exist, or is empty"
            raise UserError(f"{root} {found}. Expected a folder that precompute-logits wrote.")
        content = unseal(root, METADATA)
        if content["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{root} has cache format {content['format_version']}, and this Stillhouse reads formats up to "
                f"{FORMAT_VERSION}. Upgrade Stillhouse."
            )
        if "manifest" not in content:
            raise DamagedFileError(root.path(METADATA), "is not the manifest")
        self.identity = checksum(seal(content))
        self.manifest = Manifest.from_record(content)
        self.setup = Attempt.named_by(content, root, METADATA)

    def shard(self, shard: int) -> Attempt:
        record = unseal(self.root, name := record_name(shard))
        if (record.get("cache"), record.get("shard")) != (self.identity, shard):
            raise DamagedFileError(self.root.path(name), "belongs to another shard or another cache")
        return Attempt.named_by(record, self.root, name)

    def is_recorded(self, shard: int) -> bool:
        return self.root.read(record_name(shard)) is not None

    def unrecorded(self) -> list[int]:
        present = self.root.sizes(RECORDS)
        return [shard for shard in range(self.manifest.shards) if record_name(shard) not in present]


def group_markers() -> dict[str, bytes]:
    """The metadata of the three fixed groups. They are written first, and mark a folder as a cache."""
    return {f"{group}/{METADATA}": seal({"format_version": 1, "group": group}) for group in (SETUP, SHARDS, RECORDS)}


def is_cache(root: Folder) -> bool:
    """Whether Stillhouse wrote this folder, however unfinished or damaged it is now."""
    return any(b'"stillhouse"' in (root.read(name) or b"") for name in [METADATA, *group_markers()])
