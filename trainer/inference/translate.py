"""Translates text with a Stillhouse model. Every export has a copy of this file, which needs nothing from Stillhouse.

    python translate.py < input.txt > output.txt

A network can only translate one ordinary sentence. So a text is split into sentences, unusual capitals are undone, and
whatever has to survive, such as placeholders, tags and numbers, is noted and then put back into the translation.
"""

import json
import math
import os
import sys
import unicodedata
import zlib
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import ctranslate2
import regex
import sentencepiece
import sentencex
import tokenizers

SETTINGS, SOURCE_MODEL, TOKENIZER = "translator.json", "source.model", "tokenizer.json"
KNOWN_WORDS = "known_words.json"
CTRANSLATE2_SUBFOLDER = "ctranslate2"  # where a model keeps those files. Those of 0.1.0's students have no subfolder
_BATCH_SENTENCES = {"cpu": 32, "cuda": 64}

# A letter of a script that has spaces between its words.
_LETTER = r"(?:(?![\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}])[\p{L}\p{M}])"
_NAME = rf"(?:{_LETTER}|[\d_+-])+"
_FILE = rf"\.?{_NAME}(?:\.{_NAME})*"
_WORD_START = rf"(?<!{_LETTER}|[\d_.+/-])"
_URL_END = r"(?<![.,;:!?\]]|(?<!\([^\s()]*)\))"  # punctuation after a URL is the sentence's
_ADDRESSES = (
    rf"(?:[a-z]+://|www\.)(?:{_LETTER}|[!#-&(-;=?-_~{{}}])+{_URL_END}",  # https://example.org/a?b=1
    rf"{_FILE}@{_NAME}(?:\.{_NAME})+",  # info@example.org
    rf"(?:~|\.\.?)?(?:/{_FILE})+/?",  # /etc/hosts, ~/.config
    rf"(?:{_FILE}/)+{_NAME}\.[a-z]+(?!{_LETTER})",  # docs/index.html
    rf"(?:[A-Z]:|\\)(?:\\{_FILE})+\\?",  # C:\Users
)
_PLACEHOLDERS = (
    r"%L\d+|%%",
    r"%(?!(?<=\d%)ig)(?:\d+\$|\(\w+\))?[-+#0']*[\d*]*(?:\.[\d*]+)?(?:[hlLjzt]{1,2}[diouxXf]|[a-zA-Z@])",  # not 20%ig
    r"%\d+",
    r"\{\{ ?[\w.]+ ?\}\}",  # {{ name }}
    r"\$?\{[\w.]*(?:[!:][^{}\s]*)?\}",  # {name}, {0:.2f}, ${VAR}
    r"\$[A-Z][A-Z_\d]+",  # $HOME
    r"&#?\w+;",  # &amp;
)
_ADDRESS, _PLACEHOLDER = rf"{_WORD_START}(?:{'|'.join(_ADDRESSES)})", "|".join(_PLACEHOLDERS)
_TAG = r"""</?[A-Za-z][\w:.-]*(?:\s+[\w:.-]+(?:=(?:"[^"]*"|'[^']*'|[^\s"'<>]+))?)*+\s*/?>"""
_EMOJI = r"(?=\p{Extended_Pictographic}|\p{Regional_Indicator}|[\d#*]\ufe0f?\u20e3)\X"
_MARKUP = rf"(?:{_TAG}|{_EMOJI}|\\[nt])"  # these are no part of a sentence's grammar
_NUMBER = r"\d+(?:[.,'’ \u00a0\u202f]\d{3}(?!\d))*(?:[.,]\d+)?[⁰¹²³⁴-⁹₀-₉]*"
_STAND_IN = "%s"

