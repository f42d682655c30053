"""A sentence's words, and telling a near copy of a sentence by them."""

from collections.abc import Iterable

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_LEAST_WORDS_TO_VARY = 6  # in a shorter sentence, one other word makes another sentence


def words(text: str) -> list[str]:
    """Returns the words in lower case. In a script without spaces, each character is a word."""
    return list(_WORD.findall(text.casefold()))


class NearCopies:
    """A set of sentences. It also holds those that differ from one in case, punctuation or a single word."""

    def __init__(self, sentences: Iterable[str] = ()) -> None:
        self._hashes = {one for sentence in sentences for one in _variants(sentence)}

    def __contains__(self, sentence: str) -> bool:
        return not self._hashes.isdisjoint(_variants(sentence))

    def add(self, sentence: str) -> None:
        self._hashes.update(_variants(sentence))


def _variants(sentence: str) -> list[int]:
    """Two sentences that differ in one word are the same once a word is left out of either or both."""
    own = tuple(words(sentence)) or (sentence,)
    places = range(len(own) if len(own) >= _LEAST_WORDS_TO_VARY else 0)
    return [hash(own), *(hash(own[:at] + own[at + 1 :]) for at in places)]
