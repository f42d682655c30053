"""Corpus reading and the logit cache, shared by the teacher and the trainer."""

from os import PathLike
from typing import TYPE_CHECKING

from cache_tools.errors import UserError

if TYPE_CHECKING:
    from cache_tools.cache.reader import Cache

__all__ = ["UserError", "open_cache"]


def open_cache(path: str | PathLike[str]) -> Cache:
    """Open a cache, by folder or URL, as a sequence of pairs. Raises UserError if it is unfinished or damaged."""
    from cache_tools.cache.reader import Cache  # numpy is too slow to import for `--help`

    return Cache(path)
