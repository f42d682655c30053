"""Language codes as people write them: de, DE, deu, de-DE and de_DE are all German."""

from collections.abc import Iterable
from functools import lru_cache

import langcodes

from cache_tools.errors import UserError


@lru_cache(maxsize=1024)
def parse_language(code: str) -> langcodes.Language | None:
    try:
        language = langcodes.Language.get(code).prefer_macrolanguage()
    except ValueError:
        return None
    return language if language.language and langcodes.Language.make(language.language).is_valid() else None


def standard_code(code: str) -> str:
    language = parse_language(code)
    if language is None:
        raise UserError(f"{code!r} is not a language code. Expected an ISO 639 or BCP 47 code such as de or pt-BR.")
    return language.to_tag()


def base_code(code: str) -> str:
    """The language without its script or region."""
    return standard_code(code).partition("-")[0]


def english_name(code: str) -> str:
    language = langcodes.Language.get(standard_code(code))
    return language.display_name() if language.script else language.language_name()


def matching_codes(wanted: str, offered: Iterable[str]) -> list[str]:
    """The offered codes that mean `wanted`: the exact ones, or else those that differ only by saying more or less."""
    asked = langcodes.Language.get(standard_code(wanted))
    found = {code: language for code in offered if (language := parse_language(code))}
    exact = [code for code, language in found.items() if language == asked]
    return exact or [code for code, language in found.items() if _compatible(asked, language)]


def _compatible(first: langcodes.Language, second: langcodes.Language) -> bool:
    details = [(first.script, second.script), (first.territory, second.territory)]
    return first.language == second.language and all(None in pair or pair[0] == pair[1] for pair in details)


@lru_cache(maxsize=1024)
def code_of_name(name: str) -> str | None:
    """The code of a language that is spelled out in English."""
    try:
        language = langcodes.find(name, language="en")
    except LookupError:
        return None
    # The library also matches a name's first words, which would make a language of "English is hard".
    names = {language.language_name().casefold(), language.display_name().casefold()}
    return language.to_tag() if name.casefold() in names else None


def own_name(code: str) -> str:
    return langcodes.Language.get(base_code(code)).autonym()
