"""Changes to a batch that are drawn anew for each update. A changed target token learns without the teacher."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from cache_tools.arrays import Array, boundaries
from cache_tools.cache import tail
from trainer.config.schema import Training
from trainer.data.copied_words import NOT_COPIED
from trainer.data.encoded import NO_TEACHER, Encoded

_FULL_STOPS = {stop.encode() for stop in ".。।"}


class Pieces(NamedTuple):
    """What has to be known of each of a student's tokens."""

    halves: Array  # [tokens, 2], the two pieces that it splits into, or -1
    kinds: Array  # [tokens]. Pieces of one kind can stand for each other in a name or a number
    is_full_stop: Array  # [tokens]

    @classmethod
    def of(cls, spelled: Sequence[bytes], halves: Array) -> Self:
        def kind(piece: bytes) -> int:
            text = piece.decode(errors="replace")
            letters = text.strip()
            if not letters.isalnum():  # part of a character, which fits nowhere else
                return -1
            return text.startswith(" ") + 2 * letters[0].isupper() + 4 * letters.isdigit()

        return cls(halves, np.array(list(map(kind, spelled))), np.array([one in _FULL_STOPS for one in spelled]))


def augment(pairs: Encoded, pieces: Pieces | None, training: Training, max_tokens: int, seed: Sequence[int]) -> Encoded:
    if pieces is None:
        return pairs
    chance = np.random.default_rng(seed)
    if training.scramble_names and pairs.copied is not None:
        pairs = scramble_names(pairs, pieces.kinds, training.scramble_names, chance)
    if training.drop_full_stops and pairs.copied is not None:
        pairs = drop_full_stops(pairs, pieces.is_full_stop, training.drop_full_stops, chance)
    if training.split_pieces:
        pairs = split_pieces(pairs, pieces.halves, training.split_pieces, max_tokens, chance)
    return pairs


def scramble_names(pairs: Encoded, kinds: Array, rate: float, chance: np.random.Generator) -> Encoded:
    """In that share of the pairs, makes new names and numbers from the pieces of all. Only copying gets those right."""
    rows, source_rows, owners = _copies(pairs)
    pool, is_chosen = pairs.source_ids[source_rows], chance.random(len(pairs))[owners] < rate
    source_ids, target_ids = pairs.source_ids.copy(), pairs.target_ids.copy()
    for kind in np.unique(kinds[pool][kinds[pool] >= 0]):
        is_of_kind = kinds[pool] == kind
        changed = source_rows[is_chosen & is_of_kind]
        source_ids[changed] = chance.choice(pool[is_of_kind], len(changed))
    target_ids[rows] = source_ids[source_rows]
    return _without_teacher(replace(pairs, source_ids=source_ids, target_ids=target_ids), rows[is_chosen])


def drop_full_stops(pairs: Encoded, is_full_stop: Array, rate: float, chance: np.random.Generator) -> Encoded:
    """Takes the final full stop from both sides of that share of the pairs which have one."""
    source_rows, rows = (np.cumsum(lengths) - 2 for lengths in (pairs.source_lengths, pairs.target_lengths))
    is_chosen = is_full_stop[pairs.source_ids[source_rows]] & is_full_stop[pairs.target_ids[rows]]
    is_chosen &= (chance.random(len(pairs)) < rate) & (np.minimum(pairs.source_lengths, pairs.target_lengths) > 2)
    pairs = _without_teacher(pairs, rows[is_chosen] + 1)
    kept = np.delete(np.arange(len(pairs.target_ids)), rows[is_chosen])
    copied, kinds = (None if column is None else column[kept] for column in (pairs.copied, pairs.alignment_kinds))
    lengths = pairs.source_lengths - is_chosen, pairs.target_lengths - is_chosen
    ids = np.delete(pairs.source_ids, source_rows[is_chosen]), pairs.target_ids[kept]
    return Encoded(*lengths, *ids, copied, kinds, None if pairs.teacher is None else tail.take(pairs.teacher, kept))


def split_pieces(pairs: Encoded, halves: Array, rate: float, max_tokens: int, chance: np.random.Generator) -> Encoded:
    """Splits that share of the source's pieces in two, and of their halves, so that parts of words are learned."""
    ids, fresh = pairs.source_ids, np.ones(len(pairs.source_ids), bool)
    if pairs.copied is not None:
        fresh[_copies(pairs)[1]] = False
    owners = np.repeat(np.arange(len(pairs)), pairs.source_lengths)
    while (split := fresh & (halves[ids, 0] >= 0) & (chance.random(len(ids)) < rate)).any():
        parts = halves[ids[split]].ravel()
        ids, owners, fresh = (np.repeat(column, 1 + split) for column in (ids, owners, split))
        ids[fresh] = parts
    lengths = np.bincount(owners).astype(np.int32)
    return pairs if lengths.max() > max_tokens else replace(pairs, source_lengths=lengths, source_ids=ids, copied=None)


def _copies(pairs: Encoded) -> tuple[Array, Array, Array]:
    """Returns the row of each copied target token, the source's row that it copies, and its pair."""
    assert pairs.copied is not None
    rows = np.flatnonzero(pairs.copied != NOT_COPIED)
    owners = np.repeat(np.arange(len(pairs)), pairs.target_lengths)[rows]
    return rows, boundaries(pairs.source_lengths)[owners] + pairs.copied[rows], owners


def _without_teacher(pairs: Encoded, rows: Array) -> Encoded:
    if pairs.alignment_kinds is None:
        return pairs
    alignment_kinds = pairs.alignment_kinds.copy()
    alignment_kinds[rows] = NO_TEACHER
    return replace(pairs, alignment_kinds=alignment_kinds)
