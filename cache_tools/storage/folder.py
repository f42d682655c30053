"""Where a cache's files are: a folder on this machine, or a URL. Names are relative, with forward slashes."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cache_tools.storage import durable


class Folder(ABC):
    is_remote = False
    at_once = 1  # how many reads are worth having under way

    def __init__(self, location: str) -> None:
        self._location = location

    def __str__(self) -> str:
        return self._location

    def path(self, name: str) -> str:
        return f"{self}/{name}"

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    @abstractmethod
    def write(self, files: Mapping[str, bytes]) -> None:
        """Each file appears whole or not at all, and is safely stored when this returns."""

    @abstractmethod
    def create(self, name: str, data: bytes) -> bool:
        """Write a file unless it exists."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """A file, or a folder with all that it holds, if it is there."""

    @abstractmethod
    def remove_torn(self) -> None:
        """Whatever writes that were cut short have left."""

    @abstractmethod
    def subfolders(self, name: str) -> list[str]: ...

    @abstractmethod
    def sizes(self, name: str = "") -> dict[str, int]:
        """Every file under a subfolder, or in the whole folder."""

    @abstractmethod
    def holds_files(self) -> bool: ...


class LocalFolder(Folder):
    def __init__(self, root: Path) -> None:
        super().__init__(str(root))
        self._root = root

    def read(self, name: str) -> bytes | None:
        try:
            return (self._root / name).read_bytes()
        except FileNotFoundError, NotADirectoryError:
            return None

    def write(self, files: Mapping[str, bytes]) -> None:
        for name, data in files.items():
            durable.write_file(self._root / name, data)
        for folder in {parent for name in files for parent in Path(name).parents}:
            durable.flush(self._root / folder)

    def create(self, name: str, data: bytes) -> bool:
        return durable.create_file(self._root / name, data)

    def remove(self, name: str) -> None:
        if (path := self._root / name).is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)

    def remove_torn(self) -> None:
        durable.remove_torn(self._root)

    def subfolders(self, name: str) -> list[str]:
        return [f"{name}/{path.name}" for path in (self._root / name).iterdir() if path.is_dir()]

    def sizes(self, name: str = "") -> dict[str, int]:
        sizes = {}
        for folder, _, files in os.walk(self._root / name):
            within = os.path.relpath(folder, self._root)
            for file in files:
                with suppress(FileNotFoundError):  # a running precompute renames its files
                    sizes[f"{within}/{file}".removeprefix("./")] = os.path.getsize(f"{folder}/{file}")
        return sizes

    def holds_files(self) -> bool:
        return durable.holds_files(self._root)
