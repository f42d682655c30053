"""A list of byte strings that lives in a nameless temporary file, not in memory."""

import os
import tempfile
import weakref
from pathlib import Path

from cache_tools.storage.durable import naming


class Spool:
    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder or tempfile.gettempdir()
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (it lives as long as the spool)
        weakref.finalize(self, self._file.raw.close)  # closing the buffer would try a failed write again
        self._offsets = [0]

    def append(self, data: bytes) -> None:
        with naming(self._folder):
            self._offsets.append(self._offsets[-1] + self._file.write(data))
            self._file.flush()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> bytes:
        start, stop = self._offsets[index : index + 2]
        return os.pread(self._file.fileno(), stop - start, start)
