"""What a probe found, as a table and as a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from tabulate import tabulate

from cache_tools.reporting import format_bytes
from cache_tools.text.languages import base_code, english_name

# Rules of thumb. Chinese and Japanese score lower in chrF at the same quality.
_LEAST_CHRF, _LEAST_CHRF_UNSPACED = 25.0, 12.0
_LEAST_SAVING = 0.10  # of the bits, from seeing the source


@dataclass(frozen=True)
class PromptReport:
    prompt: str
    bits_per_byte: float
    gold_in_top_k: float
    chrf: float | None  # None for a prompt that hides the source
    tokens_per_word: float
    projected_seconds: float
    projected_bytes: int


def verdict(reports: Sequence[PromptReport], target_lang: str) -> tuple[bool, str]:
    """Whether the teacher is likely to help, and why."""
    language = english_name(target_lang)
    informed = [report for report in reports if report.chrf is not None]
    if not informed:
        return False, "No prompt showed the teacher the source, so it can serve only as a language model."
    best = min(informed, key=lambda report: report.bits_per_byte)
    chrf = max(report.chrf or 0 for report in informed)
    saving = 1 - best.bits_per_byte / next(report.bits_per_byte for report in reports if report.chrf is None)
    evidence = f"its own translations reach chrF {chrf:.1f}, and seeing the source saves it {saving:.0%} of its bits"
    if (
        chrf < (_LEAST_CHRF_UNSPACED if base_code(target_lang) in ("zh", "ja") else _LEAST_CHRF)
        or saving < _LEAST_SAVING
    ):
        return (
            False,
            f"This teacher is too weak in {language} to help: {evidence}. Try a larger or more multilingual one.",
        )
    return True, f"This teacher is likely to help in {language}: {evidence}. The {best.prompt} prompt predicts best."


def describe(reports: Sequence[PromptReport], top_k: int) -> str:
    rows = [("prompt", "bits/byte", f"gold in top {top_k}", "own chrF", "tokens/word", "time", "size")]
    for report in reports:
        chrf = "-" if report.chrf is None else f"{report.chrf:.1f}"
        quality = (f"{report.bits_per_byte:.3f}", f"{report.gold_in_top_k:.1%}", chrf, f"{report.tokens_per_word:.2f}")
        duration = timedelta(seconds=round(report.projected_seconds))
        rows.append((report.prompt, *quality, str(duration), format_bytes(report.projected_bytes)))
    return tabulate(rows, "firstrow", "plain", colalign=["left", *["right"] * 6], disable_numparse=True)
