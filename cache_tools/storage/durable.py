"""Writes that survive a kill, a full disk or a power cut: a file appears whole or not at all."""

import errno
import fcntl
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from cache_tools.errors import UserError

_PARTIAL_SUFFIX = ".partial"
_TORN_FILE = re.compile(rf"\.[0-9a-f]{{32}}{re.escape(_PARTIAL_SUFFIX)}")


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """Adds `path` to an error that lacks one. A write to a full disk does not say which file it was for."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


@contextmanager
def _scratch_file(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL_SUFFIX}")
    try:
        with naming(path):
            yield scratch
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write, which takes the place of `path` once it is on disk."""
    with _scratch_file(path) as scratch:
        yield scratch
        flush(scratch)
        scratch.replace(path)


def create_file(path: Path, data: bytes) -> bool:
    """Writes a file unless it exists, and returns whether it did. No reader ever sees it half written."""
    with _scratch_file(path) as scratch:
        scratch.write_bytes(data)
        flush(scratch)
        try:
            os.link(scratch, path)  # unlike a rename, this fails if the name is taken
        except OSError as error:
            if path.exists():
                return False
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                raise
            scratch.rename(path)  # exFAT and some network file systems have no hard links
    flush(path.parent)
    return True


@contextmanager
def scratch_folder(near: Path) -> Iterator[Path]:
    """An empty, hidden folder beside `near`. If a kill leaves it behind, its next use removes it."""
    folder = near.with_name(f".{near.name}{_PARTIAL_SUFFIX}")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        with naming(near):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder to fill. `path` is at any moment the old folder, absent, or the whole new one."""
    with scratch_folder(path) as scratch:
        new = scratch / "new"
        new.mkdir()
        yield new
        for written in new.rglob("*"):
            flush(written)
        if path.exists():
            path.rename(scratch / "old")
        new.rename(path)


def write_json(path: Path, content: object) -> None:
    write_file(path, json.dumps(content, indent=2, ensure_ascii=False).encode() + b"\n")


def write_file(path: Path, data: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def flush(path: Path) -> None:
    """Put a file's bytes, or a folder's entries, on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with naming(path):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def lock(file: IO[Any], message: str) -> None:
    """Hold an open file for this process alone, until it is closed or the process dies."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UserError(message) from None


def is_torn(path: Path) -> bool:
    """Whether a file is what one of these writes left when it was cut short."""
    return bool(_TORN_FILE.fullmatch(path.name))


def remove_torn(folder: Path) -> None:
    for parent, _, names in os.walk(folder):
        for path in filter(is_torn, (Path(parent, name) for name in names)):
            path.unlink(missing_ok=True)


def files_in(folder: Path) -> Iterator[Path]:
    """Yields all that there is to lose under `folder`: every file and link but for torn writes."""
    return (path for path in folder.rglob("*") if (path.is_symlink() or not path.is_dir()) and not is_torn(path))


def holds_files(folder: Path) -> bool:
    return any(files_in(folder)) if folder.is_dir() else os.path.lexists(folder)
