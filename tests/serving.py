"""A real `teacher serve` process on loopback."""

import socket
import subprocess
import time

import httpx

from tests.support import BIN


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, teacher, store, *options):
        self.store, port = store, free_port()
        self.url = f"http://127.0.0.1:{port}"
        arguments = ["serve", "--teacher", teacher, "--store", store, "--port", port, *options]
        self._command = [BIN / "teacher", *map(str, arguments)]
        self.http = httpx.Client(base_url=self.url, timeout=300)

    def start(self):
        self.process = subprocess.Popen(self._command)
        wait_for(self._is_ready)
        return self

    def _is_ready(self):
        assert self.process.poll() is None, "the service exited"
        try:
            response = self.http.get("/readyz")
        except httpx.TransportError:
            return False
        return response.status_code == 200 and response.json()["model_loaded"]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def job(self, job_id):
        return self.http.get(f"/v1/jobs/{job_id}").json()

    def finished(self, job_id):
        wait_for(lambda: self.job(job_id)["state"] not in ("queued", "running"))
        return self.job(job_id)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.kill()
