"""A report as one file, with no script and nothing to fetch. All that fills a template is escaped."""

import base64
import io
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cache_tools.errors import UserError
from cache_tools.storage import durable

_MARK = b'<meta name="generator" content="Stillhouse">'
# A run's name may hold a dollar sign, or a script that only the browser has a font for.
matplotlib.rcParams.update({"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "stillhouse"})


def new_chart(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.6, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def as_svg(figure: Figure) -> bytes:
    drawn = io.BytesIO()
    figure.savefig(drawn, format="svg", metadata={"Date": None})
    return drawn.getvalue()


def refuse_foreign_file(out: Path) -> None:
    if out.exists():
        with out.open("rb") as file:
            if _MARK not in file.read(1024):
                raise UserError(
                    f"{out} exists and is not an earlier report, so it was left alone. Choose another name."
                )


def write_page(out: Path, package: str, template: str, **values: Any) -> None:
    refuse_foreign_file(out)
    loader = ChoiceLoader([PackageLoader(name, "") for name in (package, "cache_tools.commands.pages")])
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.filters["image"] = lambda figure: f"data:image/svg+xml;base64,{base64.b64encode(as_svg(figure)).decode()}"
    durable.write_file(out, templates.get_template(template).render(values).encode())
