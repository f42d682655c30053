"""The steps that `nmt train` and `nmt pivot` share, from a claimed run folder to a scored model."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import yaml

from cache_tools import durable
from cache_tools.compute.device import choose_device, reuse_freed_memory
from cache_tools.console import log
from cache_tools.corpus.files import CorpusFile
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError
from trainer.config import Data, RunConfig, Training
from trainer.data.sources import Direction, Source
from trainer.data.stream import Mixture
from trainer.data.task import Task
from trainer.inference.export import model_card
from trainer.inference.scoring import evaluate
from trainer.inference.translator import Translator, TranslatorSettings
from trainer.models.family import Family
from trainer.models.transformer import Transformer
from trainer.provenance import Provenance
from trainer.run_folder import BUDGET_KEYS, RunFolder, flatten
from trainer.training.loop import Loop, total_updates
from trainer.training.updater import Updater
from trainer.training.validation import ValidationSet, Validator

HeldOut = Mapping[str, Sequence[Pair]]  # "valid" and "test", where there are any


def open_optional(data: Data | None, direction: Direction) -> Source | None:
    return Source.open(data, *direction) if data else None


def budget_of(config: Training) -> dict[str, Any]:
    return {key: value for key, value in flatten(config.model_dump()).items() if key.rpartition(".")[2] in BUDGET_KEYS}


@contextmanager
def claimed(config: RunConfig, inputs: Mapping[str, Sequence[Source | None]]) -> Iterator[RunFolder]:
    """Data is compared by content, so that a run continues after its files have moved."""
    reuse_freed_memory()
    choose_device(config.device)
    settings = _without_secrets(json.loads(json.dumps(config.model_dump(), default=str)))
    identities = {key: [source.identity for source in sources if source] for key, sources in inputs.items()}
    run = RunFolder(config.out)
    with run.claim(settings | identities):
        durable.write_file(
            run.path / "config.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False).encode()
        )
        yield run


def _without_secrets(settings: Any) -> Any:
    if isinstance(settings, dict):
        return {key: _without_secrets(value) for key, value in settings.items()}
    if isinstance(settings, list):
        return list(map(_without_secrets, settings))
    return CorpusFile(settings).name if isinstance(settings, str) else settings


class Session:
    def __init__(self, config: RunConfig, family: Family) -> None:
        self._config, self._family = config, family
        torch.manual_seed(config.seed)
        self.model: Transformer = family.new_model()
        self._max_tokens = min(config.max_tokens, self.model.shape.positions)
        self.provenance = Provenance.of_checkpoint(config.model) if self.model.shape.is_mbart else Provenance()
        self.provenance.layout, self.provenance.length_ratios = config.layout, {}
        log.info("The model has %s parameters", f"{sum(weight.numel() for weight in self.model.parameters()):,}")

    def train(
        self,
        sources: Sequence[Source],
        valid: Mapping[Direction, Sequence[Pair]],
        training: Training,
        folder: Path,
        temperature: float = 1.0,
    ) -> dict[str, Any]:
        folder.mkdir(parents=True, exist_ok=True)
        tasks = [
            Task(source, self._family, training.distill.weight > 0, self._max_tokens, folder) for source in sources
        ]
        mixture = Mixture(tasks, training, temperature)
        updates = total_updates(training, mixture)
        for task, repeats in zip(tasks, mixture.repeats(updates), strict=True):
            log.info("%s is seen %.3g times in %s updates", task.source.name, repeats, f"{updates:,}")
            self.provenance.length_ratios[str(task.direction)] = task.length_ratio
            if task.teacher:
                self.provenance.add_teacher(task.teacher.cache.manifest)
        sets = {direction: ValidationSet(pairs, self._settings(direction)) for direction, pairs in valid.items()}
        validator = Validator(self._family, sets, training.micro_batch_tokens, folder)
        try:
            updater = Updater(self.model, training, choose_device(training.device))
            summary = Loop(updater, mixture, validator, training, folder).run()
        except RuntimeError as error:
            if "out of memory" not in str(error):  # in torch's words, and in CTranslate2's
                raise
            remedy = "Lower micro_batch_tokens or set gradient_checkpointing=true, and run the same command again."
            raise UserError(f"The GPU ran out of memory. {remedy}") from None
        return summary | {"distilled": {task.source.name: task.distilled_share for task in tasks if task.teacher}}

    def publish(self, folder: Path, direction: Direction, held_out: HeldOut) -> dict[str, Any]:
        """Write the model as it is now into `folder`/model, and score it on the held-out sets."""
        scores = {}
        with durable.replacing_folder(folder / "model") as scratch:
            translator_folder = self._family.write_model(self.model, scratch, direction, self._config.beam)
            self._settings(direction).save(translator_folder)
            translator = Translator(translator_folder, self._config.device)
            for name, pairs in held_out.items():
                scores[name], translations = evaluate(translator, pairs)
                rows = (
                    {"source": pair.source, "target": pair.target, "hypothesis": own}
                    for pair, own in zip(pairs, translations, strict=True)
                )
                lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
                durable.write_file(folder / f"{name}.jsonl", lines.encode())
            self.provenance.save(scratch)
            card = model_card(direction, self.provenance, scores)
            (scratch / "README.md").write_text(card, encoding="utf-8")
        return scores

    def _settings(self, direction: Direction) -> TranslatorSettings:
        # A zero-shot direction goes through every task that was trained.
        ratios = self.provenance.length_ratios
        ratio = ratios.get(str(direction)) or math.prod(ratios.values())
        config, framing = self._config, self._family.framing(direction)
        return TranslatorSettings(
            *direction,
            *framing,
            config.beam,
            config.bleu_tokenizer,
            ratio,
            self._max_tokens,
            self.model.shape.positions,
        )
