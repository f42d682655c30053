"""`teacher translate`: a file in, one line out for each line, resumable when the output is a file."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

from cache_tools.corpus.origin import record_beside
from cache_tools.corpus.pairs import Corpus, Skipped, batched
from cache_tools.reporting import log, progress_bar
from cache_tools.storage import durable
from cache_tools.storage.output_record import claim_output
from teacher_server.model.teacher import Teacher
from teacher_server.prompting.prompts import Prompter
from teacher_server.prompting.retrieval import ShotIndex
from teacher_server.translating.translation import translate_sentences


@dataclass(frozen=True)
class Examples:
    """Where each line's shots come from."""

    corpus: Corpus
    shots: int


def translate_lines(
    teacher: Teacher, prompter: Prompter, lines: Corpus, out: Path | None, temperature: float, examples: Examples | None
) -> None:
    settings = {
        "revision": teacher.checkpoint.revision,
        "int8": teacher.identity.int8,
        "prompt": prompter.rendered,
        "shots": examples and f"{examples.shots} from {examples.corpus.digest}",
        "temperature": temperature,
        "input": lines.digest,
    }
    index = examples and ShotIndex(examples.corpus)
    with _output(out, settings) as (file, done):
        if done >= len(lines):
            log.info("Nothing is left to translate")
            return
        faults = Skipped()
        with progress_bar(desc="translating", total=len(lines), initial=done, unit=" lines") as bar:
            for batch in batched(islice(lines, done, None), teacher.run(lambda engine: engine.generation_batch)):
                sources = [pair.source for pair in batch]
                shots = [index.shots_for(source, examples.shots) for source in sources] if index and examples else []
                translations = translate_sentences(teacher, prompter, sources, temperature, batch[0].line, shots)
                for pair, translation in zip(batch, translations, strict=True):
                    if translation.fault:
                        faults.add(translation.fault, pair.line)
                file.write("".join(f"{translation.text}\n" for translation in translations).encode())
                file.flush()
                bar.update(len(batch))
        for description in faults.describe(20):
            log.warning("Left empty, for want of a usable reply: %s", description)


@contextmanager
def _output(out: Path | None, settings: Mapping[str, Any]) -> Iterator[tuple[IO[bytes], int]]:
    """Where to write, and how many whole lines are there already."""
    if out is None:
        if redirected := _file_behind_stdout():
            durable.write_json(record_beside(redirected), settings)
        yield sys.stdout.buffer, 0
        return
    claim_output(out, record_beside(out), settings)
    with durable.naming(out), out.open("a+b") as file:
        durable.lock(file, f"Another process is writing {out}.")
        file.seek(0)
        whole = [len(line) for line in file if line.endswith(b"\n")]
        file.truncate(sum(whole))
        yield file, len(whole)
        os.fsync(file.fileno())


def _file_behind_stdout() -> Path | None:
    """Returns the file of `> FILE`, so that it can be marked as a teacher's writing too."""
    try:
        path = Path(f"/proc/self/fd/{sys.stdout.fileno()}").resolve()
    except OSError:
        return None
    return path if path.is_file() and os.access(path.parent, os.W_OK) else None
