"""Giving up on work that nobody is waiting for any more."""

from contextvars import ContextVar
from threading import Event

# The service sets this for each request. It follows the request's work from thread to thread.
client_has_left: ContextVar[Event | None] = ContextVar("client_has_left", default=None)


class AbandonedError(Exception):
    """The client that asked for this work has gone."""


def stop_if_abandoned() -> None:
    if (has_left := client_has_left.get()) and has_left.is_set():
        raise AbandonedError
