"""What a finished `stillhouse run` gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

_SIGNIFICANT = 0.05


@dataclass(frozen=True)
class Result:
    model: Path
    report: Path
    exported: Literal["student", "baseline"]  # whichever validated better
    scores: dict[str, dict[str, Any]]  # of `baseline` and `student` on the test set, each with `bleu` and `chrf`
    p_value: float  # of their difference in BLEU, by a paired bootstrap

    @property
    def gain(self) -> float:
        """The student's test BLEU, less the baseline's."""
        return float(self.scores["student"]["bleu"] - self.scores["baseline"]["bleu"])

    def __str__(self) -> str:
        baseline, student = self.scores["baseline"], self.scores["student"]
        chance = "more than chance" if self.p_value < _SIGNIFICANT else "within chance"
        choice = (
            "The student was exported."
            if self.exported == "student"
            else "The student did not validate better, so the baseline was exported."
        )
        return (
            f"On {student['pairs']:,} test pairs, the teacher's student scores {student['bleu']:.2f} BLEU and the "
            f"baseline without a teacher {baseline['bleu']:.2f}. The difference of {self.gain:+.2f} is {chance} "
            f"(p = {self.p_value:.3f}). {choice}"
        )
