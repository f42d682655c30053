"""What Python users call. Each function imports what it needs, so that `import stillhouse` is quick."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, overload

from cache_tools.corpus.request import CorpusRequest, TrainingData
from cache_tools.reporting import visible_log
from stillhouse.result import Result
from teacher_server import api as teacher_api
from teacher_server.caching.request import CacheRequest
from teacher_server.model.options import DtypeName, EngineName, EngineOptions, TeacherRequest

File = str | os.PathLike[str]
Files = File | Sequence[File]  # one with both sides, or two that are line-aligned


def run(
    corpus: Files,
    *,
    source_lang: str,
    target_lang: str,
    out: File,
    teacher: File | None = None,
    source_text: File | None = None,
    target_text: File | None = None,
    synthetic: int | None = None,
    valid: Files | None = None,
    test: Files | None = None,
    columns: str | None = None,
    engine: EngineName = EngineOptions.engine,
    device: str = EngineOptions.device,
    dtype: DtypeName = EngineOptions.dtype,
    server: str | None = None,
    ray: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Result:
    """Does what `stillhouse run` does. `settings` has the keys of `--set`, such as {"train.epochs": 80}."""
    from stillhouse import running
    from stillhouse.request import RunRequest, checked_settings

    pairs = CorpusRequest(_files(corpus), source_lang, target_lang, columns)
    request = RunRequest(
        TrainingData(pairs, pairs.alike(_files(valid)), pairs.alike(_files(test))),
        Path(out).expanduser(),
        TeacherRequest(_name(teacher), None, EngineOptions(engine, device, dtype)),
        teacher_api.Placement(server, ray=ray),
        checked_settings(_nested(settings or {}), pairs.languages, _name(source_text), _name(target_text), synthetic),
    )
    with visible_log():
        return running.run(request)


def precompute(
    corpus: Files,
    *,
    source_lang: str,
    target_lang: str,
    out: File,
    teacher: File | None = None,
    prompt: str = CacheRequest.prompt,
    shots: int = CacheRequest.shots,
    top_k: int = CacheRequest.top_k,
    temperature: float = CacheRequest.temperature,
    tail_rank: int | Literal["full"] = CacheRequest.tail_rank,
    columns: str | None = None,
    engine: EngineName = EngineOptions.engine,
    device: str = EngineOptions.device,
    dtype: DtypeName = EngineOptions.dtype,
    server: str | None = None,
    ray: str | None = None,
) -> dict[str, Any]:
    """Does what `precompute-logits` does, and returns what `logit-cache info --json` shows."""
    with visible_log():
        return teacher_api.precompute(
            CorpusRequest(_files(corpus), source_lang, target_lang, columns),
            CacheRequest(source_lang, target_lang, prompt, shots, top_k, temperature, tail_rank),
            os.path.expanduser(out),
            TeacherRequest(_name(teacher), None, EngineOptions(engine, device, dtype)),
            teacher_api.Placement(server, ray=ray),
        )


def train(*, out: File, **settings: Any) -> dict[str, Any]:
    """Does what `nmt train` does with these keys, and returns what the run's result.json holds."""
    from trainer.config.file import checked_config
    from trainer.config.schema import TrainConfig
    from trainer.jobs.train import train

    with visible_log():
        return train(checked_config(TrainConfig, _nested(settings | {"out": _name(out)}), None))


class Translator:
    """Translates with the `out` of `run` or `train`, or with an export. It does not import torch."""

    def __init__(self, model: File, *, device: str = "auto", int8: bool = False, glossary: File | None = None) -> None:
        """`glossary` is a corpus of terms and their fixed translations."""
        from trainer.inference.loading import open_translator

        self._translator = open_translator(Path(model).expanduser(), device, int8, _name(glossary))

    @overload
    def translate(self, text: str, *, beam: int | None = None) -> str: ...
    @overload
    def translate(self, text: list[str], *, beam: int | None = None) -> list[str]: ...
    def translate(self, text: str | list[str], *, beam: int | None = None) -> str | list[str]:
        """Returns a string for a string, and a list for a list. Line breaks are kept."""
        translations = self._translator.translate([text] if isinstance(text, str) else text, beam)
        return translations[0] if isinstance(text, str) else translations


def _name(file: File | None) -> str | None:
    return None if file is None else os.path.expanduser(file)


def _files(files: Files | None) -> list[str]:
    return [os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files or ())]


def _nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a copy as a config file would have it: paths are text, and dotted keys are opened up."""
    from trainer.config.file import set_key

    nested: dict[str, Any] = {}
    for key, value in sorted(json.loads(json.dumps(dict(settings), default=str)).items()):
        set_key(nested, key, value)
    return nested
