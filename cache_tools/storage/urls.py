"""Keeping a URL's password or signed query out of logs and run folders.

Not by `urlsplit`: Amazon's secrets hold slashes, and fsspec chains URLs.
"""

import re

_PRIVATE_PARTS = re.compile(r"(?<=://)([^/]*|[^/@]*:(?!\d+/)[^@]*)@|[?#].*")
_SECRET = re.compile(r"://.*(:.*@|\?)|https?://[^/]*@")


def without_secrets(location: str) -> str:
    """A name to show. It also drops a user's name and a fragment, which only may be secret."""
    return _PRIVATE_PARTS.sub("", location) if "://" in location else location


def has_secret(url: str) -> bool:
    """For a URL that has to be stored whole. A user's name alone is a token only over HTTP."""
    return bool(_SECRET.search(url))
