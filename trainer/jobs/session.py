"""The steps that `nmt train` and `nmt pivot` share, from a claimed run folder to a scored model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from cache_tools.corpus.pairs import Pair
from cache_tools.corpus.writing import write_records
from cache_tools.reporting import log
from cache_tools.storage import durable
from trainer import ranks
from trainer.config.schema import Data, RunConfig, Training
from trainer.data.sources import Direction, Source
from trainer.evaluation.model_card import model_card
from trainer.evaluation.scoring import score
from trainer.inference.export import standalone_files
from trainer.inference.loading import load_translator
from trainer.inference.translate import SETTINGS, TranslatorSettings
from trainer.models.family import Family
from trainer.models.transformer import Transformer
from trainer.runs.provenance import Provenance
from trainer.runs.run_folder import Start
from trainer.training.loop import fit, total_updates
from trainer.training.stream import Mixture
from trainer.training.task import Task
from trainer.training.validation import ValidationSet, Validator

HeldOut = Mapping[str, Sequence[Pair]]  # "valid" and "test", where there are any


def open_optional(data: Data | None, direction: Direction, start: Start) -> Source | None:
    return Source.open(data, *direction, start.format_version) if data else None


class Session:
    def __init__(self, config: RunConfig, family: Family, provenance: Provenance) -> None:
        """`provenance` is that of the weights that training starts from."""
        self._config, self._family = config, family
        torch.manual_seed(config.seed)
        self.model: Transformer = family.new_model()
        self._max_tokens = min(config.max_tokens, self.model.shape.positions)
        self.provenance = provenance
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
        family, tasks = self._family, []
        for source in sources:
            cache = source.cache if training.distill.weight else None
            teacher = family.teacher_map(cache, source.direction) if cache else None
            tasks.append(Task(source, family, teacher, self._max_tokens, folder))
        mixture = Mixture(tasks, training, temperature)
        updates = total_updates(training, mixture)
        for task, repeats in zip(tasks, mixture.repeats(updates), strict=True):
            log.info("%s is seen %.3g times in %s updates", task.source.name, repeats, f"{updates:,}")
            self.provenance.length_ratios[str(task.direction)] = task.length_ratio
            self.provenance.has_synthetic_pairs |= bool(task.source.tagged or task.source.synthetic_pairs)
            if task.teacher:
                self.provenance.add_teacher(task.teacher.cache.manifest)
        sets = {direction: ValidationSet(pairs, self._settings(direction)) for direction, pairs in valid.items()}
        validator = Validator(self._family, sets, training.micro_batch_tokens, folder)
        summary = fit(self.model, mixture, validator, training, folder)
        return summary | {"distilled": {task.source.name: task.distilled_share for task in tasks if task.teacher}}

    def publish(
        self, folder: Path, direction: Direction, held_out: HeldOut, overlap: Mapping[str, int]
    ) -> dict[str, Any]:
        """Write the model as it is now into `folder`/model, and score it on the held-out sets."""
        return ranks.by_leader(lambda: self._publish(folder, direction, held_out, overlap))

    def _publish(
        self, folder: Path, direction: Direction, held_out: HeldOut, overlap: Mapping[str, int]
    ) -> dict[str, Any]:
        scores = {}
        with durable.replacing_folder(folder / "model") as scratch:
            translator_folder = self._family.write_model(self.model, scratch, direction, self._config.beam)
            settings = self._settings(direction)
            durable.write_json(translator_folder / SETTINGS, asdict(settings))
            translator = load_translator(translator_folder, settings, str(ranks.own_device(self._config.device)))
            for name, pairs in held_out.items():
                translations = translator.translate([pair.source for pair in pairs])
                scores[name] = score(translations, pairs, direction.target, self._config.bleu_tokenizer)
                scores[name] |= {"beam": self._config.beam, "overlap": overlap[name]}
                rows = (
                    {"source": pair.source, "target": pair.target, "hypothesis": own}
                    for pair, own in zip(pairs, translations, strict=True)
                )
                write_records(folder / f"{name}.jsonl", rows)
            self.provenance.save(scratch)
            for name, content in standalone_files().items():
                (scratch / name).write_bytes(content)
            card = model_card(direction, self.provenance, scores, translator_folder != scratch)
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
