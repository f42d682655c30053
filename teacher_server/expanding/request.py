"""What a user can ask of `teacher expand`, with each default. This module imports quickly."""

from dataclasses import dataclass

from cache_tools.errors import UserError
from teacher_server.prompting.templates import MAX_SHOTS, RETRIEVED_SHOTS, TRANSLATING_PROMPT

MAX_SYNTHETIC = 2_000_000
_FROM_TEXT = 200_000
_INVENTED_A_PAIR, _MOST_INVENTED = 2, 50_000


@dataclass(frozen=True)
class ExpandRequest:
    source_text: str | None = None  # a monolingual file to translate
    target_text: str | None = None  # one to back-translate
    synthetic: int | None = None  # the most pairs to add
    shots: int | None = None
    prompt: str = TRANSLATING_PROMPT

    def __post_init__(self) -> None:
        if self.synthetic is not None and not 1 <= self.synthetic <= MAX_SYNTHETIC:
            raise UserError(f"--synthetic is {self.synthetic}. Expected 1 to {MAX_SYNTHETIC:,}.")
        if self.shots is not None and not 0 <= self.shots <= MAX_SHOTS:
            raise UserError(f"shots is {self.shots}. Expected 0 to {MAX_SHOTS}.")

    @property
    def invents(self) -> bool:
        return not self.source_text and not self.target_text

    def most_pairs(self, real_pairs: int) -> int:
        return self.synthetic or (min(_INVENTED_A_PAIR * real_pairs, _MOST_INVENTED) if self.invents else _FROM_TEXT)

    def shots_for(self, is_adapted: bool) -> int:
        """An adapted teacher knows the corpus's style without shots, and is several times as fast."""
        return (0 if is_adapted else RETRIEVED_SHOTS) if self.shots is None else self.shots
