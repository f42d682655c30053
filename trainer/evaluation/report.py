"""A comparison as one HTML page, with learning curves and translations side by side."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cache_tools.commands.pages.page import new_chart, write_page
from cache_tools.corpus.reader import seeded_sample
from trainer.evaluation.comparison import Comparison
from trainer.evaluation.systems import Experiment
from trainer.evaluation.table import cells, notes

_SHOWN_PAIRS = 200
_STYLES = ("-", "--", ":")  # for when the ten colours run out


def write_report(experiment: Experiment, comparison: Comparison, out: Path) -> None:
    write_page(
        out,
        "trainer.evaluation",
        "report.html",
        experiment=experiment,
        table=cells(comparison),
        notes=notes(comparison),
        charts={
            name: _curves(experiment, key, name)
            for key, name in (("bleu", "greedy valid BLEU"), ("loss", "valid loss"))
        },
        shown=seeded_sample(len(experiment.pairs), _SHOWN_PAIRS),
    )


def _curves(experiment: Experiment, key: str, name: str) -> Figure:
    figure, axes = new_chart("epoch", name)
    legend: dict[str, Line2D] = {}
    for number, system in enumerate(experiment.systems):
        for curve in (output.curve for output in system.outputs if output.curve):
            points = [row["epoch"] for row in curve], [row[key] for row in curve]
            [legend[system.name]] = axes.plot(*points, f".C{number % 10}{_STYLES[number // 10 % 3]}", linewidth=1)
    axes.legend(legend.values(), legend.keys(), fontsize="small", frameon=False)
    return figure
