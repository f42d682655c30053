"""Prometheus metrics."""

import time
from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from teacher_server.model.teacher import Teacher
from teacher_server.service.jobs import JobQueue
from teacher_server.service.schemas import JobState


class _State(Collector):
    def __init__(self, teacher: Teacher, queue: JobQueue) -> None:
        self._teacher, self._queue = teacher, queue

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("stillhouse_model_loaded", "Whether the weights are loaded.", self._teacher.loaded)
        yield CounterMetricFamily("stillhouse_positions", "Target positions computed.", self._queue.positions_computed)
        jobs = GaugeMetricFamily("stillhouse_jobs", "Jobs by state.", labels=["state"])
        for state in get_args(JobState):
            jobs.add_metric([state], sum(job.state == state for job in self._queue.all()))
        yield jobs


def new_registry(teacher: Teacher, queue: JobQueue) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_State(teacher, queue))
    ProcessCollector(registry=registry)
    return registry


class RequestTimer:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        labels = ["endpoint", "status"]
        self._seconds = Histogram("stillhouse_request_seconds", "Time to a response.", labels, registry=registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.monotonic()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                endpoint = getattr(scope.get("endpoint"), "__name__", "none")  # never the path: labels must stay few
                self._seconds.labels(endpoint, message["status"]).observe(time.monotonic() - start)
            await send(message)

        await self._app(scope, receive, timed)
