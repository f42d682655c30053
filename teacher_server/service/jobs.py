"""The queue of jobs, and the thread that runs them in order. Every change of state is on disk before it counts."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple

from cache_tools.cache.records import Ledger
from cache_tools.cache.verify import require_whole
from cache_tools.errors import UserError, describe_error
from cache_tools.reporting import log
from teacher_server.caching.precompute import Precompute
from teacher_server.caching.request import CacheRequest, cache_settings
from teacher_server.model.teacher import Teacher
from teacher_server.prompting.prompts import Prompt, Prompter
from teacher_server.service.schemas import MAX_QUEUED_JOBS, Job, JobState
from teacher_server.service.store import NotFoundError, Store

_MOST_FRUITLESS_STARTS = 8  # a job that keeps killing the process must not hold up the queue for ever


class BusyError(UserError):
    pass


class InUseError(UserError):
    pass


class JobQueue:
    def __init__(self, store: Store, teacher: Teacher) -> None:
        self._store, self._teacher = store, teacher
        self._jobs = {job.id: job for job in store.jobs()}
        self._changed = threading.Condition()
        self._closing = False
        self._running: Job | None = None  # a cancelled job still writes until its batch ends
        self.positions_computed = 0

    def all(self) -> list[Job]:
        return sorted(self._jobs.values(), key=lambda job: job.order)

    def get(self, job_id: str) -> Job:
        if job_id not in self._jobs:
            raise NotFoundError(f"There is no job {job_id}.")
        return self._jobs[job_id]

    def unfinished(self) -> list[Job]:
        return [job for job in self.all() if job.state in ("queued", "running")]

    def require_room(self) -> None:
        if len(self.unfinished()) >= MAX_QUEUED_JOBS:
            raise BusyError(f"The queue is at its limit of {MAX_QUEUED_JOBS} jobs. Submit again later.")

    def submit(self, corpus_id: str, request: CacheRequest) -> Job:
        """The same work is the same job. One that failed, was cancelled or has a damaged cache is queued again."""
        self._teacher.checkpoint.require_unchanged()
        job_id = self._id_of(corpus_id, request)
        is_whole = job_id in self._jobs and self._jobs[job_id].state == "done" and self._is_whole(job_id)
        with self._changed:
            if not is_whole and job_id not in {job.id for job in self.unfinished()}:
                self.require_room()
                self._store.require_corpus(corpus_id)  # it may have been deleted meanwhile
                order = max((job.order for job in self._jobs.values()), default=0) + 1
                job = Job(id=job_id, state="queued", order=order, corpus=corpus_id, request=request)
                self._store.save_job(job)
                self._jobs[job_id] = job
                self._changed.notify_all()
            return self._jobs[job_id]

    def cancel(self, job_id: str) -> Job:
        """Finished shards stay, so submitting it again resumes it."""
        self._move(self.get(job_id), "cancelled")
        return self.get(job_id)

    def delete_cache(self, cache_id: str) -> None:
        """Removes a cache, finished or not, and its job."""
        with self._changed:
            self._wait_until_unused(lambda job: job.id == cache_id, f"Cache {cache_id}")
            self._store.delete_cache(cache_id)
            self._jobs.pop(cache_id, None)

    def delete_corpus(self, corpus_id: str) -> None:
        with self._changed:
            self._wait_until_unused(lambda job: job.corpus == corpus_id, f"Corpus {corpus_id}")
            self._store.require_corpus(corpus_id).unlink()

    def _wait_until_unused(self, uses_it: Callable[[Job], bool], name: str) -> None:
        def users() -> list[Job]:
            return list(filter(uses_it, self.unfinished()))

        self._changed.wait_for(lambda: users() or not (self._running and uses_it(self._running)))
        if users():
            raise InUseError(f"{name} is in use by job {users()[0].id}. Cancel the job, or wait for it.")

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()

    def work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closing or self.unfinished())
                if self._closing:
                    return
                job = self._running = self.unfinished()[0]
            try:
                self._run(job)
            except Exception as error:
                expected = isinstance(error, UserError | OSError)
                log.error("Job %s failed: %s", job.id, error, exc_info=not expected)
                job.error = describe_error(error) if expected else f"{type(error).__name__}; see the service's log"
                with suppress(OSError):  # a full disk may be the very cause
                    self._move(job, "failed")
            with self._changed:
                self._running = None
                self._changed.notify_all()

    def _run(self, job: Job) -> None:
        if self._id_of(job.corpus, job.request) != job.id:
            raise UserError("The service has another teacher than when this job was submitted. Submit it again.")
        job.fruitless_starts += 1
        if job.fruitless_starts > _MOST_FRUITLESS_STARTS:
            raise UserError(f"The service stopped {_MOST_FRUITLESS_STARTS} times in this job, with no shard finished.")
        self._move(job, "running")
        corpus = self._store.read_corpus(job.corpus)
        precompute = Precompute(self._teacher, corpus, job.request, self._store.cache_path(job.id))
        job.skipped = precompute.skipped.describe(20)
        for number, progress in enumerate(precompute.run()):
            if self._closing or job.state != "running":
                return
            self.positions_computed += max(0, progress.positions_done - job.positions_done) if number else 0
            job.positions_done, job.positions, job.projected_bytes = astuple(progress)
            if job.fruitless_starts and precompute.shards_written:
                job.fruitless_starts = 0
                self._move(job, "running")
        self._move(job, "done")

    def _move(self, job: Job, state: JobState) -> None:
        """Only an unfinished job changes state, so whichever of finishing and cancelling comes first stands."""
        with self._changed:
            if job.state in ("queued", "running"):
                job.state = state
                self._store.save_job(job)

    def _id_of(self, corpus_id: str, request: CacheRequest) -> str:
        settings = cache_settings(self._teacher.identity, request, corpus_id)
        # This refuses a prompt that the teacher cannot take.
        Prompter(self._teacher.checkpoint, Prompt.for_settings(settings, ()))
        return settings.digest

    def _is_whole(self, job_id: str) -> bool:
        try:
            require_whole(Ledger(self._store.cache_path(job_id)))
        except UserError:
            return False
        return True
