"""Running a pipeline in its folder, and leaving the model, the report and the result there."""

import shutil
from pathlib import Path
from typing import Literal

from cache_tools.commands.pages.page import refuse_foreign_file
from cache_tools.errors import UserError
from cache_tools.reporting import log
from cache_tools.storage import durable
from stillhouse.pipeline import Pipeline
from stillhouse.projection import Projection
from stillhouse.report import write_report
from stillhouse.request import RunRequest
from stillhouse.result import Result
from trainer.evaluation.comparison import Comparison
from trainer.evaluation.systems import experiment_of
from trainer.runs.run_folder import PIPELINE_RECORD, RunFolder


def plan(request: RunRequest) -> str:
    _refuse_foreign(request.out)
    return str(Projection(Pipeline(request)))


def run(request: RunRequest) -> Result:
    out = request.out
    _refuse_foreign(out)
    pipeline = Pipeline(request)
    log.info("%s\n", Projection(pipeline))
    durable.create_file(out / PIPELINE_RECORD, b'{"format_version": 1}\n')
    with (out / PIPELINE_RECORD).open() as record:
        durable.lock(record, f"Another process is running in {out}.")
        # Until this run ends, the folder must not pass an earlier run's model off as its own.
        (out / "result.json").unlink(missing_ok=True)
        for stage in pipeline.stages.values():
            stage.run()
        return _finish(pipeline, out)


def _refuse_foreign(out: Path) -> None:
    if not (out / PIPELINE_RECORD).exists() and durable.holds_files(out):
        raise UserError(
            f"{out} exists and stillhouse run did not write it, so it was left alone. Choose another --out."
        )
    refuse_foreign_file(out / "report.html")


def _finish(pipeline: Pipeline, out: Path) -> Result:
    runs = {name: pipeline.stages[name].folder / "run" for name in ("baseline", "student")}
    scores = {name: pipeline.stages[name].record["result"]["scores"] for name in runs}
    is_better = scores["student"]["valid"]["bleu"] > scores["baseline"]["valid"]["bleu"]
    exported: Literal["student", "baseline"] = "student" if is_better else "baseline"
    chosen = RunFolder(runs[exported])
    with durable.replacing_folder(out / "model") as scratch:
        shutil.copytree(chosen.model, scratch, dirs_exist_ok=True)
    # With these, `nmt evaluate` can count a test set's overlap with the training data.
    durable.write_file(RunFolder(out).trained_sentences, chosen.trained_sentences.read_bytes())

    experiment = experiment_of(list(runs.items()), "test")
    p_value = Comparison.of(experiment).systems[1].scores["bleu"].p_value
    assert p_value is not None
    tested = {name: own["test"] for name, own in scores.items()}
    result = Result(out / "model", out / "report.html", exported, tested, p_value)
    write_report(pipeline, experiment, result)
    stages = {name: {"folder": f"stages/{stage.id}", **stage.record} for name, stage in pipeline.stages.items()}
    durable.write_json(
        out / "result.json", {"exported": exported, "scores": tested, "p_value": p_value, "stages": stages}
    )
    return result
