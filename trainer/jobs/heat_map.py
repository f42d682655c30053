"""Validation BLEU over two keys of a sweep, as in the paper's Figure 3."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure

from cache_tools.commands.pages.page import new_chart
from trainer.jobs.grid import Point

_SYMBOLS = {"distill.weight": "λ", "distill.temperature": "τ"}


def heat_map(points: Sequence[Point], bleus: Sequence[float]) -> Figure:
    """λ and τ if they are swept, or else the first keys. A cell is a mean over seeds, and the best over other keys."""
    swept = sorted(points[0].values, key=lambda key: (key == "seed", key not in _SYMBOLS, _SYMBOLS.get(key, "")))
    across, up = [*([key for key in swept if key != "seed"] or swept), ""][:2]
    columns, rows = (list(dict.fromkeys(point.values.get(key, "") for point in points)) for key in (across, up))
    cells: defaultdict[tuple[int, int, str], list[float]] = defaultdict(list)
    for point, bleu in zip(points, bleus, strict=True):
        place = rows.index(point.values.get(up, "")), columns.index(point.values[across])
        cells[*place, str(point.values | {"seed": ""})].append(bleu)
    grid = np.zeros((len(rows), len(columns)))
    for (row, column, _), by_seed in cells.items():
        grid[row, column] = max(grid[row, column], fmean(by_seed))

    figure, axes = new_chart(*(f"{_SYMBOLS[key]} ({key})" if key in _SYMBOLS else key for key in (across, up)))
    image = axes.imshow(grid, cmap="Blues", origin="lower", aspect="auto")
    figure.colorbar(image, label="valid BLEU")
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)
    for (row, column), bleu in np.ndenumerate(grid):
        colour = "white" if bleu > grid.min() + 0.6 * np.ptp(grid) else "black"
        axes.text(column, row, f"{bleu:.2f}", ha="center", va="center", color=colour)
    return figure
