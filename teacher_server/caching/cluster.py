"""Teachers on a Ray cluster. Workers only compute: the command writes every file, so they need no access to --out."""

import logging
import os
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayError, RayTaskError

from cache_tools.errors import UserError
from cache_tools.reporting import log
from teacher_server.caching.workers import Steps, TeacherUser, WorkItem
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.options import EngineOptions, TeacherIdentity
from teacher_server.model.teacher import Teacher

_MOST_LOSSES = 4  # of one item, or of each worker while it loads; past that, the work itself is killing them
_WAITING_NOTICE_SECONDS = 60


@dataclass(frozen=True)
class WorkerSetup:
    teacher: TeacherIdentity
    options: EngineOptions
    new_user: Callable[[Teacher], TeacherUser]


class _Worker:
    def load(self, setup: WorkerSetup, cores: int | None) -> None:
        if cores:
            torch.set_num_threads(cores)
        checkpoint = Checkpoint(setup.teacher.name, setup.teacher.revision)
        if checkpoint.revision != setup.teacher.revision:
            raise UserError(f"{setup.teacher.name} holds other files on a worker. Copy the same folder to every node.")
        self._user = setup.new_user(Teacher(checkpoint, setup.options))
        self._user.load()

    def do(self, work: Callable[..., Steps[Any]], *arguments: Any) -> tuple[int, Any]:
        steps, positions = work(self._user, *arguments), 0
        try:
            while True:
                positions += next(steps)
        except StopIteration as end:
            return positions, end.value


@contextmanager
def open_cluster(address: str, setup: WorkerSetup, count: int | None) -> Iterator[Cluster]:
    """It connects only once there is work to do. Ray prints its notices to stdout, which is for results."""
    with redirect_stdout(sys.stderr):
        try:
            yield Cluster(address, setup, count)
        finally:
            ray.shutdown()


class Cluster:
    def __init__(self, address: str, setup: WorkerSetup, count: int | None) -> None:
        self._address, self._setup, self._count = address, setup, count
        self._idle: deque[Any] = deque()
        self._calls: dict[Any, tuple[Any, WorkItem | None]] = {}  # each one's worker and item; None until it is ready
        self._losses: Counter[int] = Counter()

    def start(self) -> None:
        if ray.is_initialized():
            return
        _connect(self._address)
        self._size, self._resources = _divide_cluster(self._setup.options, self._count)
        log.info("Loading %s on %d workers", self._setup.teacher.name, self._size)
        for _ in range(self._size):
            self._add_worker()
        while not self._idle:
            self._next_event(deque())

    def shared(self, value: Any) -> Any:
        return ray.put(value)

    def do(self, items: Iterable[WorkItem]) -> Iterator[int]:
        fresh, lost = iter(items), deque[WorkItem]()
        waiting = next(fresh, None)

        def hand_out() -> None:
            nonlocal waiting
            while self._idle and (item := lost[0] if lost else waiting):
                worker = self._idle.popleft()
                self._calls[worker.do.remote(item.work, *item.arguments)] = worker, item
                if lost:
                    lost.popleft()
                else:
                    waiting = next(fresh, None)

        hand_out()
        while waiting or lost or any(item for _, item in self._calls.values()):
            finished = self._next_event(lost)
            hand_out()  # before writing, so that no worker waits for the store
            if finished:
                item, (positions, result) = finished
                item.keep(result)
                yield positions

    def _add_worker(self) -> None:
        """Ray starts it as soon as a node has room, which may be one that has yet to join."""
        worker: Any = ray.remote(_Worker).options(**self._resources, scheduling_strategy="SPREAD").remote()
        cores = None if self._resources["num_gpus"] else self._resources["num_cpus"]
        call = worker.load.remote(self._setup, cores)
        self._calls[call] = worker, None

    def _next_event(self, lost: deque[WorkItem]) -> tuple[WorkItem, tuple[int, Any]] | None:
        """Wait until a worker has loaded, has finished its item or is lost."""
        while not (ready := ray.wait(list(self._calls), timeout=_WAITING_NOTICE_SECONDS, fetch_local=False)[0]):
            if not any(item for _, item in self._calls.values()):
                log.warning("No worker is ready yet. The cluster has free: %s", ray.available_resources())
        worker, item = self._calls.pop(ready[0])
        try:
            result = ray.get(ready[0])
        except RayTaskError as error:
            raise error.cause if isinstance(error.cause, UserError) else error from None
        except (RayActorError, OutOfMemoryError, ObjectLostError) as error:
            self._losses[id(item)] += 1
            if self._losses[id(item)] > _MOST_LOSSES * (1 if item else self._size):
                raise UserError(f"Workers keep dying. Finished work is kept. The last one: {error}") from None
            log.warning("A worker was lost. Another will redo its work.")
            lost.extend([item] if item else [])
            ray.kill(worker)
            self._add_worker()
            while self._idle:  # those of the same node are gone too, and must not each cost the item a loss
                other = self._idle.popleft()
                self._calls[other.__ray_ready__.remote()] = other, None
            return None
        del self._losses[id(item)]
        self._idle.append(worker)
        return (item, result) if item else None


def _connect(address: str) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    own: dict[str, Any] = {"include_dashboard": False} if address == "local" else {}
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **own)
    except (ConnectionError, ValueError, RuntimeError, RayError) as error:
        raise UserError(f"The Ray cluster at {address} cannot be joined: {error}") from None


def _divide_cluster(options: EngineOptions, count: int | None) -> tuple[int, dict[str, int]]:
    """How many workers, and what each holds: by default a GPU or a group of GPUs, or else a whole node's cores."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    gpus = [int(node.get("GPU", 0)) for node in nodes]
    if any(gpus) and options.device != "cpu":
        each = options.tensor_parallel
        room, resources = sum(count // each for count in gpus), {"num_gpus": each, "num_cpus": 0}
    else:
        cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1] or [0]
        each = max(1, min(cores) // -(-(count or 1) // len(cores)))
        room, resources = sum(count // each for count in cores), {"num_gpus": 0, "num_cpus": each}
    if (count or 1) > room:
        raise UserError(f"The cluster has room for {room} workers. Expected at least {count or 1}.")
    return count or room, resources
