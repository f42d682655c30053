"""The one page that says what a run did and what it gained."""

import heapq

from sacrebleu.metrics.chrf import CHRF

from cache_tools.commands.pages.page import write_page
from cache_tools.reporting import format_seconds
from cache_tools.text.languages import english_name
from stillhouse.pipeline import Pipeline
from stillhouse.result import Result
from trainer.evaluation.systems import Experiment

_WORST = 20


def write_report(pipeline: Pipeline, experiment: Experiment, result: Result) -> None:
    translations = {system.name: system.typical.translations for system in experiment.systems}[result.exported]
    chrf = CHRF()
    scored = (
        (chrf.sentence_score(translation, [pair.target]).score, pair, translation)
        for pair, translation in zip(experiment.pairs, translations, strict=True)
    )
    records = {name: stage.record for name, stage in pipeline.stages.items()}
    write_page(
        result.report,
        "stillhouse",
        "report.html",
        languages=" to ".join(map(english_name, pipeline.request.data.corpus.languages)),
        teacher=pipeline.teacher.name,
        result=result,
        stages={name: record["result"] for name, record in records.items()},
        dropped_list=f"stages/{pipeline.stages['clean'].id}/dropped.jsonl",
        times={name: format_seconds(record["seconds"]) for name, record in records.items()},
        worst=heapq.nsmallest(_WORST, scored),
    )
