"""Keeping synthetic pairs apart from the held-out sentences, from the corpus and from each other."""

from collections.abc import Iterable

from cache_tools.corpus.pairs import Pair
from cache_tools.text.words import NearCopies

_MOST_CHARACTERS = 1000


class NoveltyFilter:
    def __init__(self, corpus: Iterable[Pair], held_out: Iterable[Pair]) -> None:
        self._held_out, self._seen = (
            NearCopies(side for pair in pairs for side in (pair.source, pair.target)) for pairs in (held_out, corpus)
        )

    def is_held_out(self, sentence: str) -> bool:
        return sentence in self._held_out

    def admit(self, sentence: str) -> str | None:
        """Returns why a sentence is not worth translating. If it is, its near copies are refused from then on."""
        if len(sentence) > _MOST_CHARACTERS:
            return f"over {_MOST_CHARACTERS} characters"
        if self.is_held_out(sentence):
            return "close to a held-out sentence"
        if sentence in self._seen:
            return "near-duplicate"
        self._seen.add(sentence)
        return None
