"""The record that `teacher translate` leaves beside its output, which marks that text as a teacher's."""

import json
from pathlib import Path

from cache_tools.corpus.files import CorpusFile
from cache_tools.corpus.pairs import Origin
from cache_tools.reporting import log


def record_beside(text: Path) -> Path:
    return text.with_name(f"{text.name}.settings.json")


def origin_of_files(source: CorpusFile, target: CorpusFile) -> Origin:
    return "teacher-target" if _is_teachers(target) else "teacher-source" if _is_teachers(source) else "real"


def _is_teachers(file: CorpusFile) -> bool:
    path = Path(file.location).expanduser().resolve()
    record = record_beside(path.with_suffix("") if file.compression else path)
    try:
        is_teachers = {"revision", "prompt", "input"} <= set(json.loads(record.read_bytes()))
    except OSError, ValueError, TypeError:
        return False
    if is_teachers:
        log.info("%s marks %s as a teacher's writing, so its pairs are synthetic", record.name, file.name)
    return is_teachers
