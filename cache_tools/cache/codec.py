"""Arrays to the files of a Zarr group, and checked files back to arrays.

Zarr reads a missing chunk as zeros, so reads bypass it: each chunk is checked against its record, then decoded.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numcodecs import VLenUTF8, blosc

from cache_tools.arrays import Array
from cache_tools.cache.records import METADATA, Attempt

# By checksum. Most shards have the same shapes, so this halves the files that reading a block takes.
_metadata: dict[str, Any] = {}


def encode_group(whole: Mapping[str, Array], blocked: Mapping[str, Array], block_rows: int) -> dict[str, bytes]:
    """Each of `whole` becomes one chunk, and each of `blocked` one chunk for every `block_rows` rows."""
    import zarr  # slow to import, and readers never need it
    from zarr.codecs import BloscCodec
    from zarr.core.buffer import Buffer
    from zarr.storage import MemoryStore

    files: dict[str, Buffer] = {}
    group = zarr.create_group(MemoryStore(files))
    for name, array in {**whole, **blocked}.items():
        rows = block_rows if name in blocked else len(array)
        group.create_array(
            name,
            data=array,
            chunks=tuple(max(1, size) for size in (rows, *array.shape[1:])),
            compressors=BloscCodec(cname="zstd", clevel=2, shuffle="shuffle", blocksize=1 << 19),
            chunk_key_encoding={"name": "default", "separator": "."},
            config={"write_empty_chunks": True},
        )
    return {name: files[name].to_bytes() for name in sorted(files)}


def read_chunk(attempt: Attempt, name: str, index: int = 0) -> Array:
    digest = attempt.checksums[f"{name}/{METADATA}"]
    if (metadata := _metadata.get(digest)) is None:
        metadata = _metadata[digest] = json.loads(attempt.read(f"{name}/{METADATA}"))
    shape = metadata["chunk_grid"]["configuration"]["chunk_shape"]
    if 0 in metadata["shape"]:
        return np.zeros((shape[0], *metadata["shape"][1:]), metadata["data_type"])
    data = blosc.decompress(attempt.read(f"{name}/c.{index}" + ".0" * (len(shape) - 1)))
    if metadata["data_type"] == "string":
        return np.asarray(VLenUTF8().decode(data))
    return np.frombuffer(data, metadata["data_type"]).reshape(shape)
