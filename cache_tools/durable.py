"""Writes that survive a kill, a full disk or a power cut: a file appears whole or not at all."""

import fcntl
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from cache_tools.errors import UserError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write, which takes the place of `path` once it is on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        flush(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def scratch_folder(near: Path) -> Iterator[Path]:
    """An empty, hidden folder beside `near`. If a kill leaves it behind, its next use removes it."""
    folder = near.with_name(f".{near.name}{PARTIAL_SUFFIX}")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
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
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def lock(file: IO[Any], message: str) -> None:
    """Hold an open file for this process alone, until it is closed or the process dies."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UserError(message) from None


def holds_files(folder: Path) -> bool:
    """Whether there is anything to lose in `folder`. Empty folders and torn writes do not count."""
    return folder.is_file() or any(path.is_file() and path.suffix != PARTIAL_SUFFIX for path in folder.rglob("*"))
