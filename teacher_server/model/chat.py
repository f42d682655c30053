"""A teacher's chat template and control tokens: from turns to text, and from that text to token ids."""

import re
import string
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from jinja2 import TemplateError
from tokenizers import AddedToken

from cache_tools.errors import UserError
from cache_tools.text.languages import closest_codes

# Some templates put today's date in the prompt, and a resumed cache would then differ.
_DATE = datetime(2024, 7, 26)
_FIXED_DATE = {
    "date_string": "26 Jul 2024",
    "date_fields": {letter: _DATE.strftime(f"%{letter}") for letter in string.ascii_letters},
}
# Transformers lets no function into a template, so this one is written in the template's own language.
_STRFTIME_NOW = (
    "{% macro strftime_now(format) %}{% for part in format.replace('%-', '%').split('%') %}"
    "{{ part if loop.first else date_fields[part[:1]] ~ part[1:] }}{% endfor %}{% endmacro %}"
)
_MARK = "\0"  # no sentence holds one


class ChatFormat:
    """Control tokens are first marked, and only the marked ones are parsed. A sentence that spells one stays text."""

    def __init__(self, tokenizer: Any, name: str) -> None:
        """Takes over the backend of transformers' `tokenizer`, which is left unfit for other encoding."""
        self._tokenizer, self._name, self._backend = tokenizer, name, tokenizer.backend_tokenizer
        self.template: str | None = tokenizer.get_chat_template() if tokenizer.chat_template else None
        # A few templates use added tokens that are not declared special, such as <think>.
        controls = {
            token: entry
            for token, entry in self._backend.get_added_tokens_decoder().items()
            if entry.special or (entry.content.strip() and entry.content in (self.template or ""))
        }
        self._marked = {entry.content: f"{_MARK}{token}{_MARK}" for token, entry in controls.items()}
        self._control = re.compile("|".join(map(re.escape, sorted(self._marked, key=len, reverse=True))) or "(?!)")
        self._backend.add_special_tokens([_like(entry, entry.content) for entry in controls.values()])
        self._backend.add_tokens([_like(entry, self._marked[entry.content]) for entry in controls.values()])
        self._control_ids = {self._backend.token_to_id(self._marked[one.content]): at for at, one in controls.items()}
        self._backend.encode_special_tokens = True
        self._backend.no_truncation()
        self._backend.no_padding()

    @property
    def writes_its_own_request(self) -> bool:
        """Whether the template takes a sentence and two language codes, not a request, as TranslateGemma's does."""
        return "source_lang_code" in (self.template or "")

    def translation_request(self, sentence: str, languages: Sequence[str]) -> list[dict[str, str]]:
        """Returns the content of a user's turn for such a template. It knows only the codes that it lists."""
        codes = []
        for language in languages:
            spellings = closest_codes(language)
            if not (listed := [code for code in spellings if re.search(f"[\"']{code}[\"']", self.template or "")]):
                raise UserError(f"The chat template of {self._name} does not list the language {language}.")
            codes.append(listed[0])
        return [{"type": "text", "text": sentence, "source_lang_code": codes[0], "target_lang_code": codes[1]}]

    def render(self, messages: Sequence[dict[str, Any]]) -> str:
        """Returns the turns as text, with thinking off. After a user's turn comes the generation prompt."""
        if self.template is None:
            raise UserError(
                f"{self._name} has no chat template, which this prompt needs. Use an instruction-tuned teacher, "
                "--prompt plain or target-only, or a plain template file."
            )
        options = {"add_generation_prompt": messages[-1]["role"] == "user", "enable_thinking": False, "thinking": False}
        try:
            text: str = self._tokenizer.apply_chat_template(
                messages, chat_template=_STRFTIME_NOW + self.template, tokenize=False, **options, **_FIXED_DATE
            )
        except (TemplateError, TypeError) as error:
            raise UserError(f"The chat template of {self._name} refuses the prompt: {error}") from None
        # A model that cannot be told not to think is given an empty thought.
        return f"{text.rstrip()}\n\n</think>\n\n" if text.rstrip().endswith("<think>") else text

    def marked(self, text: str) -> str:
        return self._control.sub(lambda found: self._marked[found[0]], text)

    def encode(self, marked_texts: Sequence[str]) -> list[list[int]]:
        encodings = self._backend.encode_batch_fast(list(marked_texts), add_special_tokens=False)
        return [[self._control_ids.get(token, token) for token in encoding.ids] for encoding in encodings]

    def split_fixed_start(self, marked_text: str) -> tuple[list[int], str]:
        """Returns the ids before the last control token, and the text from it on.

        No token spans a control token, so a long system prompt or many shots need encoding only once.
        """
        if (end := marked_text.rfind(_MARK)) < 0:
            return [], marked_text
        return self.encode([marked_text[: end + 1]])[0][:-1], marked_text[marked_text.rindex(_MARK, 0, end) :]

    def first_control(self, text: str) -> tuple[str, int | None]:
        """Returns the text before the first control token, and that token."""
        before, *after = self.marked(text).split(_MARK)
        return before, int(after[0]) if after else None


def _like(entry: Any, content: str) -> Any:
    """Some control tokens swallow the white space beside them, and their marks have to as well."""
    return AddedToken(content, lstrip=entry.lstrip, rstrip=entry.rstrip, normalized=False)
