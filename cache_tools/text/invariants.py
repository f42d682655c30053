"""The parts of a sentence that its translation has to keep: placeholders and numbers."""

import re
import unicodedata
from collections import Counter

# printf's, whose number may be added or left out by a translation; Qt's; and those in braces.
_PLACEHOLDER = re.compile(
    r"%%|(?<!\d)%(?:\d+\$)?(?P<format>(?:\(\w+\))?[-+#0]*\d*(?:\.\d+)?[hlLqjzt]*[diufgexXsc@])|%\d+"
    r"|\{(?P<name>[\w.]*)(?:[!:][^{}\s]*)?\}"
)
_NUMBER = re.compile(r"\d+(?:[.,'’ \u00a0\u202f]\d{3}(?!\d))*")


def placeholders(text: str) -> Counter[str]:
    return Counter(
        found["format"] or found["name"] or found[0] for found in _PLACEHOLDER.finditer(text) if found[0] != "%%"
    )


def numbers(text: str) -> set[str]:
    """Returns each number in ASCII digits, without the separators of thousands, which depend on the language."""
    found = _NUMBER.findall(_PLACEHOLDER.sub("\0", text))
    return {
        "".join(str(unicodedata.digit(sign)) for sign in number if sign.isdecimal()).lstrip("0") for number in found
    }
