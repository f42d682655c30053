"""From a path or a URL to the folder that it names."""

import os
from pathlib import Path

from cache_tools.storage.folder import Folder, LocalFolder

Location = str | os.PathLike[str] | Folder


def open_folder(location: Location, copy_bytes: int = 0) -> Folder:
    """`copy_bytes` is for readers: so much of what they read from a URL is kept in a temporary file."""
    if isinstance(location, Folder):
        return location
    if isinstance(location, str) and "://" in location:
        from cache_tools.storage.remote import RemoteFolder  # fsspec is slow to import

        return RemoteFolder(location, copy_bytes)
    return LocalFolder(Path(location))
