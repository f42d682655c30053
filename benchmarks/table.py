"""The rows that `make bench` prints."""

from typing import NamedTuple


class Row(NamedTuple):
    work: str
    ours: str
    against: str = ""
    theirs: str = ""
    ratio: str = ""

    def __str__(self) -> str:
        return "| " + " | ".join(self) + " |"


def rates(work: str, unit: str, ours: float, against: str, theirs: float) -> Row:
    return Row(work, f"{_rounded(ours)} {unit}/s", against, _rounded(theirs), f"{ours / theirs:.2f}×")


def times(work: str, ours: float, against: str, theirs: float) -> Row:
    return Row(work, f"{_rounded(ours)} s", against, _rounded(theirs), f"{theirs / ours:.2f}×")


def _rounded(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


HEADER = f"{Row('Work', 'Stillhouse', 'Against', 'Theirs', 'Ratio')}\n|---|--:|---|--:|--:|"
