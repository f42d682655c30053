"""Noticing a sentence that is not in its corpus's language."""

import tempfile
from collections.abc import Sequence

from cache_tools.storage.durable import naming
from cache_tools.text.languages import base_code
from cache_tools.text.words import words

_LEAST_WORDS = 6  # fewer may well be a name or a borrowed term
_LEAST_MARGIN = 0.5  # nats a byte, by which another language has to be likelier
_LEAST_RECOGNISED = 0.5  # of a corpus's sentences


class LanguageCheck:
    """It finds nothing wrong in a language that the identifier does not recognise in a sample of the corpus."""

    def __init__(self, language: str, sample: Sequence[str]) -> None:
        import py3langid

        self._rank, self._language = py3langid.rank, base_code(language)
        with naming(tempfile.gettempdir()):  # where it unpacks its model
            found = [py3langid.classify(text)[0] for text in sample if len(words(text)) >= _LEAST_WORDS]
        self._is_known = found.count(self._language) > _LEAST_RECOGNISED * len(found)

    def is_wrong(self, text: str) -> bool:
        if not self._is_known or len(words(text)) < _LEAST_WORDS:
            return False
        scores: dict[str, float] = dict(self._rank(text))
        return max(scores.values()) - scores[self._language] > _LEAST_MARGIN * len(text.encode())
