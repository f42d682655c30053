"""What is checked before a request's body is read: who sent it, and how large it is."""

import ipaddress
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from teacher_server.service.schemas import MAX_BODY_BYTES, MAX_CORPUS_BYTES

OPEN_PATHS = {"/healthz", "/readyz", "/openapi.json", "/docs"}


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _names_loopback(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        limit = MAX_CORPUS_BYTES if scope["path"] == "/v1/corpora" else MAX_BODY_BYTES
        too_large = HTTPException(413, f"The body is over the limit of {limit:,} bytes.")
        refusal = None if scope["path"] in OPEN_PATHS else self._refuse_sender(headers)
        if refusal := refusal or (too_large if int(headers.get("content-length", 0)) > limit else None):
            await JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)(scope, receive, send)
            return
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise too_large
            return message

        await self._app(scope, counted, send)

    def _refuse_sender(self, headers: Headers) -> HTTPException | None:
        if self._token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() == "bearer" and secrets.compare_digest(given.encode("latin-1"), self._token.encode()):
                return None
            return HTTPException(401, "This service needs its bearer token.", {"WWW-Authenticate": "Bearer"})
        # With no token, only loopback protects the service, and any web page can make a browser call loopback.
        if _names_loopback(f"//{headers.get('host', '')}") and _names_loopback(headers.get("origin", "//localhost")):
            return None
        return HTTPException(403, "This service has no token, so it answers only requests made to and from loopback.")
