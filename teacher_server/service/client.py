"""A precompute done by a service, which leaves the same cache at --out as a local one. It never imports torch."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import httpx

from cache_tools.cache import writer
from cache_tools.cache.manifest import FORMAT_VERSION, Manifest
from cache_tools.cache.records import METADATA, Attempt, Ledger, checksum, parse_record, record_name
from cache_tools.corpus.pairs import Corpus, batched
from cache_tools.errors import UserError
from cache_tools.reporting import log
from cache_tools.storage.folder import Folder
from cache_tools.storage.outages import OUTAGE_SECONDS, cause_of, retry_in_outage
from teacher_server.caching.progress import Progress
from teacher_server.caching.request import CacheRequest, cache_settings
from teacher_server.model.options import TeacherIdentity, TeacherRequest
from teacher_server.service.access import TOKEN_VARIABLE
from teacher_server.service.schemas import Job
from teacher_server.service.store import corpus_lines

_FIRST_CONTACT_SECONDS = 10
_POLL_SECONDS = 0.25


class Service:
    def __init__(self, url: str, token: str | None) -> None:
        try:
            address = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise UserError(f"--server is not a URL: {error}.") from None
        self.name = str(address.copy_with(userinfo=b""))
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._http = httpx.Client(base_url=address, headers=headers, timeout=httpx.Timeout(600, connect=5))
        self._patience = _FIRST_CONTACT_SECONDS

    def call(self, method: str, path: str, body: Callable[[], Iterator[bytes]] | None = None, **options: Any) -> bytes:
        """Every endpoint is safe to repeat, so an outage is ridden out by asking again."""

        def ask() -> httpx.Response:
            response = self._http.request(method, f"/v1/{path}", content=body() if body else None, **options)
            if response.status_code in (502, 503, 504):  # from a proxy whose service is down
                raise httpx.TransportError(response.reason_phrase)
            return response

        try:
            response = retry_in_outage(
                ask, lambda error: isinstance(error, httpx.TransportError), self.name, self._patience
            )
        except httpx.TransportError as error:
            raise UserError(
                f"{self.name} does not answer ({cause_of(error)}). Run the same command again once it is up."
            ) from None
        self._patience = OUTAGE_SECONDS
        if not response.is_success:
            is_ours = response.headers.get("content-type") == "application/json"
            detail = response.json().get("detail") if is_ours else "Is it a teacher service?"
            hint = f" Set {TOKEN_VARIABLE} or give --token-file." if response.status_code == 401 else ""
            raise UserError(f"{self.name} answered {response.status_code}: {detail}{hint}")
        return response.content

    def identify(self, teacher: TeacherRequest) -> TeacherIdentity:
        """Refuses a service that has another teacher than the one asked for."""
        identity = TeacherIdentity(**json.loads(self.call("GET", "teacher")))
        is_served = teacher.name is None or identity.name in (teacher.name, str(Path(teacher.name).resolve()))
        if not is_served or teacher.revision not in (None, identity.revision):
            raise UserError(
                f"{self.name} serves {identity.name} at revision {identity.revision}, and no other teacher."
            )
        return identity

    def unload(self) -> None:
        """Waits until the service has finished its jobs and freed its device."""
        while json.loads(self.call("POST", "unload"))["model_loaded"]:
            time.sleep(2)


def precompute_remotely(
    service: Service, corpus: Corpus, request: CacheRequest, out: Folder, teacher: TeacherRequest
) -> Iterator[Progress]:
    identity = service.identify(teacher)
    ledger = writer.resume(out, cache_settings(identity, request, corpus.digest))
    if ledger and not writer.withdraw_damaged(ledger):
        writer.remove_stale(ledger)
        return

    uploaded = json.loads(service.call("PUT", "corpora", lambda: map(b"".join, batched(corpus_lines(corpus), 1024))))
    job = Job.model_validate_json(service.call("POST", "jobs", json=asdict(request) | {"corpus": uploaded["corpus"]}))
    log.info("Job %s is %s. It goes on if this command stops.", job.id, job.state)
    while True:
        if job.state in ("failed", "cancelled"):
            raise UserError(f"Job {job.id} is {job.state}. {job.error or 'Run the same command again to resume it.'}")
        if job.positions:
            yield Progress(job.positions_done, job.positions, job.projected_bytes)
        if job.state == "done":
            break
        time.sleep(_POLL_SECONDS)
        job = Job.model_validate_json(service.call("GET", f"jobs/{job.id}"))
    for description in job.skipped:
        log.warning("%s: skipped %s", corpus.name, description)
    _download(service, job.id, out, ledger)


def _download(service: Service, cache_id: str, out: Folder, ledger: Ledger | None) -> None:
    """Through the same commit protocol as a local run, so a download resumes and is never taken for whole."""

    def fetch(name: str) -> bytes:
        return service.call("GET", f"caches/{cache_id}/files/{name}")

    def fetch_attempt(record: dict[str, Any]) -> dict[str, bytes]:
        attempt = Attempt.named_by(record, out, METADATA)
        files = {name: fetch(f"{attempt.folder}/{name}") for name in attempt.checksums}
        if damaged := [name for name, data in files.items() if checksum(data) != attempt.checksums[name]]:
            raise UserError(f"{attempt.folder}/{damaged[0]} arrived damaged. Run the same command again.")
        return files

    sealed = fetch(METADATA)
    root = parse_record(sealed, METADATA)
    if root["format_version"] > FORMAT_VERSION:
        raise UserError(f"{service.name} writes cache format {root['format_version']}. Use the same Stillhouse as it.")
    ledger = ledger or writer.commit_setup(out, Manifest.from_record(root), fetch_attempt(root))
    if ledger.identity != checksum(sealed):
        raise UserError(f"{out} was begun on another machine or engine, with another basis. Use a new --out.")
    for shard in writer.withdraw_damaged(ledger):
        name = record_name(shard)
        writer.commit_shard(ledger, shard, fetch_attempt(parse_record(fetch(name), name)))
    writer.remove_stale(ledger)