PROTECTED = regex.compile(rf"{_ADDRESS}|{_PLACEHOLDER}|{_MARKUP}")
_LOOSE_MARKUP = rf"{_MARKUP}++(?!{_ADDRESS}|{_PLACEHOLDER})"  # markup that touches a placeholder goes with it
_SPAN = (
    rf"(?P<markup>(?:(?<!\s)\s++)?{_LOOSE_MARKUP}(?:\s++{_LOOSE_MARKUP})*\s*)"
    rf"|{_MARKUP}*+(?:(?P<address>{_ADDRESS})|(?P<placeholder>{_PLACEHOLDER})){_MARKUP}*+"
    rf"|(?P<number>{_NUMBER})"
)
_WORD = regex.compile(rf"(\s*)(?:(?P<protected>{PROTECTED.pattern})|(?P<number>{_NUMBER})|{_LETTER}+|\X)")
_LETTERS = regex.compile(rf"{_LETTER}+")
_CAPITALISED = regex.compile(rf"(?<!{_LETTER})\p{{Lu}}{_LETTER}+")
_LEAST_LIKENESS = 0.5  # of a garbled name to the name
_ONLY_MARKUP = regex.compile(_MARKUP)
_DOUBLE_SPACE = regex.compile(r"(?<=\s) +(?![^<>]*>)")  # outside a tag
_CLAUSE_END = regex.compile(r"[.!?;:,。！？，।]$")
# Most sentences have none of these, and skip the slower patterns.
_MAY_HOLD_SPANS = regex.compile(r"[\d%{$&<\\/@\p{Extended_Pictographic}\p{Regional_Indicator}\u20e3]|www\.")


def number_value(number: str) -> str:
    """Returns a number in ASCII digits, so that it is the same with any language's separators."""
    digits = "".join(str(unicodedata.digit(sign, sign)) for sign in number)
    return str(regex.sub(r"\D(?=\d{3}(?!\d))", "", digits)).replace(",", ".")


def numbers_in(text: str) -> list[str]:
    return [number_value(word["number"]) for word in _WORD.finditer(text) if word["number"]]


def word_hashes(text: str) -> set[int]:
    """Capitals do not count, nor does the dot that tells Turkish's two kinds of i apart."""
    return {zlib.crc32(word.encode()) for word in _LETTERS.findall(regex.sub("[İı]", "i", text).lower())}


class KnownWords(NamedTuple):
    """The words that a student was trained on. They may be private, so only their hashes are kept."""

    source: set[int]
    target: set[int]

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*map(set, json.loads((folder / KNOWN_WORDS).read_bytes())))

    def save(self, folder: Path) -> None:
        (folder / KNOWN_WORDS).write_text(json.dumps(list(map(sorted, self))))

    def mend_names(self, source: str, translation: str) -> str:
        """A small network garbles names. A name that no target had gives way to the source's name most like it."""
        names, written = _CAPITALISED.findall(source), _CAPITALISED.findall(translation)
        # A word that starts with a name is that name, perhaps with an ending.
        garbled = [word for word in written if not word.startswith(tuple(names)) and word_hashes(word) - self.target]
        if not garbled:
            return translation
        missing = [name for name in names if name not in written and not self._is_always_translated(name)]
        mended = {}
        for word in garbled if missing else ():
            likeness, name = max((SequenceMatcher(None, word, name).ratio(), name) for name in missing)
            mended[word] = name if likeness >= _LEAST_LIKENESS else word
        return str(_CAPITALISED.sub(lambda found: mended.get(found[0], found[0]), translation))

    def _is_always_translated(self, word: str) -> bool:
        return all(own in self.source and own not in self.target for own in word_hashes(word))


def split_sentences(text: str, language: str) -> list[str]:
    """Returns the sentences at the odd places, and around them their spacing and the markup at their edges."""
    # The splitter must not see the full stops in a URL, nor take a tag for a word.
    masked = PROTECTED.sub(_mask, text) if _MAY_HOLD_SPANS.search(text) else text
    lines = regex.split(r"(?<=[\n\t])", masked)
    lengths = [len(one) for line in lines for one in sentencex.segment(language.partition("-")[0], line) or [line]]
    cuts = [0]
    for start, stop in pairwise([0, *accumulate(lengths[:-1]), len(text)]):
        first, last = _stripped(masked, start, stop)
        if "<" in text[first:last]:  # tags at its edges may pair with those inside
            first, last = _stripped(text, start, stop)
        cuts += [first, last] if first < last else []
    return [text[start:stop] for start, stop in pairwise([*cuts, len(text)])] if cuts[1:] else ["", text, ""]


def _mask(found: Any) -> str:
    return " " * len(found[0]) if _ONLY_MARKUP.fullmatch(found[0]) else "X".ljust(len(found[0]), "z")


def _stripped(text: str, start: int, stop: int) -> tuple[int, int]:
    return stop - len(text[start:stop].lstrip()), start + len(text[start:stop].rstrip())


class Span(NamedTuple):
    """A part of a sentence that its translation has to hold."""

    text: str
    shown: str  # what the network reads in its place. Markup is left out
    kind: str  # markup, number or protected
    offset: int  # in what the network reads

    @property
    def may_move(self) -> bool:
        """Tags keep their order so that they still nest, and printf's placeholders so that they get their values."""
        return self.text == self.shown and not regex.fullmatch(r"%[^$(]*\D", self.text)


