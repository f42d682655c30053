"""Errors that a user can act on. Commands print them as one message, with no traceback."""

import errno
from collections.abc import Mapping


class UserError(Exception):
    """Names the thing, what was found, what was expected and the remedy."""


class DamagedFileError(UserError):
    REMEDY = "Run the same precompute-logits command again to repair the cache."

    def __init__(self, path: str, cause: str) -> None:
        self.finding = f"{path} {cause}"
        super().__init__(f"{self.finding}. {self.REMEDY}")


def describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        place = error.filename or "The output"
        return f"{place} cannot be written: {error.strerror}. Make room there, and run the same command again."
    return str(error)


def refuse_changes(
    folder: object,
    stored: Mapping[str, object],
    asked: Mapping[str, object],
    remedy: str,
    kind: type[UserError] = UserError,
) -> None:
    """Refuse to continue work in `folder` under settings other than those it was started with."""
    changes = [f"{key} was {stored.get(key)!r}, now {now!r}" for key, now in asked.items() if stored.get(key) != now]
    if changes:
        raise kind(f"{folder} was made with other settings: {'; '.join(changes)}. {remedy}")
