"""The bearer token, for the service and its clients."""

import os
import secrets
from pathlib import Path

from cache_tools.errors import UserError
from cache_tools.storage import durable
from teacher_server.service.guard import is_loopback

TOKEN_VARIABLE = "STILLHOUSE_TOKEN"


def read_token(file: Path | None) -> str | None:
    token = (file.read_text(encoding="utf-8-sig") if file else os.environ.get(TOKEN_VARIABLE, "")).strip()
    if (file and not token) or not (token.isascii() and token.isprintable()):
        raise UserError(f"The token in {file or TOKEN_VARIABLE} is empty or is not one line of ASCII.")
    return token or None


def service_token(host: str, file: Path | None) -> str | None:
    """A token file that does not exist yet is created, for its owner's eyes only."""
    if file and not file.exists():
        with durable.replacing(file) as scratch:
            scratch.touch(mode=0o600)
            scratch.write_text(secrets.token_urlsafe(32) + "\n")
    token = read_token(file)
    if not token and not is_loopback(host):
        raise UserError(
            f"{host} is not a loopback address, so it needs a token. Set {TOKEN_VARIABLE} or give --token-file."
        )
    return token
