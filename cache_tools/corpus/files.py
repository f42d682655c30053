"""A corpus file's bytes and lines, from a path or a URL, compressed or not."""

import codecs
import errno
import lzma
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import urlsplit

from cache_tools.errors import UserError
from cache_tools.storage.urls import without_secrets

MAX_RECORD_BYTES = 1 << 20
MAX_EMPTY_LINES = 2_000_000  # in a row. A spreadsheet can end in 1,048,576 of them
MAX_EXPANSION = 200  # of a packed part that has to be held in memory. Text expands 3 to 20 times
_SMALL_BYTES = 32 << 20
_COMPRESSIONS = {".gz", ".bz2", ".xz", ".zst"}


class CorpusFile:
    def __init__(self, location: str) -> None:
        self.location, self.name = location, without_secrets(location)
        path = PurePosixPath(self.name.lower())
        self.compression = path.suffix if path.suffix in _COMPRESSIONS else None
        self.plain_name = PurePosixPath(path.stem if self.compression else path.name)

    def require_present(self) -> None:
        """For a local file. It is not opened, since it may be a pipe."""
        if not Path(self.location).expanduser().exists():
            raise UserError(f"{self.name} cannot be read: No such file or directory.")

    def _open(self) -> IO[bytes]:
        import smart_open

        stream: IO[bytes] = smart_open.open(self.location, "rb", compression=self.compression or "disable")
        return stream

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self._open() as stream:
                yield stream
        except Exception as error:
            from urllib3.exceptions import HTTPError

            # Each decompressor has an error type of its own, and zstd's module moves between Python versions.
            damaged = EOFError | lzma.LZMAError | zlib.error | zipfile.BadZipFile
            unreadable = damaged | OSError | NotImplementedError | ImportError | HTTPError
            if not isinstance(error, unreadable) and type(error).__name__ != "ZstdError":
                raise
            if getattr(error, "errno", None) == errno.ENOSPC:  # from writing a copy, not from reading
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), tempfile.gettempdir()) from None
            cause = getattr(error, "strerror", None) or str(error)
            query = urlsplit(self.location).query if "://" in self.location else ""
            cause = cause.replace(self.location, self.name).replace(query or "\0", "")
            raise UserError(f"{self.name} cannot be read: {cause}.") from None

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        """Opens a file whose format is read from its end."""
        with self.open() as stream:
            if self.compression or "://" in self.location or not stream.seekable():
                with tempfile.TemporaryFile() as copy:
                    shutil.copyfileobj(stream, copy)
                    yield copy
            else:
                yield stream

    def lines(self) -> Iterator[str]:
        with self.open() as stream:
            lines = read_lines(stream, self.name)
            first, second = next(lines, None), next(lines, None)
            if first and second is None and first.count("\r") > 1:
                raise self.error(1, "its lines end with a bare CR. Save it with LF or CRLF line endings")
            yield from (line for line in (first, second) if line is not None)
            empty = 0  # held back, so that no parser works through a run that is then refused
            for number, line in enumerate(lines, 3):
                if line:
                    yield from repeat("", empty)
                    yield line
                    empty = 0
                elif (empty := empty + 1) > MAX_EMPTY_LINES:
                    raise self.error(number, f"over the limit of {MAX_EMPTY_LINES:,} empty lines in a row")
            yield from repeat("", empty)

    def refuse_expansion(self, part: str, packed_bytes: int, unpacked_bytes: int) -> None:
        if unpacked_bytes > max(_SMALL_BYTES, MAX_EXPANSION * packed_bytes):
            raise UserError(
                f"{self.name}: {part} unpacks from {packed_bytes:,} bytes to {unpacked_bytes:,}, which is over the "
                f"limit of {MAX_EXPANSION} times. Expected one sentence in each cell."
            )

    def error(self, line: int, cause: str) -> UserError:
        return UserError(f"{self.name}, line {line}: {cause}.")


def read_lines(stream: IO[bytes], name: str) -> Iterator[str]:
    """Only LF ends a line. A CR, U+0085 or U+2028 inside a sentence is part of it."""
    for number, data in enumerate(iter(lambda: stream.readline(MAX_RECORD_BYTES + 1), b""), 1):
        if len(data) > MAX_RECORD_BYTES:
            raise UserError(f"{name}, line {number}: longer than the limit of {MAX_RECORD_BYTES:,} bytes a line.")
        try:
            line = data.decode().removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            cause = f"byte 0x{data[error.start]:02x} is not UTF-8"
            raise UserError(f"{name}, line {number}: {cause}. Save the file as UTF-8 text.") from None
        if "\0" in line:
            raise UserError(f"{name}, line {number}: a NUL byte, as in UTF-16. Save the file as UTF-8 text.")
        yield line.rstrip("\r\n")


class MeteredStream:
    """Feeds a streaming parser, and stops it before one record can fill the memory."""

    def __init__(self, stream: IO[bytes], file: CorpusFile, by_line: bool = False) -> None:
        self._read, self._file = stream.readline if by_line else stream.read, file
        self._unclaimed = self._newlines = 0
        self.line = 1  # where the latest read began
        self._at_start = True

    def read(self, size: int = 1 << 16) -> bytes:
        if self._unclaimed > MAX_RECORD_BYTES:
            raise self._file.error(self._newlines + 1, f"a record is over the limit of {MAX_RECORD_BYTES:,} bytes")
        data = self._read(size)
        if data and self._at_start:
            data, self._at_start = data.removeprefix(codecs.BOM_UTF8), False
        self._unclaimed += len(data)
        self.line = self._newlines + 1
        self._newlines += data.count(b"\n")
        return data

    def record_ended(self) -> None:
        self._unclaimed = 0
