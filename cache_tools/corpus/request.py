"""A corpus as a user names it. This module imports quickly, and the readers only when they are needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING

from cache_tools.errors import UserError

if TYPE_CHECKING:
    from cache_tools.corpus.held_out import HeldOutSentences
    from cache_tools.corpus.pairs import Corpus, Pair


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

    def alike(self, files: Sequence[str] | None) -> CorpusRequest | None:
        """Returns a request for other files in these languages. The columns carry over to files of the same kind."""
        if not files:
            return None
        is_same_kind = [PurePath(file).suffixes[-1:] for file in files] == [
            PurePath(file).suffixes[-1:] for file in self.files
        ]
        return CorpusRequest(files, *self.languages, self.columns if is_same_kind else None)

    def read(self) -> Corpus:
        """Reads the corpus, and logs the lines that were skipped."""
        from cache_tools.corpus.reader import read_corpus

        corpus = read_corpus(self.files, *self.languages, self.columns, self.limit, self.sample)
        corpus.skipped.warn(corpus.name)
        return corpus


@dataclass(frozen=True)
class TrainingData:
    """A corpus, and the sets that its students will be scored on. Without `valid`, those are drawn from the corpus."""

    corpus: CorpusRequest
    valid: CorpusRequest | None = None
    test: CorpusRequest | None = None

    def given_sets(self) -> tuple[Sequence[Pair], Sequence[Pair]]:
        from cache_tools.corpus.held_out import with_real_references

        corpora = (request and request.read() for request in (self.valid, self.test))
        valid, test = (with_real_references(corpus, corpus.name) if corpus else () for corpus in corpora)
        return valid, test

    def read(self) -> tuple[Corpus, HeldOutSentences]:
        """Returns the pairs that a teacher may learn from, and the sentences that it must not see."""
        from cache_tools.corpus.held_out import HeldOutSentences
        from cache_tools.corpus.pairs import Corpus

        whole = self.corpus.read()
        held_out = HeldOutSentences(whole, *self.given_sets())
        if not (
            usable := Corpus((pair for pair in whole if not pair.is_synthetic and pair not in held_out), whole.name)
        ):
            raise UserError(f"{whole.name} has no real pairs left once the held-out ones are gone.")
        return usable, held_out
