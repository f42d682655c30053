"""A run's folder: what it was started with, and whether it has finished."""

import json
import logging
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from cache_tools.errors import UserError, refuse_changes
from cache_tools.reporting import log
from cache_tools.storage import durable
from trainer.config.keys import BUDGET_KEYS, MACHINE_KEYS, budget_in, flatten, is_key_in

RUN_FORMAT_VERSION = 2
PIPELINE_RECORD = "stillhouse.json"  # marks the out of `stillhouse run`
# For a key that is newer than a run, the value that does what the run did. Otherwise the key's default must.
_BEFORE_THE_KEY_EXISTED = {"exclude_overlap": False, "scramble_names": 0.0, "drop_full_stops": 0.0}


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from None


class CannotContinueError(UserError):
    """A run cannot take the budget that it was given."""


class Start(NamedTuple):
    """What a run began with, and goes on with."""

    format_version: int
    defaults: dict[str, Any]  # empty for a new run


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.vocabulary, self.model, self.config = path / "vocabulary", path / "model", path / "config.yaml"
        self.trained_sentences = path / "trained_sentences.bin"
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

    @property
    def has_begun(self) -> bool:
        """A run that stopped before its first checkpoint, perhaps on a bad setting, has nothing to protect."""
        return self.exists and (any(self.path.glob("**/checkpoints/*.safetensors")) or self.model.exists())

    def start(self) -> Start:
        if not self.has_begun:
            return Start(RUN_FORMAT_VERSION, {})
        record = self.record()
        # Format 1 does not tell defaults from the user's settings, so all of them carry over.
        defaults = record.get("defaults") or record["settings"] | self.asked_budget()
        return Start(record["format_version"], _BEFORE_THE_KEY_EXISTED | defaults)

    def refuse_foreign(self) -> None:
        if self.exists:
            self.record()
        elif durable.holds_files(self.path):
            raise UserError(f"{self.path} exists and is not a run, so it was left alone. Choose another out.")

    @contextmanager
    def claim(self, settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> Iterator[None]:
        """Start or continue the run, as its only writer, with the log copied into the folder."""
        self.refuse_foreign()
        fixed = {
            key: value
            for key, value in flatten(json.loads(json.dumps(settings))).items()
            if not is_key_in(key, BUDGET_KEYS | MACHINE_KEYS)
        }
        record = {"format_version": RUN_FORMAT_VERSION, "settings": fixed, "defaults": dict(defaults)}
        if not self.exists:
            durable.write_json(self._record, record)
        with durable.naming(self.path), (self.path / "train.log").open("a", encoding="utf-8") as log_file:
            durable.lock(log_file, f"Another process is training in {self.path}.")
            if self.has_begun:
                # Stage 1 takes a key that is new to the run from the top level.
                newer = {prefix + key: value for key, value in defaults.items() for prefix in ("", "stage1.")}
                remedy = "Use the earlier settings to continue it, or a new out."
                refuse_changes(self.path, newer | self.record()["settings"], fixed, remedy)
            elif self.record() != record:
                shutil.rmtree(self.vocabulary, ignore_errors=True)
                durable.write_json(self._record, record)
            durable.remove_torn(self.path)
            handler = logging.StreamHandler(log_file)
            handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
            log.addHandler(handler)
            try:
                yield
            finally:
                log.removeHandler(handler)

    def asked_budget(self) -> dict[str, Any]:
        """Returns the budget of the latest start."""
        import yaml  # slow to import, and an export has no use for it

        try:
            return budget_in(yaml.safe_load(self.config.read_bytes())) if self.config.exists() else {}
        except (yaml.YAMLError, AttributeError) as error:
            raise UserError(f"{self.config} is damaged: {' '.join(str(error).split())}") from None

    def is_being_continued(self) -> bool:
        """Whether training went on after the model was written, and has not finished."""
        return self.exists and self.model.exists() and self.config.exists() and not self.result(self.asked_budget())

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
    if (path / PIPELINE_RECORD).exists():
        if not (path / "result.json").exists():
            raise UserError(f"{path} has not finished. Run its stillhouse run command again to finish it.")
        return path / "model"
    run = RunFolder(path)
    if run.exists:
        run.record()
        if not run.model.exists():
            raise UserError(f"{path} has not finished training. Run its nmt command again to finish it.")
        if (run.model / "config.json").exists() and not any(run.model.rglob("translator.json")):
            raise UserError(f"{path} is a language model, which does not translate. Give {run.model} as a --teacher.")
        if run.is_being_continued():
            log.warning("%s was continued and has not finished, so this is its earlier model", path)
        return run.model
    if not any(path.glob("translator.json")) and not any(path.glob("ctranslate2/translator.json")):
        raise UserError(
            f"{path} is not a run. Expected the out of stillhouse run, nmt train or nmt pivot, or an export."
        )
    return path
