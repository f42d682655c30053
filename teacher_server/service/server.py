"""`teacher serve`: uvicorn in front, and behind it the threads that load the model, run jobs and unload when idle."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import uvicorn

from teacher_server.model.teacher import Teacher
from teacher_server.service.app import create_app
from teacher_server.service.jobs import JobQueue
from teacher_server.service.store import Store


def serve(teacher: Teacher, folder: Path, host: str, port: int, token: str | None, unload_after: float | None) -> None:
    store = Store(folder)
    queue = JobQueue(store, teacher)
    teacher.identity  # noqa: B018 (digesting a folder's weights is slow, so do it before listening)
    ready, stopped = threading.Event(), threading.Event()
    app = create_app(teacher, store, queue, ready, token)
    server = uvicorn.Server(uvicorn.Config(app, host, port, access_log=False, timeout_graceful_shutdown=10))

    def load_and_work() -> None:
        try:
            teacher.checkpoint.tokenizer.label(0)  # builds the table of tokens now, and not under the first request
            teacher.load()
            ready.set()
            queue.work()
        finally:
            server.should_exit = True

    def unload_when_idle(seconds: float) -> None:
        while not stopped.wait(min(seconds, 1)):
            if teacher.loaded and not queue.unfinished():
                teacher.unload(if_idle_for=seconds)

    # uvicorn raises SIGTERM again once it has stopped. As an exit, it lets the engine's processes be shut down too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(0))
    with ThreadPoolExecutor(2) as background:
        worker = background.submit(load_and_work)
        if unload_after:
            background.submit(unload_when_idle, unload_after)
        try:
            server.run()
        finally:
            stopped.set()
            queue.close()
    worker.result()