class Sentence:
    """One sentence, with `text` as the network is to read it."""

    def __init__(self, source: str, spans_in: SpanFinder, recase: Callable[[str, bool], str]) -> None:
        found, self.spans, self.text = list(spans_in(source)), list[Span](), ""
        edges = [0, *(edge for start, stop, _ in found for edge in (start, stop)), len(source)]
        plain = [source[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True)]
        words, kept = " ".join(plain), [span.text for _, _, span in found]
        self.untranslated = "".join(map(str.__add__, plain, [*kept, ""], strict=True))  # but for the glossary's terms
        self.has_words, self._is_upper = any(map(str.isalpha, words)), words.isupper()
        if self._is_upper or words.islower() or (words.istitle() and len(words.split()) > 2):
            has_capital = not words.islower() or words.endswith((".", "!", "?"))  # a message may begin in lower case
            plain = [recase(part, at == 0 and has_capital) for at, part in enumerate(plain)]
        for before, (_, _, span), after in zip(plain, found, plain[1:], strict=False):
            self.text += before
            self.spans.append(span._replace(offset=len(self.text)))
            separates_words = span.kind == "markup" and (span.text[-1].isspace() or after[:1].isalnum())
            self.text += span.shown or " " * (separates_words and bool(self.text))
        self.text += plain[-1]

    def tagged_phrases(self) -> dict[int, str]:
        """Returns the words between each pair of tags, by the number of the span that opens it."""
        return {
            at: self.text[opening.offset : closing.offset].strip()
            for at, (opening, closing) in enumerate(pairwise(self.spans))
            if opening.kind == closing.kind == "markup" and _opens(opening.text) and "</" in closing.text
        }

    def faults(self, translation: str) -> int:
        """Returns how many spans the network has lost, changed or made up."""
        if not self.spans:
            return 0
        counts = Counter(_value(span.shown, span.kind) for span in self.spans if span.shown)
        counts.subtract(
            _value(word[word.lastgroup], word.lastgroup) for word in _WORD.finditer(translation) if word.lastgroup
        )
        return sum(map(abs, counts.values()))

    def restore(self, translation: str, phrases: Mapping[int, str]) -> str:
        """Puts the spans and capitals back. `phrases` has the translations of `tagged_phrases`."""
        if not self.spans and not _MAY_HOLD_SPANS.search(translation):
            return translation.upper() if self._is_upper else translation
        words = list(_WORD.finditer(translation))
        spaces = [word[1] for word in words] + [""]
        texts = ["" if word["protected"] else word[0].lstrip() for word in words] + [""]
        slots = self._slots(words)
        gaps = self._gaps(words, slots, self._places(words, phrases))
        texts = [text.upper() for text in texts] if self._is_upper else texts
        for number, at in slots.items():
            span = self.spans[number]
            # A number that came through keeps the target language's separators. A power, such as 10², never does.
            came_through = span.kind == "number" and number_value(texts[at]) == number_value(span.text)
            texts[at] = texts[at] if came_through and span.text[-1].isdecimal() else span.text
            if span.kind == "protected" and span.shown not in span.text:  # a word next to it would become part of it
                spaces[at] = spaces[at] or " " * (at > 0 and texts[at - 1].isalnum())
                spaces[at + 1] = spaces[at + 1] or " " * texts[at + 1].isalnum()
        for at, inserted in gaps.items():
            spaces[at] = _fill_gap(spaces[at], inserted, texts[at])
        restored = _DOUBLE_SPACE.sub("", "".join(map(str.__add__, spaces, texts, strict=True))).strip()
        # The network's own signs may, rarely, join a span and make another. The source is then the only safe answer.
        is_whole = Counter(PROTECTED.findall(restored)) == Counter(PROTECTED.findall(self.untranslated))
        return restored if is_whole else self.untranslated

    def _slots(self, words: Sequence[Any]) -> dict[int, int]:
        """Returns the word that each span replaces: its own copy if it may move, or else the next one in order."""
        slots = {}
        for kind in ("protected", "number"):
            free = {at: _value(word[kind], kind) for at, word in enumerate(words) if word[kind]}
            own = [number for number, span in enumerate(self.spans) if span.kind == kind]
            for number in (number for number in own if self.spans[number].may_move):
                wanted = _value(self.spans[number].shown, kind)
                if (at := next((at for at, value in free.items() if value == wanted), None)) is not None:
                    slots[number] = at
                    del free[at]
            slots |= zip([number for number in own if number not in slots], free, strict=False)
        return slots

    def _places(self, words: Sequence[Any], phrases: Mapping[int, str]) -> list[int]:
        """Returns the word that each span is likely to go before. Tags go around the translation of their phrase."""
        middles, length = [sum(word.span()) / 2 for word in words], words[-1].end() if words else 0
        places = [bisect(middles, span.offset / len(self.text.rstrip()) * length) for span in self.spans]
        located: dict[int, int] = {}
        whole = [word[0].strip().casefold() for word in words]
        for number, phrase in phrases.items():
            places[number + 1] = max(places[number + 1], places[number] + 1)
            part = [word[0].strip().casefold() for word in _WORD.finditer(phrase.rstrip("."))]
            start, _, size = SequenceMatcher(None, whole, part, autojunk=False).find_longest_match()
            located |= {number: start, number + 1: start + size} if size else {}
        is_in_order = list(located.values()) == sorted(located.values())
        return [located.get(number, place) for number, place in enumerate(places)] if is_in_order else places

    def _gaps(self, words: Sequence[Any], slots: Mapping[int, int], places: Sequence[int]) -> dict[int, list[str]]:
        """Returns the spans that have no slot, by the word that they go before. They stay in the source's order."""
        fixed = {number: at for number, at in slots.items() if not self.spans[number].may_move}
        latest = [*accumulate((fixed.get(number, len(words)) for number in reversed(range(len(places)))), min)][::-1]
        gaps: dict[int, list[str]] = {}
        earliest = 0
        for number, span in enumerate(self.spans):
            if number in fixed:
                earliest = fixed[number] + 1
            elif number not in slots:
                earliest = min(max(places[number], earliest), latest[number])
                gaps.setdefault(earliest, []).append(span.text if span.kind == "markup" else f" {span.text} ")
        return gaps


