"""The endpoints under /v1."""

import asyncio
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Path, Request
from fastapi.responses import FileResponse

from cache_tools.cache.records import Ledger
from cache_tools.cache.verify import summarise
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError
from teacher_server.inspecting.scoring import score_pairs
from teacher_server.model.cancellation import client_has_left
from teacher_server.model.options import TeacherIdentity
from teacher_server.model.teacher import Teacher
from teacher_server.prompting.prompts import Prompt, Prompter
from teacher_server.prompting.templates import Template
from teacher_server.service import schemas
from teacher_server.service.jobs import BusyError, JobQueue
from teacher_server.service.schemas import MAX_WAITING_REQUESTS, CacheSummary, Job
from teacher_server.service.store import NotFoundError, Store, parse_corpus
from teacher_server.translating.translation import TOO_LONG, continue_list, translate_sentences

IdInPath = Annotated[str, Path(pattern=schemas.ID_PATTERN)]
_BYTES = {"schema": {"type": "string", "format": "binary"}}


async def _note_departure(connection: Request, has_left: threading.Event) -> None:
    while (await connection.receive())["type"] != "http.disconnect":
        pass
    has_left.set()


def teacher_routes(teacher: Teacher, queue: JobQueue) -> APIRouter:
    router = APIRouter(tags=["teacher"])
    # Threads of their own, so that requests waiting for the model never hold up the other endpoints.
    waiting = CapacityLimiter(MAX_WAITING_REQUESTS)

    async def in_turn[T](work: Callable[[], T], connection: Request) -> T:
        """Runs `work` in a thread, and stops it at its next batch or token if the client leaves."""
        if not waiting.available_tokens:
            raise BusyError(f"The limit of {MAX_WAITING_REQUESTS} waiting requests is reached. Try again shortly.")
        client_has_left.set(has_left := threading.Event())
        watcher = asyncio.create_task(_note_departure(connection, has_left))
        try:
            return await to_thread.run_sync(work, limiter=waiting)
        finally:
            watcher.cancel()

    def prompter(request: schemas.Prompted) -> Prompter:
        prompt = Prompt(Template.parse(request.prompt), (request.source_lang, request.target_lang))
        return Prompter(teacher.checkpoint, prompt)

    @router.get("/teacher")
    async def describe_teacher() -> TeacherIdentity:
        return teacher.identity

    @router.post("/score")
    async def score(request: schemas.ScoreRequest, connection: Request) -> schemas.Scores:
        """The teacher's top k and the gold token's log-probability at each target position."""
        pairs = [Pair(number, pair.source.strip(), pair.target.strip()) for number, pair in enumerate(request.pairs, 1)]
        scored = await in_turn(
            lambda: score_pairs(teacher, prompter(request), pairs, request.top_k, request.temperature), connection
        )
        return schemas.Scores.model_validate({"pairs": scored})

    @router.post("/translate")
    async def translate(request: schemas.TranslateRequest, connection: Request) -> schemas.Translations:
        """One translation for each sentence. It is empty if the teacher gave no usable reply."""
        if request.shots and len(request.shots) != len(request.sentences):
            raise UserError("Expected one list of shots for each sentence.")
        shots = [[Pair(0, shot.source, shot.target) for shot in own] for own in request.shots]
        results = await in_turn(
            lambda: translate_sentences(teacher, prompter(request), request.sentences, own_shots=shots), connection
        )
        if TOO_LONG in (faults := [result.fault for result in results]):
            limit = f"the teacher's context of {teacher.checkpoint.context} tokens"
            raise UserError(f"Sentence {faults.index(TOO_LONG) + 1} is over the limit of {limit}.")
        return schemas.Translations(translations=[result.text for result in results], faults=faults)

    @router.post("/continue")
    async def continue_lines(request: schemas.ContinueRequest, connection: Request) -> schemas.Continuations:
        """Sample sentences that could be the next line of a list. One that does not end is empty."""
        written = await in_turn(lambda: continue_list(teacher, request.lines, request.count, request.seed), connection)
        return schemas.Continuations(sentences=written)

    @router.post("/unload")
    async def unload(connection: Request) -> schemas.Health:
        """Free the device now, unless a job needs it. The next request loads the model again."""
        if not queue.unfinished():
            await in_turn(teacher.unload, connection)
        return schemas.Health(model_loaded=teacher.loaded)

    return router


