"""What a column's heading, or a record's key, says that it holds."""

import re
from collections.abc import Sequence

from cache_tools.text.languages import code_of_label, code_of_name, matching_codes, own_name, parse_language

_SOURCE = (
    "source|src|original|input|msgid|quelle|quell|quelltext|ausgangstext|originaltext|origen|origem|fonte|originale|"
    "bron|brontekst|zdroj|źródło|оригинал|исходный текст|原文|源文|源语言|원문"
)
_TARGET = (
    "target|tgt|trg|translation|translated|reference|output|msgstr|ziel|zieltext|übersetzung|cible|traduction|destino|"
    "traducción|tradução|traduzione|doel|doeltekst|vertaling|překlad|tłumaczenie|перевод|译文|譯文|訳文|目标语言|번역|번역문"
)
_KIND = "(?:texte?|texto|sentence|segment|string|translation|word)s?"
_FILLER = re.compile(rf"^{_KIND}[ _.-]+|(?:[ _./-]+{_KIND})+$")
_REMARK = re.compile(r" ?\([^()]*\)$")
_LANGUAGE = "[ _.-]?(?:lang|language|locale)(?:[ _.-]?(?:code|id))?"
_CAMEL_CASE = re.compile(rf"(?<=[a-z])(?=(?=[A-Z])(?i:{_KIND})$)")


def _label(heading: str) -> str:
    return _FILLER.sub("", _CAMEL_CASE.sub(" ", heading.strip()).casefold())


def _matching(pattern: str, header: Sequence[str]) -> list[int]:
    return [at for at, heading in enumerate(header) if re.fullmatch(pattern, _label(_REMARK.sub("", heading)))]


def role_columns(header: Sequence[str]) -> tuple[list[int], list[int]]:
    """Returns the columns that are headed as a source, and those headed as a target."""
    return _matching(f"(?:{_SOURCE})(?:{_KIND})?", header), _matching(f"(?:{_TARGET})(?:{_KIND})?", header)


def language_code_columns(header: Sequence[str]) -> tuple[int, int] | None:
    """Returns the columns that give each row's own source and target language, if there are both."""
    sources, targets = (_matching(f"(?:{role}){_LANGUAGE}", header) for role in (f"{_SOURCE}|from", f"{_TARGET}|to"))
    return (sources[0], targets[0]) if sources and targets else None


def columns_in(language: str, header: Sequence[str]) -> list[int]:
    """Returns the columns that are headed with that language."""
    autonym = own_name(language).casefold()

    def code_of(heading: str) -> str:
        label, remark = _label(_REMARK.sub("", heading)), "".join(_REMARK.findall(heading))
        return language if label == autonym else code_of_label(label + remark) or ""

    codes = [code_of(heading) if len(heading) < 80 else "" for heading in header]
    matches = matching_codes(language, codes)
    return [at for at, code in enumerate(codes) if code in matches]


def names_languages(row: Sequence[str], languages: Sequence[str]) -> bool:
    """Whether a row is a header of languages, though perhaps not of the wanted ones."""
    labels = [_label(_REMARK.sub("", cell)) for cell in row]
    has_wanted = any(columns_in(language, row) for language in languages)
    # Most three-letter words are the code of some language, so those count only beside a wanted one.
    code = re.compile(r"[a-z]{2,3}([-_]\w+)?" if has_wanted else r"[a-z]{2}([-_]\w+)?")
    codes = {label if code.fullmatch(label) and parse_language(label) else code_of_name(label) for label in labels}
    # Many words are also the name of some language, so a name alone counts only for the widely used ones.
    is_named = any(len((code_of_name(label) or "").partition("-")[0]) == 2 for label in labels)
    autonyms = {own_name(language).casefold() for language in languages}
    return len(codes - {None}) >= 2 or is_named or not autonyms.isdisjoint(labels)
