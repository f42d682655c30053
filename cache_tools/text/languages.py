"""Language codes as people write them: de, DE, deu, de-DE and de_DE are all German."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

import langcodes
from langcodes import Language

from cache_tools.errors import UserError

# The library would turn these into a neighbour: Montenegrin into Serbian, Dari into Persian, Twi and Fanti into Akan.
_KEPT_APART = {"cnr", "prs", "swc", "tw", "twi", "fat"}


@lru_cache(maxsize=1024)
def parse_language(code: str) -> Language | None:
    try:
        language, written = Language.get(code), Language.get(code, normalize=False)
    except ValueError:
        return None
    if not language.language or not Language.make(language.language).is_valid():
        return None
    if written.language in _KEPT_APART:
        return language if language.language in _KEPT_APART else written
    # A two-letter code stands for its standard variety, such as zh for Mandarin.
    broader = language.prefer_macrolanguage()
    return broader if len(broader.language or "") == 2 else language


def _language(code: str) -> Language:
    if (language := parse_language(code)) is None:
        raise UserError(f"{code!r} is not a language code. Expected an ISO 639 or BCP 47 code such as de or pt-BR.")
    return language


def standard_code(code: str) -> str:
    return _language(code).to_tag()


def macrolanguage(code: str) -> Language:
    """Returns the widest language that a code belongs to, with the code's script and region."""
    return Language.get(standard_code(code)).prefer_macrolanguage()


def base_code(code: str) -> str:
    """Returns the code of the macrolanguage, without a script or a region."""
    return str(macrolanguage(code).language)


def closest_codes(code: str) -> list[str]:
    """Returns a language's code, and then those that say less: zh-CN, zh-Hans and zh."""
    language = _language(code)
    broader = [Language.make(language.language, script=script) for script in (_script(language), None)]
    return list(dict.fromkeys(one.to_tag() for one in (language, *broader)))


def english_name(code: str) -> str:
    """Returns a name that keeps the variety: Traditional Chinese for zh-TW, and Brazilian Portuguese for pt-BR."""
    from language_data.names import code_to_names  # slow to import

    language = _language(code)
    spoken = Language.make(language.language, script=_script(language))
    for tag in (language.to_tag(), spoken.to_tag()):
        if name := code_to_names(tag).get("en"):
            break
    else:
        name = spoken.display_name()
    is_usual_region = tag == language.to_tag() or language.territory in (None, spoken.maximize().territory)
    return str(name) if is_usual_region else f"{name} ({language.territory_name()})"


def matching_codes(wanted: str, offered: Iterable[str]) -> list[str]:
    """The offered codes that mean `wanted`: the exact ones, or else those that differ only by saying more or less."""
    asked = _language(wanted)
    found = {code: language for code in offered if (language := parse_language(code))}
    exact = [code for code, language in found.items() if language == asked]
    return exact or [code for code, language in found.items() if _compatible(asked, language)]


def is_language(wanted: str, code: str) -> bool:
    return bool(matching_codes(wanted, [code]))


def _compatible(first: Language, second: Language) -> bool:
    if macrolanguage(first.to_tag()) == second or macrolanguage(second.to_tag()) == first:
        return True
    details = [(_script(first), _script(second)), (first.territory, second.territory)]
    return first.language == second.language and all(None in pair or pair[0] == pair[1] for pair in details)


def _script(language: Language) -> str | None:
    """Returns the script that a code states, or that its region implies, as in zh-CN and pa-PK."""
    if language.script or not language.territory:
        return language.script
    implied, usual = language.maximize().script, Language.make(language.language).maximize().script
    return implied if implied != usual or language.language == "zh" else None


@lru_cache(maxsize=1024)
def code_of_name(name: str) -> str | None:
    """The code of a language that is spelled out in English."""
    try:
        language = langcodes.find(name, language="en")
    except LookupError:
        return None
    # The library also matches a name's first words, which would make a language of "English is hard".
    names = {language.language_name(), language.display_name()}
    if parse_language(language.to_tag()):
        names.add(english_name(language.to_tag()))
    return language.to_tag() if name.casefold() in map(str.casefold, names) else None


@lru_cache(maxsize=1024)
def code_of_label(label: str) -> str | None:
    """Returns the code that a heading means: `de`, `German`, `Chinese (Traditional)` or `Portuguese (Brazil)`."""
    name, _, remark = (part.strip(" )") for part in label.partition("("))
    code = name if parse_language(name) else code_of_name(name) if 0 < len(name) < 40 else None
    if not code or not remark or not parse_language(code):
        return code
    if variety := next(iter(matching_codes(code, [remark, code_of_name(f"{remark} {name}") or ""])), None):
        return variety
    for subtag in ("territory", "script"):
        with suppress(LookupError):
            return Language.get(code).update(langcodes.find_name(subtag, remark, "en")).to_tag()
    return code


def own_name(code: str) -> str:
    return Language.make(_language(code).language).autonym()