def job_routes(store: Store, queue: JobQueue) -> APIRouter:
    router = APIRouter(tags=["jobs"])

    @router.put(
        "/corpora", openapi_extra={"requestBody": {"required": True, "content": {"application/octet-stream": _BYTES}}}
    )
    async def upload_corpus(request: Request) -> schemas.StoredCorpus:
        """Store a corpus of any size: one {"source", "target"} object a line, as `logit-cache corpus --json` prints."""
        with tempfile.TemporaryFile(dir=store.root) as body:
            async for data in request.stream():
                await to_thread.run_sync(body.write, data)
            body.seek(0)
            return await to_thread.run_sync(store.add_corpus, parse_corpus(body))

    @router.get("/corpora")
    def list_corpora() -> list[schemas.CorpusSize]:
        return [schemas.CorpusSize(corpus=corpus, bytes=size) for corpus, size in store.corpus_sizes().items()]

    @router.delete("/corpora/{corpus_id}", status_code=204)
    def delete_corpus(corpus_id: IdInPath) -> None:
        """Remove a corpus that no unfinished job needs. Its caches stay."""
        queue.delete_corpus(corpus_id)

    @router.post("/jobs")
    def submit_job(request: schemas.JobRequest) -> Job:
        """Queue a corpus. The same submission again returns the same job."""
        if (request.pairs is None) == (request.corpus is None):
            raise UserError("Expected either pairs or corpus.")
        return queue.submit(request.corpus or store.add_corpus(request.pairs or []).corpus, request.cache_request())

    @router.get("/jobs")
    async def list_jobs() -> list[Job]:
        return queue.all()

    @router.get("/jobs/{job_id}")
    async def watch_job(job_id: IdInPath) -> Job:
        return queue.get(job_id)

    @router.delete("/jobs/{job_id}")
    def cancel_job(job_id: IdInPath) -> Job:
        """Stop a job. Its finished shards stay, and submitting it again resumes it."""
        return queue.cancel(job_id)

    return router


def cache_routes(store: Store, queue: JobQueue) -> APIRouter:
    router = APIRouter(tags=["caches"])
    file_response: dict[int | str, dict[str, Any]] = {200: {"content": {"application/octet-stream": _BYTES}}}

    @router.get("/caches")
    def list_caches() -> list[CacheSummary]:
        summaries = []
        for cache_id in store.cache_ids():
            with suppress(UserError):  # inspecting a damaged one says what is wrong with it
                summaries.append(inspect_cache(cache_id))
        return summaries

    @router.get("/caches/{cache_id}")
    def inspect_cache(cache_id: IdInPath) -> CacheSummary:
        if cache_id not in store.cache_ids():
            raise NotFoundError(f"There is no cache {cache_id}.")
        return CacheSummary(id=cache_id, **summarise(Ledger(store.cache_path(cache_id))))

    @router.delete("/caches/{cache_id}", status_code=204)
    def delete_cache(cache_id: IdInPath) -> None:
        """Remove a cache and its job. An unfinished job has to be cancelled first."""
        queue.delete_cache(cache_id)

    @router.get("/caches/{cache_id}/files/{name:path}", response_class=FileResponse, responses=file_response)
    def download_file(cache_id: IdInPath, name: str) -> FileResponse:
        """One file of the cache's Zarr group."""
        return FileResponse(store.cache_file(cache_id, name), media_type="application/octet-stream")

    return router
