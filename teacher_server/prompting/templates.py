"""Prompt templates: text with named slots. Nothing in a template, or in what fills it, is ever evaluated."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cache_tools.errors import UserError

MAX_TEMPLATE_CHARACTERS = 8192
MAX_SHOTS, RETRIEVED_SHOTS = 32, 4
_REPLY_DIVIDER = "\n---\n"
_DIVIDER_AS_TYPED = re.compile(r"\n[ \t]*---[ \t]*\n")
_SLOT = re.compile(r"\{(\w+)\}")
_SLOTS = ("source", "target", "source_lang", "target_lang")

BUILT_IN = {
    "concise": "Translate the following from {source_lang} to {target_lang}: {source}",
    # Figure 2 of Giri, Ninomiya and Goto, "Enriching the Low-Resource Neural Machine Translation with LLM".
    "paper": (
        "Translate the following from {source_lang} to {target_lang}: '{source}'"
        + _REPLY_DIVIDER
        + '\n\nThe translation of the sentence "{source}" from {source_lang} to {target_lang} is: \n\n"{target}"'
    ),
    # The reply is begun for the teacher, which leaves it no room for an introduction or for quotes.
    "labelled": "Translate from {source_lang} to {target_lang}.\n{source_lang}: {source}"
    + _REPLY_DIVIDER
    + "{target_lang}: {target}",
    "plain": "{source_lang}: {source}\n{target_lang}: {target}",
    "target-only": "{target}",
}
TRANSLATING_PROMPT = "labelled"


@dataclass(frozen=True)
class Template:
    name: str
    text: str
    request: str | None  # the user's turn; None for plain text, which needs no chat template
    reply: str  # holds the {target} slot

    @classmethod
    def parse(cls, prompt: str) -> Self:
        """From a built-in prompt's name or a template's text."""
        name = prompt if prompt in BUILT_IN else "custom"
        text = BUILT_IN.get(prompt) or _DIVIDER_AS_TYPED.sub(_REPLY_DIVIDER, prompt.replace("\r\n", "\n")).strip()
        if "\0" in text or "\ufdd0" in text:
            raise UserError("The template holds a NUL or the noncharacter U+FDD0, which is not text.")
        if len(text) > MAX_TEMPLATE_CHARACTERS:
            raise UserError(f"The template is over the limit of {MAX_TEMPLATE_CHARACTERS} characters.")
        if unknown := [slot for slot in _SLOT.findall(text) if slot not in _SLOTS]:
            raise UserError(f"The template has a slot {{{unknown[0]}}}. Expected only: {', '.join(_SLOTS)}.")
        if name == "custom" and "{source}" not in text and "{target}" not in text:
            raise UserError(f"The prompt is not {', '.join(BUILT_IN)} or a template with a {{source}} slot.")
        if "{target}" not in text:
            return cls(name, text, request=text, reply="{target}")
        request, divider, reply = text.rpartition(_REPLY_DIVIDER)
        if text.count("{target}") > 1 or "{target}" not in reply or "{source}" in reply.partition("{target}")[2]:
            raise UserError("The template must have {target} once, in the reply and after every {source}.")
        return cls(name, text, request if divider else None, reply)


def fill(text: str, values: Mapping[str, str]) -> str:
    return _SLOT.sub(lambda slot: values[slot[1]], text)


def read_prompt(prompt: str) -> str:
    """A built-in prompt's name as it is, or a template file's text."""
    if prompt in BUILT_IN:
        return prompt
    try:
        text = Path(prompt).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"--prompt {prompt} is not {', '.join(BUILT_IN)} or a UTF-8 file: {error}") from None
    return Template.parse(text).text
