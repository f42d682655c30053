"""Loss and greedy BLEU on each validation set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch

from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError
from cache_tools.storage import durable
from trainer import ranks
from trainer.data.batch import micro_batches
from trainer.data.sources import Direction
from trainer.evaluation.scoring import bleu_metric
from trainer.inference.loading import load_translator
from trainer.inference.translate import TranslatorSettings
from trainer.models.family import Family, Trainable
from trainer.training.updater import Updater

_SAMPLES = 2
Samples = dict[str, list[tuple[str, str]]]  # for each task, a few sources and their translations


class Validation(NamedTuple):
    scores: dict[str, Any]
    samples: Samples


@dataclass(frozen=True)
class ValidationSet:
    pairs: Sequence[Pair]
    settings: TranslatorSettings


class HeldOutLoss:
    def __init__(
        self, family: Trainable, pairs: Sequence[Pair], direction: Direction, max_tokens: int, batch_tokens: int
    ) -> None:
        encoded = family.encode(pairs, direction)
        fitting = np.flatnonzero(np.maximum(encoded.source_lengths, encoded.target_lengths) <= max_tokens)
        if not len(fitting):
            raise UserError(f"Every validation pair of {direction} is over max_tokens.")
        self._own, self._tokens = encoded.select(fitting[ranks.share()]), int(encoded.target_lengths[fitting].sum())
        self._start_id, self._batch_tokens = family.start_id(direction), batch_tokens

    def __call__(self, updater: Updater) -> float:
        batches = micro_batches(self._own, self._start_id, self._batch_tokens, updater.device)
        return sum(ranks.gathered(float(sum(map(updater.negative_log_likelihood, batches))))) / self._tokens


class Validator:
    def __init__(self, family: Family, sets: Mapping[Direction, ValidationSet], most_tokens: int, folder: Path) -> None:
        self._family, self._sets = family, sets
        self._scratch = folder / f"validation-{ranks.rank()}"
        self._losses, self._metrics = {}, {}
        for direction, chosen in sets.items():
            self._losses[direction] = HeldOutLoss(
                family, chosen.pairs, direction, chosen.settings.max_tokens, most_tokens
            )
            references = [pair.target for pair in chosen.pairs]
            self._metrics[direction] = bleu_metric(direction.target, chosen.settings.bleu_tokenizer, references)

    def __call__(self, updater: Updater) -> Validation:
        """`loss` and `bleu` are means over the sets."""
        tasks: dict[str, dict[str, Any]] = {}
        samples: Samples = {}
        for direction, chosen in self._sets.items():
            shares = ranks.gathered(self._translate(updater, direction, chosen.pairs[ranks.share()]))
            translations = [shares[at % len(shares)][at // len(shares)] for at in range(len(chosen.pairs))]
            tasks[str(direction)] = {
                "loss": self._losses[direction](updater),
                "bleu": self._metrics[direction].corpus_score(translations, None).score,
            }
            samples[str(direction)] = list(
                zip((pair.source for pair in chosen.pairs), translations[:_SAMPLES], strict=False)
            )
        means = {key: fmean(task[key] for task in tasks.values()) for key in ("loss", "bleu")}
        return Validation(means | {"tasks": tasks}, samples)

    def _translate(self, updater: Updater, direction: Direction, pairs: Sequence[Pair]) -> list[str]:
        with durable.scratch_folder(self._scratch) as folder:
            self._family.write_translator(updater.averaged, folder, direction)
            torch.cuda.empty_cache()  # CTranslate2 has an allocator of its own
            translator = load_translator(folder, self._sets[direction].settings, str(updater.device))
        return translator.translate([pair.source for pair in pairs], beam=1)
