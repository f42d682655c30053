"""Choosing the example pairs that a prompt shows."""

from collections.abc import Sequence

from cache_tools.corpus.held_out import HeldOutSentences, sentence_hash, sentence_key
from cache_tools.corpus.pairs import Corpus, Pair
from cache_tools.corpus.reader import seeded_sample
from cache_tools.errors import UserError

_SPARES = 2  # a pair can repeat one shot's source and another's target
_CANDIDATES_A_SHOT = 20


def choose_shots(corpus: Corpus, count: int) -> list[Pair]:
    """Returns `count` shots and then their spares. All have distinct sentences, and none is held out."""
    if not count:
        return []
    held_out, chosen = HeldOutSentences(corpus), list[Pair]()
    candidates = [corpus[at] for at in seeded_sample(len(corpus), _CANDIDATES_A_SHOT * (count + _SPARES), "shots")]
    # The lowest hashes are the ones held out, so the highest stay safe when a run trains on a part of the corpus.
    for pair in sorted(candidates, key=lambda pair: (pair.is_synthetic, -sentence_hash(pair.source))):
        if len(chosen) < count + _SPARES and pair not in held_out and len(shots_for(pair, chosen)) == len(chosen):
            chosen.append(pair)
    if len(chosen) <= count:
        raise UserError(
            f"{count} shots need at least {count + 1} distinct pairs that are not held out, and {corpus.name} has "
            f"{len(chosen)}."
        )
    return chosen


def shots_for(pair: Pair, pool: Sequence[Pair]) -> list[Pair]:
    """Returns the shots that would not give away the pair's own answer."""
    source, target = sentence_key(pair.source), sentence_key(pair.target)
    return [shot for shot in pool if sentence_key(shot.source) != source and sentence_key(shot.target) != target]
