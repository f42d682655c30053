"""The teacher's replies, kept batch by batch so that a kill costs only the batches under way."""

import json
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import xxhash

from cache_tools.reporting import progress_bar
from cache_tools.storage import durable
from teacher_server.caching.workers import Steps, Workers, WorkItem
from teacher_server.model.options import TeacherIdentity
from teacher_server.translating.writer import SentenceList, Sentences, Writer


def _write(writer: Writer, batch: Sentences | SentenceList) -> Steps[list[Any]]:
    replies = writer.translate(batch) if isinstance(batch, Sentences) else writer.continue_list(batch)
    yield len(replies)
    return replies


class Journal:
    """Each file is named after all that decides its content, so none is ever stale."""

    def __init__(self, folder: Path, workers: Workers, teacher: TeacherIdentity) -> None:
        self._folder, self._workers, self._teacher = folder, workers, (teacher.revision, teacher.int8)

    def replies(self, batches: Iterable[Sentences | SentenceList], total: int, activity: str) -> list[Any]:
        """Returns the replies to all the batches, in order."""
        paths = []

        def read(path: Path) -> list[Any]:
            return list(json.loads(path.read_bytes()))

        def missing() -> Iterator[WorkItem]:
            for batch in batches:
                asked = json.dumps([self._teacher, asdict(batch)]).encode()
                paths.append(path := self._folder / f"{xxhash.xxh3_128_hexdigest(asked)}.json")
                if path.exists():
                    bar.update(len(read(path)))
                else:
                    self._workers.start()
                    yield WorkItem(_write, (batch,), partial(durable.write_json, path))

        with progress_bar(desc=activity, total=total, unit=" sentences") as bar:
            for done in self._workers.do(missing()):
                bar.update(done)
        return [reply for path in paths for reply in read(path)]

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
