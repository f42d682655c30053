"""Work that an unfinished cache keeps, so that a kill does not cost it: the hidden states of the basis's sample."""

from contextlib import suppress

import numpy as np

from cache_tools.arrays import Array
from cache_tools.cache.manifest import Settings
from cache_tools.cache.records import SETUP, checksum
from cache_tools.storage.folder import Folder


class Drafts:
    """One file for each block, named after what it holds. They are removed once the cache is complete."""

    def __init__(self, root: Folder, settings: Settings, width: int) -> None:
        self._root, self._width = root, width
        self._folder = f"{SETUP}/drafts-{settings.digest}"

    def write(self, pairs: list[int], states: Array) -> None:
        data = states.astype("<f4").tobytes()
        with suppress(FileNotFoundError):  # another run has finished the cache
            self._root.write({self._name(pairs): checksum(data).encode() + data})

    def read(self, pairs: list[int]) -> Array | None:
        stored = self._root.read(self._name(pairs)) if pairs else None
        if not stored or stored[:16] != checksum(stored[16:]).encode():
            return None
        return np.frombuffer(stored, "<f4", offset=16).reshape(-1, self._width)

    def _name(self, pairs: list[int]) -> str:
        return f"{self._folder}/{checksum(str(pairs).encode())}"
