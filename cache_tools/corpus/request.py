"""A corpus as a user names it. This module imports quickly, and the readers only when they are needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cache_tools.corpus.pairs import Corpus


@dataclass(frozen=True)
class CorpusRequest:
    files: Sequence[str]  # two line-aligned ones, or one with both sides
    source_lang: str
    target_lang: str
    columns: str | None = None
    limit: int | None = None
    sample: int | None = None

    @property
    def languages(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    def read(self) -> "Corpus":
        """Reads the corpus, and logs the lines that were skipped."""
        from cache_tools.corpus.reader import read_corpus

        corpus = read_corpus(self.files, *self.languages, self.columns, self.limit, self.sample)
        corpus.skipped.warn(corpus.name)
        return corpus
