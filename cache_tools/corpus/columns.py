"""Which two columns of a table, or keys of a record, hold the source and the target."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from cache_tools.corpus.headings import columns_in, language_code_columns, role_columns
from cache_tools.corpus.pairs import ORIGINS, Pair, Skip
from cache_tools.errors import UserError
from cache_tools.text.languages import code_of_label, is_language

HOW_TO_CHOOSE = "Choose them with --columns SOURCE,TARGET (columns: in a config), by name or by number from 1"


class AmbiguousColumnsError(UserError):
    """The caller adds the file and the line."""


@dataclass(frozen=True)
class ColumnRequest:
    source_lang: str
    target_lang: str
    columns: tuple[str, str] | None = None

    @classmethod
    def parse(cls, source_lang: str, target_lang: str, columns: str | None) -> Self:
        if columns is None:
            return cls(source_lang, target_lang)
        names = [name.strip().casefold() for name in columns.split(",")]
        if len(set(names)) != 2 or len(names) != 2 or {"", "0"} & set(names):
            raise UserError(f"The columns are {columns!r}. Expected two different ones, such as 2,3 or german,english.")
        return cls(source_lang, target_lang, (names[0], names[1]))

    @property
    def languages(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    @property
    def numbers(self) -> tuple[int, int] | None:
        """The columns that were chosen by number, counted from 0."""
        if self.columns and all(column.isdecimal() for column in self.columns):
            return int(self.columns[0]) - 1, int(self.columns[1]) - 1
        return None

    def named_in(self, header: Sequence[str]) -> tuple[int, int] | None:
        """The two columns that a header gives for the sides, or None if it names no such pair."""
        if self.columns and not self.numbers:
            names = [name.strip().casefold() for name in header]
            choices = [tuple([at for at, name in enumerate(names) if name == column] for column in self.columns)]
        else:
            choices = [tuple(columns_in(language, header) for language in self.languages), role_columns(header)]
        for sources, targets in choices:
            if not sources or not targets:
                continue
            if self.numbers:
                return self.numbers
            if len(sources) > 1 or len(targets) > 1 or sources == targets:
                rivals = ", ".join(repr(header[at]) for at in sorted({*sources, *targets}))
                raise AmbiguousColumnsError(f"the columns {rivals} cannot be told apart. {HOW_TO_CHOOSE}")
            return sources[0], targets[0]
        return None

    def names_a_side(self, header: Sequence[str]) -> bool:
        """Whether the sides were given by option or by language, and not just as "source" and "target"."""
        return bool(self.columns or columns_in(self.source_lang, header) or language_code_columns(header))

    def absent_from(self, header: Sequence[str]) -> str:
        sought = self.columns or self.languages
        found = ", ".join(repr(name[:40]) for name in header[:12])
        return f"expected columns for {sought[0]} and {sought[1]}, but found {found}. {HOW_TO_CHOOSE}"

    def oriented(self, pair: Pair, source_label: str, target_label: str) -> Pair | Skip:
        """Returns a pair that states its own languages with the wanted source first. Either label may be empty."""
        is_swapped = _is_swapped(self.languages, (source_label.strip(), target_label.strip()))
        if is_swapped is None:
            return Skip(pair.line, f"not {self.source_lang} and {self.target_lang}")
        return pair.swapped() if is_swapped else pair


@lru_cache(maxsize=4096)
def _is_swapped(languages: tuple[str, str], labels: tuple[str, str]) -> bool | None:
    """Returns None if the labels fit the languages in neither order."""

    def fits(language: str, label: str) -> bool:
        return not label or is_language(language, code_of_label(label) or "")

    if all(map(fits, languages, labels, strict=True)):
        return False
    return True if all(map(fits, languages, labels[::-1], strict=True)) else None


@dataclass(frozen=True)
class Layout:
    """Where a row has its sentences, and the columns that describe them."""

    request: ColumnRequest
    sides: tuple[int, int]
    language_codes: tuple[int, int] | None = None
    origin: int | None = None
    is_reversed: bool = False  # whether the file calls the wanted source its target

    @classmethod
    def of(cls, request: ColumnRequest, sides: tuple[int, int], header: Sequence[str]) -> Self:
        origin = header.index("origin") if "origin" in header else None
        for roles in zip(*role_columns(header), strict=False):
            if set(roles) == set(sides):
                return cls(request, roles, language_code_columns(header), origin, is_reversed=roles != sides)
        return cls(request, sides, None, origin)

    def pair(self, line: int, cells: Sequence[str]) -> Pair | Skip:
        def cell(at: int) -> str:
            return cells[at] if at < len(cells) else ""

        pair = Pair(line, cell(self.sides[0]), cell(self.sides[1]))
        if self.origin is not None and cell(self.origin) in ORIGINS:
            pair = pair._replace(origin=ORIGINS[ORIGINS.index(cell(self.origin))])
        if self.language_codes:
            return self.request.oriented(pair, *map(cell, self.language_codes))
        return pair.swapped() if self.is_reversed else pair
