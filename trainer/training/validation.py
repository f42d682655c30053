"""Loss and greedy BLEU on each validation set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from cache_tools import durable
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError
from trainer.data.batch import micro_batches
from trainer.data.encoded import Encoded
from trainer.data.sources import Direction
from trainer.inference.scoring import bleu_metric
from trainer.inference.translator import Translator, TranslatorSettings
from trainer.models.family import Family
from trainer.training.updater import Updater

_SAMPLES = 2


@dataclass(frozen=True)
class ValidationSet:
    pairs: Sequence[Pair]
    settings: TranslatorSettings


class Validator:
    def __init__(self, family: Family, sets: Mapping[Direction, ValidationSet], most_tokens: int, folder: Path) -> None:
        self._family, self._sets, self._most_tokens = family, sets, most_tokens
        self._scratch = folder / "validation"
        self._encoded, self._metrics = {}, {}
        for direction, chosen in sets.items():
            encoded = Encoded.of(*family.encode(chosen.pairs, direction))
            fits = np.maximum(encoded.source_lengths, encoded.target_lengths) <= chosen.settings.max_tokens
            if not fits.any():
                raise UserError(f"Every validation pair of {direction} is over max_tokens.")
            self._encoded[direction] = encoded.select(np.flatnonzero(fits))
            references = [pair.target for pair in chosen.pairs]
            self._metrics[direction] = bleu_metric(direction.target, chosen.settings.bleu_tokenizer, references)

    def __call__(self, updater: Updater) -> dict[str, Any]:
        """`loss` and `bleu` are means over the sets."""
        tasks: dict[str, dict[str, Any]] = {}
        for direction, chosen in self._sets.items():
            with durable.scratch_folder(self._scratch) as folder:
                self._family.write_translator(updater.model, folder, direction)
                torch.cuda.empty_cache()  # CTranslate2 has an allocator of its own
                translator = Translator(folder, str(updater.device), chosen.settings)
            translations = translator.translate([pair.source for pair in chosen.pairs], beam=1)
            del translator  # its copy of the weights
            tasks[str(direction)] = {
                "loss": self._loss(updater, direction),
                "bleu": self._metrics[direction].corpus_score(translations, None).score,
                "samples": [
                    [pair.source, own] for pair, own in zip(chosen.pairs[:_SAMPLES], translations, strict=False)
                ],
            }
        return {key: fmean(task[key] for task in tasks.values()) for key in ("loss", "bleu")} | {"tasks": tasks}

    def _loss(self, updater: Updater, direction: Direction) -> float:
        encoded = self._encoded[direction]
        batches = micro_batches(encoded, self._family.start_id(direction), self._most_tokens, updater.device)
        return float(sum(map(updater.negative_log_likelihood, batches))) / len(encoded.target_ids)