def _value(text: str, kind: str) -> str:
    return number_value(text) if kind == "number" else text


def _opens(markup: str) -> bool:
    return bool(regex.search(r"<[^/][^<]*(?<!/)>$", markup))


def _fill_gap(space: str, inserted: Sequence[str], following: str) -> str:
    """Returns what stands between two words: the inserted spans with the spaces that they had in the source."""
    text = "".join(inserted)
    if text == text.strip():
        return space + text if _opens(text) else text + space
    return text if space or following[:1].isalnum() else text.rstrip()


class SpanFinder:
    def __init__(self, glossary: Mapping[str, str], count_tokens: Callable[[str], int]) -> None:
        self._count_tokens = count_tokens
        self._glossary = {term.lower(): translation for term, translation in glossary.items()}
        terms = "|".join(map(regex.escape, sorted(glossary, key=len, reverse=True)))
        self._pattern = regex.compile(rf"(?<!{_LETTER})(?P<term>(?i:{terms}))(?!{_LETTER})|{_SPAN}" if terms else _SPAN)

    def __call__(self, text: str) -> Iterator[tuple[int, int, Span]]:
        """Yields each span's start, its stop and itself."""
        for found in self._pattern.finditer(text) if self._glossary or _MAY_HOLD_SPANS.search(text) else ():
            if found.lastgroup == "term":
                span = Span(self._glossary.get(found[0].lower(), found[0]), _STAND_IN, "protected", 0)
            elif found["markup"]:
                span = Span(found[0], "", "markup", 0)
            elif found["number"]:
                span = Span(found[0], found[0], "number", 0)
            else:
                span = Span(found[0], self._shown(found["placeholder"] or _STAND_IN), "protected", 0)
            yield found.start(), found.end(), span

    def _shown(self, placeholder: str) -> str:
        """A network copies best what it has often seen, and that has few tokens."""
        is_short = len(placeholder) <= len(_STAND_IN)  # such as %d and %1
        return placeholder if is_short else min(placeholder, _STAND_IN, key=self._count_tokens)


@dataclass(frozen=True)
class TranslatorSettings:
    source_lang: str
    target_lang: str
    source_prefix: list[str]
    source_suffix: list[str]
    target_prefix: list[str]
    beam: int
    bleu_tokenizer: str | None
    length_ratio: float  # target tokens for each source token, in training
    max_tokens: int  # the longest side that training allowed
    positions: int  # the longest that the model can write


class Hypothesis(NamedTuple):
    text: str
    score: float  # mean log-probability of its tokens


