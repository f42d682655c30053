"""Finding the pairs of a corpus that show a teacher the most about one sentence."""

import bm25s
import numpy as np

from cache_tools.arrays import Array
from cache_tools.corpus.held_out import sentence_key
from cache_tools.corpus.pairs import Corpus, Pair
from cache_tools.corpus.reader import seeded_sample
from cache_tools.errors import UserError
from cache_tools.text.words import NearCopies, words

_MOST_PAIRS = 100_000
_MOST_CHARACTERS = 800  # of a shot's two sides, since every prompt pays for its shots
_MOST_NEAR_COPIES = 32  # that are passed over for one sentence
_TIE_BREAK = 1e-3


class ShotIndex:
    def __init__(self, corpus: Corpus, is_reversed: bool = False) -> None:
        """`corpus` must have no held-out pairs. A reversed index translates its targets into its sources."""
        sample = (corpus[at] for at in seeded_sample(len(corpus), _MOST_PAIRS, "retrieval"))
        usable = (pair.swapped() if is_reversed else pair for pair in sample if _suits_a_prompt(pair))
        self._pairs = list({sentence_key(pair.source): pair for pair in usable if words(pair.source)}.values())
        if not self._pairs:
            raise UserError(
                f"{corpus.name} has no pair that can be a shot: one line, of under {_MOST_CHARACTERS} characters."
            )
        self._index = bm25s.BM25()
        self._index.index([words(pair.source) for pair in self._pairs], show_progress=False)

    def shots_for(self, sentence: str, count: int) -> list[Pair]:
        """Each shot best covers the words that the others lack. The nearest comes last, and none is a near copy."""
        uncovered, itself, chosen = set(words(sentence)), NearCopies([sentence]), list[int]()
        nearness, is_tried = self._scores(uncovered), np.zeros(len(self._pairs), bool)
        for _ in range(min(count + _MOST_NEAR_COPIES, len(self._pairs))):
            if len(chosen) == count:
                break
            best = int(np.where(is_tried, -1, self._scores(uncovered) + _TIE_BREAK * nearness).argmax())
            is_tried[best] = True
            if self._pairs[best].source not in itself:
                chosen.append(best)
                uncovered.difference_update(words(self._pairs[best].source))
        return [self._pairs[at] for at in sorted(chosen, key=lambda at: nearness[at])]

    def _scores(self, query: set[str]) -> Array:
        return np.asarray(self._index.get_scores(sorted(query))) if query else np.zeros(len(self._pairs))


def _suits_a_prompt(pair: Pair) -> bool:
    """A reply ends at its first line break, so a shot must not show one."""
    return len(pair.source + pair.target) < _MOST_CHARACTERS and "\n" not in pair.source + pair.target
