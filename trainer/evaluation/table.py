"""A comparison as text, JSON, Markdown or LaTeX. A system's name stays text in each."""

import json
import re
from dataclasses import asdict

from tabulate import tabulate

from cache_tools.reporting import printable
from trainer.evaluation.comparison import RESAMPLES, Comparison, Row, Spread
from trainer.evaluation.scoring import METRIC_NAMES, MUST_SURVIVE, format_score

_OVERLAP_NOTE = "Overlap is the number of those pairs that share a sentence with the training data."
_LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


def cells(comparison: Comparison) -> list[list[str]]:
    """The header, then a row for each system."""
    baseline, has_overlap = comparison.systems[0], any(row.overlap for row in comparison.systems)
    at_stake = [name for name in MUST_SURVIVE if baseline.lost[name]]

    def of_row(row: Row) -> list[str]:
        bleu = row.scores["bleu"]
        gain = "" if row is baseline else f"{bleu.mean - baseline.scores['bleu'].mean:+.2f}"
        chance = "" if bleu.p_value is None else f"{bleu.p_value:.3f}"
        spreads, overlap = map(_spread, row.scores, row.scores.values(), strict=True), [str(row.overlap)] * has_overlap
        lost = [f"{row.lost[f'lost_{name}']} of {row.lost[name]}" for name in at_stake]
        return [printable(row.name), str(len(row.runs)), *spreads, gain, chance, *lost, *overlap]

    header = ["System", "Runs", *(METRIC_NAMES[key] for key in baseline.scores), "BLEU gain", "p"]
    header += [f"Lost {name}" for name in at_stake]
    return [header + ["Overlap"] * has_overlap, *map(of_row, comparison.systems)]


def notes(comparison: Comparison) -> list[str]:
    return [
        f"{comparison.pairs:,} {comparison.held_out} pairs. Mean ± standard deviation over seeds. p is for BLEU "
        f"against the first system: a paired bootstrap of {RESAMPLES:,} resamples, between the median seeds.",
        *([_OVERLAP_NOTE] if any(row.overlap for row in comparison.systems) else []),
        *(f"{METRIC_NAMES[key]}: {signature}" for key, signature in comparison.signatures.items()),
    ]


def render(comparison: Comparison, style: str) -> str:
    if style == "json":
        return json.dumps(asdict(comparison), indent=2, ensure_ascii=False)
    return "\n".join(
        {"text": _text, "markdown": _markdown, "latex": _latex}[style](cells(comparison), notes(comparison))
    )


def _spread(metric: str, spread: Spread) -> str:
    deviation = "" if spread.deviation is None else f" ± {format_score(metric, spread.deviation)}"
    return format_score(metric, spread.mean) + deviation


def _table(rows: list[list[str]], table_format: str) -> str:
    header, *body = rows
    alignments = ["left", *["right"] * (len(header) - 1)]
    return tabulate(body, header, table_format, colalign=alignments, disable_numparse=True)


def _text(rows: list[list[str]], below: list[str]) -> list[str]:
    return [_table(rows, "plain"), "", *below]


def _markdown(rows: list[list[str]], below: list[str]) -> list[str]:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)

    return [_table([list(map(escaped, row)) for row in rows], "pipe"), *(f"\n{escaped(note)}" for note in below)]


def _latex(rows: list[list[str]], below: list[str]) -> list[str]:
    escaped = [[cell.translate(str.maketrans(_LATEX)) for cell in row] for row in rows]
    return [_table(escaped, "latex_raw"), *(f"% {printable(note)}" for note in below)]
