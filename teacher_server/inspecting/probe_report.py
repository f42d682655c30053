"""What a probe found, as a table and as a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

from tabulate import tabulate

from cache_tools.reporting import format_bytes, format_seconds
from cache_tools.text.languages import base_code, english_name

# Rules of thumb. Chinese and Japanese score lower in chrF at the same quality.
_LEAST_CHRF, _LEAST_CHRF_UNSPACED = 25.0, 12.0
_LEAST_SAVING = 0.10  # of the bits, from seeing the source
_LEAST_PAIRS = 16  # the spread of fewer says little


@dataclass(frozen=True)
class PromptReport:
    prompt: str
    bits_per_byte: float
    gold_in_top_k: float
    chrf: float | None  # None for a prompt that hides the source
    tokens_per_word: float
    projected_seconds: float
    projected_bytes: int
    pairs: int
    chrf_margin: float = 0  # half the width of its 95% interval
    can_be_cached: bool = True  # a cache has no retrieved shots


def verdict(reports: Sequence[PromptReport], target_lang: str) -> tuple[bool | None, str]:
    """Whether the teacher is likely to help, and why. None if the sample cannot tell."""
    language = english_name(target_lang)
    informed = [report for report in reports if report.chrf is not None]
    if not informed:
        return False, "No prompt showed the teacher the source, so it can serve only as a language model."
    predicting = min((one for one in informed if one.can_be_cached), key=lambda report: report.bits_per_byte)
    writing = max(informed, key=lambda report: report.chrf or 0)
    saving = 1 - predicting.bits_per_byte / next(report.bits_per_byte for report in reports if report.chrf is None)
    evidence = (
        f"its own translations reach chrF {writing.chrf:.1f} ± {writing.chrf_margin:.1f} ({writing.prompt}), and "
        f"seeing the source saves it {saving:.0%} of its bits ({predicting.prompt})"
    )
    lead = (writing.chrf or 0) - (_LEAST_CHRF_UNSPACED if base_code(target_lang) in ("zh", "ja") else _LEAST_CHRF)
    if writing.pairs < _LEAST_PAIRS or abs(lead) < writing.chrf_margin:
        return None, f"{writing.pairs} pairs are too few to judge this teacher: {evidence}. Raise --sample."
    if lead < 0 or saving < _LEAST_SAVING:
        return (
            False,
            f"This teacher is too weak in {language} to help: {evidence}. Try a larger or more multilingual one.",
        )
    return True, f"This teacher is likely to help in {language}: {evidence}."


def describe(reports: Sequence[PromptReport], top_k: int) -> str:
    rows: list[tuple[str, ...]] = [
        ("prompt", "bits/byte", f"gold in top {top_k}", "own chrF", "tokens/word", "time", "size")
    ]
    for report in reports:
        chrf = "-" if report.chrf is None else f"{report.chrf:.1f} ± {report.chrf_margin:.1f}"
        quality = (f"{report.bits_per_byte:.3f}", f"{report.gold_in_top_k:.1%}", chrf, f"{report.tokens_per_word:.2f}")
        cost = format_seconds(report.projected_seconds), format_bytes(report.projected_bytes)
        rows.append((report.prompt, *quality, *(cost if report.can_be_cached else ("-", "-"))))
    return tabulate(rows, "firstrow", "plain", colalign=["left", *["right"] * 6], disable_numparse=True)
