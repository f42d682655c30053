"""Taking the translation out of a teacher's reply, and telling a reply that is not one."""

import re
from collections.abc import Sequence

from cache_tools.corpus.held_out import sentence_key
from cache_tools.corpus.pairs import Pair
from cache_tools.text.languages import base_code
from teacher_server.prompting.prompts import Prompt
from teacher_server.prompting.templates import fill

_INTRODUCTION = re.compile(
    r"^(?:here is |here's |the )(?:\w+ ){0,2}translation\b.*?(?::(?:\s+|$)|\bis (?=[\"“]))|^translation:\s*",
    re.IGNORECASE,
)
_QUOTES = '"“”„«»「」'
_SENTENCE_ENDS = ".!?。！？"
# A few characters six times in a row, or a phrase three times.
_LOOP = re.compile(r"(.{1,7}?)\1{5}|(.{8,120}?)\2{2}")
_ECHOED_WORDS = 4
_LEAST_WORDS_UNENDED = 6  # for a sentence with no final stop
_MOST_CHARACTERS_A_BYTE, _SPARE_CHARACTERS = 2, 30  # real translations take up to about 1.5 for each source byte


def extract(reply: str, source: str, closing: str) -> str:
    """The first line of a reply, without an introduction or quotes that the source does not have."""
    line = next(iter(reply.strip().splitlines()), "")
    if mark := closing.strip()[:1]:
        return _inside_quotation(line, mark).strip()
    if not closing and not any(sign in source for sign in ":：" + _QUOTES):
        line = _INTRODUCTION.sub("", line)
        if quoted := re.fullmatch(f"[{_QUOTES}]([^{_QUOTES}]*)[{_QUOTES}]\\.?", line):
            line = quoted[1]
    return line.strip()


def _inside_quotation(line: str, mark: str) -> str:
    """The prompt opened a quotation, and the sentence may have marks of its own, paired or not."""
    for found in re.finditer(f"(?<=[{_SENTENCE_ENDS}]){re.escape(mark)}(?= |$)", line):
        before = line[: found.start()]
        if (before.count(mark) + before.count("„") + before.count("“") + before.count("”")) % 2 == 0:
            return before
    return re.sub(f"{re.escape(mark)}\\.?$", "", line)


class ReplyCheck:
    def __init__(self, prompt: Prompt) -> None:
        names = dict(zip(("source_lang", "target_lang"), prompt.language_names, strict=True))
        instructions = fill(prompt.template.text, names | {"source": "\0", "target": "\0"}).split("\0")
        self._phrases = {phrase for text in instructions for phrase in _phrases(text)}
        self._source_language = names["source_lang"]
        self._changes_language = len(set(map(base_code, prompt.languages))) == 2
        self._labels = tuple(f"{name}:" for name in names.values())
        self._usual_shots = prompt.shot_pool

    def fault_of(self, translation: str, source: str, own_shots: Sequence[Pair] = ()) -> str | None:
        """Returns why a reply cannot be a translation of `source`, or None if it can."""
        if not translation:
            return "empty"
        if {"\0", "\ufffd"}.intersection(translation).difference(source):
            return "has broken characters"
        if loops(translation) and not loops(source):
            return "loops"
        if len(translation) > _most_characters(source):
            return "far too long"
        if (
            self._changes_language
            and _is_sentence(source)
            and sentence_key(source).strip(_SENTENCE_ENDS) in sentence_key(translation)
        ):
            return "repeats the source"
        quotes_source = any(quoted in source for quoted in re.findall('"([^"]+)"', translation))
        if quotes_source and self._source_language in translation and set(source).isdisjoint(_QUOTES):
            return "explains the source"
        if (
            (self._phrases & _phrases(translation)) - _phrases(source)
            or (translation.startswith(self._labels) and not {":", "："} & set(source))
            or any(_copies(shot, translation, source) for shot in own_shots or self._usual_shots)
        ):
            return "repeats the prompt"
        return None


def _copies(shot: Pair, translation: str, source: str) -> bool:
    """Two short sentences may well have one translation, so only a long shot counts."""
    is_same = sentence_key(shot.target) == sentence_key(translation)
    return is_same and bool(_phrases(shot.target)) and sentence_key(shot.source) != sentence_key(source)


def _most_characters(source: str) -> int:
    return _SPARE_CHARACTERS + _MOST_CHARACTERS_A_BYTE * len(source.encode())


def repeats_itself(text: str) -> bool:
    return bool(_LOOP.search(text))


def loops(text: str) -> bool:
    return any(re.search(r"[^\W\d]", found[0]) for found in _LOOP.finditer(text))  # 1000000 and ...... are text


def _is_sentence(text: str) -> bool:
    """A name, a title or a command may rightly stay as it is."""
    words = sum(word.strip(",.!?").isalpha() for word in text.split())
    return words >= _LEAST_WORDS_UNENDED or (words >= 2 and text[-1] in ".!?") or text[-1] in "。！？"


def _phrases(text: str) -> set[tuple[str, ...]]:
    words = re.findall(r"\w+", text.casefold())
    return set(zip(*(words[start:] for start in range(_ECHOED_WORDS)), strict=False))
