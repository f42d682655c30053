"""Which two columns of a table, or keys of a record, hold the source and the target."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from cache_tools.errors import UserError
from cache_tools.languages import code_of_name, matching_codes, own_name, parse_language

HOW_TO_CHOOSE = "Choose them with --columns SOURCE,TARGET (columns: in a config), by name or by number from 1"
_ROLES = (
    {"source", "src", "original", "input"},
    {"target", "tgt", "trg", "translation", "translated", "reference", "output"},
)
_KIND = "(?:text|sentence|segment|translation|word)s?"
_FILLER = re.compile(rf"^{_KIND}[ _.-]+|(?:[ _./-]+{_KIND})+$| ?\([^()]*\)$")
_NOT_A_SENTENCE = re.compile(r"[-+]?[\d.,:/ %e-]+|\[.*\]|(?:https?://|www\.)\S+|url\d*|CC-BY .*|[A-Za-z]+[-_]?\d+")


class AmbiguousColumnsError(UserError):
    """The caller adds the file and the line."""


@dataclass(frozen=True)
class Wanted:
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
    def numbers(self) -> tuple[int, int] | None:
        """The columns that were chosen by number, counted from 0."""
        if self.columns and all(column.isdecimal() for column in self.columns):
            return int(self.columns[0]) - 1, int(self.columns[1]) - 1
        return None

    def named_in(self, header: Sequence[str]) -> tuple[int, int] | None:
        """The two columns that a header gives for the sides, or None if it names no such pair."""
        names = [name.strip().casefold() for name in header]
        if self.columns and not self.numbers:
            choices = [[[at for at, name in enumerate(names) if name == column] for column in self.columns]]
        else:
            labels = [_FILLER.sub("", name) for name in names]
            by_language = [_columns_in(language, labels) for language in (self.source_lang, self.target_lang)]
            by_role = [[at for at, label in enumerate(labels) if label in role] for role in _ROLES]
            choices = [by_language, by_role]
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

    def looks_like_header(self, row: Sequence[str]) -> bool:
        """Whether a row names languages, though not both of the wanted ones."""
        labels = [_FILLER.sub("", name.strip().casefold()) for name in row]
        wanted = any(_columns_in(language, labels) for language in (self.source_lang, self.target_lang))
        # Most three-letter words are the code of some language, so those count only beside a wanted one.
        code = re.compile(r"[a-z]{2,3}([-_]\w+)?" if wanted else r"[a-z]{2}([-_]\w+)?")
        codes = {label if code.fullmatch(label) and parse_language(label) else code_of_name(label) for label in labels}
        # Many words are also the name of some language, so a name alone counts only for the widely used ones.
        named = any(len(code_of_name(label) or "") == 2 for label in labels)
        autonyms = {own_name(language).casefold() for language in (self.source_lang, self.target_lang)}
        return len(codes - {None}) >= 2 or named or not autonyms.isdisjoint(labels)

    def names_a_side(self, header: Sequence[str]) -> bool:
        """Whether the sides were given by option or by language, and not just as "source" and "target"."""
        labels = [_FILLER.sub("", name.strip().casefold()) for name in header]
        return bool(self.columns or _columns_in(self.source_lang, labels))

    def absent_from(self, header: Sequence[str]) -> str:
        sought = self.columns or (self.source_lang, self.target_lang)
        found = ", ".join(repr(name[:40]) for name in header[:12])
        return f"expected columns for {sought[0]} and {sought[1]}, but found {found}. {HOW_TO_CHOOSE}"


def _columns_in(language: str, labels: Sequence[str]) -> list[int]:
    autonym = own_name(language).casefold()
    codes = [
        language if label == autonym else label if parse_language(label) else code_of_name(label) or ""
        for label in (label if len(label) < 40 else "" for label in labels)
    ]
    matches = matching_codes(language, codes)
    return [at for at, code in enumerate(codes) if code in matches]


def sentence_columns(rows: Sequence[Sequence[str]], width: int) -> list[int]:
    """The columns of a headerless table that hold more than numbers, ids, addresses or attributions."""
    return [
        at
        for at in range(width)
        if any(not _NOT_A_SENTENCE.fullmatch(cell) for row in rows if at < len(row) and (cell := row[at].strip()))
    ]
