"""A run's folder: what it was started with, and whether it has finished."""

import json
import logging
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cache_tools import durable
from cache_tools.console import log
from cache_tools.errors import UserError, refuse_changes

RUN_FORMAT_VERSION = 1
# These change how long or where a run trains, and not what any update computes.
BUDGET_KEYS = {"epochs", "max_updates", "patience"}
MACHINE_KEYS = {"out", "device", "precision", "micro_batch_tokens", "gradient_checkpointing"}


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) and value else {prefix + key: value}
    return flat


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.vocabulary, self.model = path / "vocabulary", path / "model"
        self._record, self._result = path / "run.json", path / "result.json"

    @property
    def exists(self) -> bool:
        return self._record.is_file()

    def record(self) -> dict[str, Any]:
        record = read_json(self._record)
        if "format_version" not in record:
            raise UserError(f"{self._record} was not written by Stillhouse, so {self.path} was left alone.")
        if record["format_version"] > RUN_FORMAT_VERSION:
            raise UserError(
                f"{self.path} has run format {record['format_version']}, and this Stillhouse reads formats up to "
                f"{RUN_FORMAT_VERSION}. Upgrade Stillhouse."
            )
        return record

    def refuse_foreign(self) -> None:
        if not self.exists and durable.holds_files(self.path):
            raise UserError(f"{self.path} exists and is not a run, so it was left alone. Choose another out.")

    @contextmanager
    def claim(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Start or continue the run, as its only writer, with the log copied into the folder."""
        self.refuse_foreign()
        fixed = {
            key: value
            for key, value in flatten(json.loads(json.dumps(settings))).items()
            if key.rpartition(".")[2] not in BUDGET_KEYS | MACHINE_KEYS
        }
        self.path.mkdir(parents=True, exist_ok=True)
        if not self.exists:
            durable.write_json(self._record, {"format_version": RUN_FORMAT_VERSION, "settings": fixed})
        with (self.path / "train.log").open("a", encoding="utf-8") as log_file:
            durable.lock(log_file, f"Another process is training in {self.path}.")
            stored = self.record()["settings"]
            if stored != fixed and not any(self.path.glob("**/checkpoints/*.safetensors")) and not self.model.exists():
                self._start_over(fixed)
            else:
                refuse_changes(self.path, stored, fixed, "Use the earlier settings to continue it, or a new out.")
            for torn in self.path.rglob(f".*{durable.PARTIAL_SUFFIX}"):
                if torn.is_file():
                    torn.unlink()
            handler = logging.StreamHandler(log_file)
            handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
            log.addHandler(handler)
            try:
                yield
            finally:
                log.removeHandler(handler)

    def _start_over(self, settings: Mapping[str, Any]) -> None:
        """A run that stopped before its first checkpoint, perhaps on a bad setting, has nothing to protect."""
        shutil.rmtree(self.vocabulary, ignore_errors=True)
        durable.write_json(self._record, {"format_version": RUN_FORMAT_VERSION, "settings": settings})

    def keep_vocabulary(self, write: Callable[[Path], None]) -> None:
        """It is built once: a resumed run must have the same tokens, whatever library versions it has."""
        if not self.vocabulary.exists():
            with durable.replacing_folder(self.vocabulary) as scratch:
                write(scratch)

    def result(self, budget: Mapping[str, Any]) -> dict[str, Any] | None:
        """The result, if the run has finished under this budget."""
        result = read_json(self._result) if self._result.exists() and self.model.exists() else None
        return result if result and result["budget"] == budget else None

    def finish(self, result: Mapping[str, Any]) -> None:
        durable.write_json(self._result, result)


def finished_model(path: Path) -> Path:
    """The model folder of a finished run. An exported folder is one already."""
    run = RunFolder(path)
    if run.exists:
        run.record()
        if not run.model.exists():
            raise UserError(f"{path} has not finished training. Run its nmt command again to finish it.")
        if (run.model / "config.json").exists() and not any(run.model.rglob("translator.json")):
            raise UserError(f"{path} is a language model, which does not translate. Give {run.model} as a --teacher.")
        return run.model
    if not any(path.glob("translator.json")) and not any(path.glob("ctranslate2/translator.json")):
        raise UserError(f"{path} is not a run. Expected the out of nmt train or nmt pivot, or an exported folder.")
    return path
