"""The service's folder: corpora, jobs and caches, each named by an id that the service computes."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import xxhash
from pydantic import ValidationError

from cache_tools.corpus.files import read_lines
from cache_tools.corpus.pairs import Corpus, Pair, Skipped
from cache_tools.corpus.reader import usable_pairs
from cache_tools.errors import UserError
from cache_tools.reporting import log
from cache_tools.storage import durable
from teacher_server.service.schemas import CorpusLine, Job, StoredCorpus

_FILE_NAME = re.compile(r"[a-z0-9_./-]{1,200}")


class NotFoundError(UserError):
    pass


def corpus_lines(pairs: Iterable[Pair]) -> Iterator[bytes]:
    return (json.dumps({"line": pair.line} | pair.as_record(), ensure_ascii=False).encode() + b"\n" for pair in pairs)


def parse_corpus(stream: IO[bytes]) -> Iterator[CorpusLine]:
    for number, line in enumerate(read_lines(stream, "The corpus"), 1):
        try:
            yield (
                CorpusLine.model_validate_json(line)
                if line.strip()
                else CorpusLine(source="", target="", line=None, origin="real")
            )
        except ValidationError as error:
            problem = error.errors()[0]
            raise UserError(
                f"The corpus, line {number}: {' '.join(map(str, problem['loc']))}: {problem['msg']}"
            ) from None


def _numbered(lines: Iterable[CorpusLine]) -> Iterator[Pair]:
    return (Pair(line.line or number, line.source, line.target, line.origin) for number, line in enumerate(lines, 1))


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        for folder in ("corpora", "jobs", "caches"):
            (root / folder).mkdir(parents=True, exist_ok=True)
        self._lock = (root / "lock").open("a")
        durable.lock(self._lock, f"Another teacher service is using {root}. Choose another --store.")
        durable.remove_torn(root / "corpora")

    def add_corpus(self, lines: Iterable[CorpusLine]) -> StoredCorpus:
        skipped = Skipped()
        corpus = Corpus(usable_pairs(_numbered(lines), skipped), "The corpus")
        if not corpus:
            raise UserError("The corpus has no pair with text on both sides.")
        digest = xxhash.xxh3_128()
        for line in corpus_lines(corpus):
            digest.update(line)
        with durable.replacing(self._corpus_path(digest.hexdigest())) as scratch, scratch.open("wb") as file:
            file.writelines(corpus_lines(corpus))
        return StoredCorpus(corpus=digest.hexdigest(), pairs=len(corpus), skipped=skipped.describe(20))

    def require_corpus(self, corpus_id: str) -> Path:
        if not (path := self._corpus_path(corpus_id)).exists():
            raise NotFoundError(f"There is no corpus {corpus_id}. Upload it with PUT /v1/corpora.")
        return path

    def read_corpus(self, corpus_id: str) -> Corpus:
        with self.require_corpus(corpus_id).open("rb") as file:
            return Corpus(_numbered(parse_corpus(file)), "the corpus")

    def save_job(self, job: Job) -> None:
        durable.write_file(self._job_path(job.id), job.model_dump_json().encode())

    def jobs(self) -> Iterator[Job]:
        for path in (self.root / "jobs").glob("*.json"):
            try:
                yield Job.model_validate_json(path.read_bytes())
            except ValidationError, UserError:
                log.warning("%s is damaged. Submit its job again to continue it.", path)

    def cache_path(self, cache_id: str) -> Path:
        return self.root / "caches" / f"{cache_id}.zarr"

    def delete_cache(self, cache_id: str) -> None:
        job, cache = self._job_path(cache_id), self.cache_path(cache_id)
        if not job.exists() and not cache.exists():
            raise NotFoundError(f"There is no cache {cache_id}.")
        # The job goes last, so that after a kill it still shows that there is something left to delete.
        if cache.exists():
            shutil.rmtree(cache)
        job.unlink(missing_ok=True)

    def corpus_sizes(self) -> dict[str, int]:
        return {path.stem: path.stat().st_size for path in sorted((self.root / "corpora").glob("*.jsonl"))}

    def cache_ids(self) -> list[str]:
        return sorted(path.parent.stem for path in (self.root / "caches").glob("*.zarr/zarr.json"))

    def cache_file(self, cache_id: str, name: str) -> Path:
        root = self.cache_path(cache_id).resolve()
        if not (
            _FILE_NAME.fullmatch(name) and (root / name).resolve().is_relative_to(root) and (root / name).is_file()
        ):
            raise NotFoundError(f"Cache {cache_id} has no such file.")
        return root / name

    def _corpus_path(self, corpus_id: str) -> Path:
        return self.root / "corpora" / f"{corpus_id}.jsonl"

    def _job_path(self, job_id: str) -> Path:
        return self.root / "jobs" / f"{job_id}.json"
