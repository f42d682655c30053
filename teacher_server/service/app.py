"""The FastAPI application: routes, probes, and one shape for every refusal."""

import threading
from typing import Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

from cache_tools.errors import UserError
from cache_tools.reporting import printable
from teacher_server.model.cancellation import AbandonedError
from teacher_server.model.teacher import Teacher
from teacher_server.service import routes
from teacher_server.service.guard import Guard
from teacher_server.service.jobs import BusyError, InUseError, JobQueue
from teacher_server.service.metrics import RequestTimer, new_registry
from teacher_server.service.schemas import Health, Problem
from teacher_server.service.store import NotFoundError, Store

# Nobody receives a 499. It counts the clients that left, in the metrics.
_STATUSES = {NotFoundError: 404, InUseError: 409, BusyError: 429, AbandonedError: 499, ClientDisconnect: 499}
_REFUSALS = {
    400: "The body cannot be read.",
    401: "The bearer token is missing or wrong.",
    403: "The request is not to and from loopback, and the service has no token.",
    404: "There is no such job, corpus, cache or file.",
    409: "An unfinished job needs it.",
    413: "The body is over its limit.",
    422: "The request is invalid, or over a limit.",
    429: "The queue is full.",
}


def create_app(teacher: Teacher, store: Store, queue: JobQueue, ready: threading.Event, token: str | None) -> FastAPI:
    app = FastAPI(title="Stillhouse teacher", version="1", redoc_url=None)
    registry = new_registry(teacher, queue)
    app.add_middleware(Guard, token=token)
    app.add_middleware(RequestTimer, registry=registry)
    for kind in (UserError, RequestValidationError, ClientDisconnect, AbandonedError):
        app.add_exception_handler(kind, _refuse)

    # The guard enforces the token. This only puts it in the OpenAPI document.
    guarded: dict[str, Any] = {
        "dependencies": [Depends(HTTPBearer(auto_error=False))] if token else [],
        "responses": {status: {"model": Problem, "description": text} for status, text in _REFUSALS.items()},
    }
    routers = routes.teacher_routes(teacher, queue), routes.job_routes(store, queue), routes.cache_routes(store, queue)
    for router in routers:
        app.include_router(router, prefix="/v1", **guarded)

    @app.get("/healthz", tags=["probes"])
    async def liveness() -> Health:
        return Health(model_loaded=teacher.loaded)

    @app.get("/readyz", tags=["probes"], responses={503: {"model": Problem, "description": "The model is loading."}})
    async def readiness() -> Health:
        """Ready once the model has loaded. It stays ready while unloaded, since the next request brings it back."""
        if not ready.is_set():
            raise HTTPException(503, "The model is loading.")
        return Health(model_loaded=teacher.loaded)

    @app.get("/metrics", tags=["probes"], response_class=PlainTextResponse, **guarded)
    async def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return app


async def _refuse(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        # The input is left out: it can be huge, or not even text.
        detail = "; ".join(
            f"{'.'.join(map(str, problem['loc']))[:100]}: {problem['msg']}" for problem in error.errors()[:5]
        )
    else:
        detail = str(error)
    return JSONResponse({"detail": printable(detail)}, _STATUSES.get(type(error), 422))
