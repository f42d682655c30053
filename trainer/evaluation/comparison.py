"""Each system's scores over its seeds, and whether it differs from the first by more than chance."""

import logging
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, Self

from sacrebleu.metrics.chrf import CHRF
from sacrebleu.significance import PairedTest

from trainer.evaluation.comet import comet_scores
from trainer.evaluation.scoring import bleu_metric, count_lost
from trainer.evaluation.systems import Experiment

RESAMPLES = 1000


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None  # the sample's; None for one run
    by_run: list[float]
    p_value: float | None  # against the baseline

    @classmethod
    def of(cls, values: list[float], p_value: float | None = None) -> Self:
        return cls(fmean(values), stdev(values) if len(values) > 1 else None, values, p_value)


@dataclass(frozen=True)
class Row:
    name: str
    runs: list[str]
    scores: dict[str, Spread]
    overlap: int  # the most of any of its runs
    lost: dict[str, int]  # what `count_lost` gives for its median seed


@dataclass(frozen=True)
class Comparison:
    held_out: str
    pairs: int
    signatures: dict[str, str]
    systems: list[Row]

    @classmethod
    def of(cls, experiment: Experiment, comet_model: str | None = None, device: str = "auto") -> Self:
        references = [pair.target for pair in experiment.pairs]
        bleu = bleu_metric(experiment.target_lang, experiment.bleu_tokenizer, references)
        metrics: dict[str, Any] = {"bleu": bleu, "chrf": CHRF(references=[references])}
        rows = [
            Row(
                system.name,
                [str(one.path) for one in system.outputs],
                {},
                max(one.overlap for one in system.outputs),
                count_lost(system.typical.translations, experiment.pairs),
            )
            for system in experiment.systems
        ]
        for key, metric in metrics.items():
            for row, system, p_value in zip(rows, experiment.systems, _p_values(experiment, metric), strict=True):
                values = [metric.corpus_score(output.translations, None).score for output in system.outputs]
                row.scores[key] = Spread.of(values, p_value)
        signatures = {key: str(metric.get_signature()) for key, metric in metrics.items()}
        if comet_model:
            outputs = [output.translations for system in experiment.systems for output in system.outputs]
            means = iter(comet_scores(comet_model, experiment.pairs, outputs, device))
            for row in rows:
                row.scores["comet"] = Spread.of([next(means) for _ in row.runs])
            signatures["comet"] = comet_model
        return cls(experiment.held_out, len(references), signatures, rows)


def _p_values(experiment: Experiment, metric: Any) -> list[float | None]:
    """sacreBLEU's paired bootstrap, between the systems' typical seeds."""
    logging.getLogger("sacrebleu").setLevel(logging.ERROR)
    outputs = [system.typical.translations for system in experiment.systems]
    if len(outputs) == 1:
        return [None]
    named = [(str(number), translations) for number, translations in enumerate(outputs)]
    _, results = PairedTest(named, {"metric": metric}, None, test_type="bs", n_samples=RESAMPLES)()  # type: ignore[arg-type]
    found: Any = next(column for name, column in results.items() if name != "System")
    # sacreBLEU counts only resamples that differ by more than the whole set does, so it finds a tie significant.
    return [None, *(1.0 if one.score == found[0].score else float(one.p_value) for one in found[1:])]