class Network:
    """The CTranslate2 model and its tokenizers."""

    def __init__(self, folder: Path, settings: TranslatorSettings, **engine_options: Any) -> None:
        self.engine, self._settings = ctranslate2.Translator(str(folder), **engine_options), settings
        self._tokenizer_definition = (folder / TOKENIZER).read_text(encoding="utf-8")
        pieces = folder / SOURCE_MODEL
        self._pieces = sentencepiece.SentencePieceProcessor(str(pieces)) if pieces.exists() else None

    @cached_property
    def _tokenizer(self) -> Any:
        """It is slow to load, and a student needs it only once its searches are under way."""
        tokenizer = tokenizers.Tokenizer.from_str(self._tokenizer_definition)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # text that spells a control token stays text
        return tokenizer

    def _tokenise(self, text: str) -> list[str]:
        if self._pieces:
            return list(self._pieces.encode(text, out_type=str))
        return list(self._tokenizer.encode(text, add_special_tokens=False).tokens)

    def count_tokens(self, text: str) -> int:
        return len(self._tokenise(text))

    def search(self, sentences: Sequence[str], beam: int, count: int) -> Iterator[list[Hypothesis]]:
        """Yields `count` hypotheses for each sentence, best first."""
        by_sentence = [self._cut(self._tokenise(sentence.strip())) for sentence in sentences]
        parts = [part for own in by_sentence for part in own]
        longest_first = sorted(range(len(parts)), key=lambda at: -len(parts[at]))
        size = min(_BATCH_SENTENCES[self.engine.device], len(parts) // self.engine.num_translators + 1)
        searches: dict[int, Any] = {}
        for first in range(0, len(parts), size):
            batch = longest_first[first : first + size]
            searches.update(zip(batch, self._start([parts[at] for at in batch], beam, count), strict=True))
        results = (self._hypotheses(searches[at].result()) for at in range(len(parts)))
        for own in by_sentence:
            ranks = zip(*[next(results) for _ in own], strict=False)
            yield [_join(rank, [" "] * (len(own) - 1)) for rank in ranks] or [Hypothesis("", 0.0)]

    def _cut(self, tokens: list[str]) -> list[list[str]]:
        """An overlong sentence is translated in parts, cut after a clause where there is one, and never truncated."""
        settings = self._settings
        framing = max(1, len(settings.source_prefix) + len(settings.source_suffix))
        most = max(1, min(settings.max_tokens - framing, int(settings.positions / (1.5 * settings.length_ratio))))
        parts, start = [], 0
        while len(tokens) - start > most:
            ends = (at for at in range(start + most, start, -1) if self._ends_clause(tokens[max(0, at - 3) : at]))
            stop = next(ends, start + most)
            parts.append(tokens[start:stop])
            start = stop
        return [*parts, tokens[start:]] if tokens else []

    def _ends_clause(self, tokens: list[str]) -> bool:
        """A Chinese comma can take three byte-level tokens."""
        return bool(_CLAUSE_END.search(tokens[-1] if self._pieces else self._text(tokens)))

    def _start(self, sources: list[list[str]], beam: int, count: int) -> Any:
        """Queues the batch, and waits only if the queue is full."""
        settings = self._settings
        # Far beyond any real translation, but it ends a model that repeats itself.
        longest = math.ceil(3 * settings.length_ratio * max(map(len, sources))) + 16
        return self.engine.translate_batch(
            [settings.source_prefix + source + settings.source_suffix for source in sources],
            [settings.target_prefix] * len(sources) if settings.target_prefix else None,
            beam_size=beam,
            num_hypotheses=count,
            return_scores=count > 1,
            disable_unk=bool(settings.target_prefix),  # only mBART has an unknown token, and only mBART a prefix
            max_input_length=0,
            max_decoding_length=min(longest, settings.positions - 1),
            asynchronous=True,
        )

    def _hypotheses(self, result: Any) -> list[Hypothesis]:
        return list(map(Hypothesis, map(self._text, result.hypotheses), result.scores or [0.0], strict=True))

    def _text(self, tokens: list[str]) -> str:
        ids = [token for token in map(self._tokenizer.token_to_id, tokens) if token is not None]
        return " ".join(self._tokenizer.decode(ids).splitlines()).strip()


def _join(parts: Sequence[Hypothesis], spaces: Sequence[str]) -> Hypothesis:
    text = parts[0].text + "".join(space + part.text for space, part in zip(spaces, parts[1:], strict=True))
    return Hypothesis(text, sum(part.score for part in parts) / len(parts))


class Translator:
    """`glossary` fixes the translation of terms. `engine_options` go to CTranslate2, such as `device="cuda"`."""

    def __init__(
        self,
        folder: str | Path = Path(__file__).parent,
        glossary: Mapping[str, str] | None = None,
        settings: TranslatorSettings | None = None,
        **engine_options: Any,
    ) -> None:
        folder = translator_folder(Path(folder))
        self.settings = settings or TranslatorSettings(**json.loads((folder / SETTINGS).read_bytes()))
        self.network = Network(folder, self.settings, **engine_options)
        self._spans_in = SpanFinder(glossary or {}, self.network.count_tokens)
        self._known_words = KnownWords.load(folder) if (folder / KNOWN_WORDS).exists() else None

    def translate(self, texts: Sequence[str], beam: int | None = None) -> list[str]:
        """Returns one translation for each text, which may have several sentences and lines."""
        return [hypotheses[0].text for hypotheses in self.n_best(texts, 1, beam)]

    def n_best(self, texts: Sequence[str], count: int, beam: int | None = None) -> list[list[Hypothesis]]:
        split = [split_sentences(text, self.settings.source_lang) for text in texts]
        sentences = [Sentence(source, self._spans_in, self._usual_case) for parts in split for source in parts[1::2]]
        translations = self._translate_sentences(sentences, count, max(beam or self.settings.beam, count))
        results = []
        for parts in split:
            own = [next(translations) for _ in parts[1::2]]
            ranks = ([one[min(rank, len(one) - 1)] for one in own] for rank in range(max(map(len, own))))
            joined = (_join(rank, list(map(self._respace, parts[2:-1:2]))) for rank in ranks)
            results.append([Hypothesis(parts[0] + text + parts[-1], score) for text, score in joined])
        return results

    def _respace(self, between: str) -> str:
        """Chinese and Japanese have no space between sentences, and the other languages need one."""
        if self.settings.target_lang.partition("-")[0] in ("zh", "yue", "ja"):
            return "" if between == " " else between
        return between or " "

    def _translate_sentences(self, sentences: list[Sentence], count: int, beam: int) -> Iterator[list[Hypothesis]]:
        """Of the beam's hypotheses, those that keep the most spans go first."""
        worded = [sentence for sentence in sentences if sentence.has_words]
        phrases = list({phrase: None for sentence in worded for phrase in sentence.tagged_phrases().values()})
        translated = {
            phrase: best.text for phrase, [best] in zip(phrases, self.network.search(phrases, beam, 1), strict=True)
        }
        wanted = beam if any(sentence.spans for sentence in worded) else count
        searches = self.network.search([sentence.text for sentence in worded], beam, wanted)
        for sentence in sentences:
            if not sentence.has_words:
                yield [Hypothesis(sentence.untranslated, 0.0)]
                continue
            own = {number: translated[phrase] for number, phrase in sentence.tagged_phrases().items()}
            ranked = sorted(next(searches), key=lambda hypothesis: sentence.faults(hypothesis.text))
            yield [
                Hypothesis(sentence.restore(self._with_names(sentence, text), own), score)
                for text, score in ranked[:count]
            ]

    def _with_names(self, sentence: Sentence, translation: str) -> str:
        return self._known_words.mend_names(sentence.text, translation) if self._known_words else translation

    def _usual_case(self, text: str, starts_sentence: bool) -> str:
        """Gives each word the capitals that it mostly had in training, which is the form that has the fewest tokens."""
        first = regex.search(rf"{_LETTER}", text) if starts_sentence else None

        def usual(word: Any) -> str:
            lower = word[0].lower()
            forms = [lower, lower.capitalize(), word[0]]
            if first and word.start() == first.start():
                del forms[0]
            if "SS" in word[0]:  # German has no capital ß
                forms += [form.replace("ss", "ß") for form in forms]
            return str(min(forms, key=self.network.count_tokens))

        return str(_LETTERS.sub(usual, text))


def translator_folder(model: Path) -> Path:
    return model / CTRANSLATE2_SUBFOLDER if (model / CTRANSLATE2_SUBFOLDER).is_dir() else model


if __name__ == "__main__":
    lines = [line.decode("utf-8-sig").rstrip("\r\n") for line in sys.stdin.buffer]
    translations = Translator(inter_threads=os.cpu_count() or 1).translate(lines)
    sys.stdout.buffer.write("".join(f"{line}\n" for line in translations).encode())
