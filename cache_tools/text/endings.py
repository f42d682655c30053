"""Where a teacher's ways of ending a target belong in a student's vocabulary.

A teacher ends a target with a stop token, or by writing whatever the prompt puts after it: a quote in the `paper`
prompt, a newline in `target-only`. A student has one end of sentence and must not learn to write that closing.
"""

from collections.abc import Collection, Sequence

import numpy as np

from cache_tools.arrays import Array

FOLDED, SPARED = 0, 1


def fold_table(token_bytes: Sequence[bytes], size: int, closing: str, stop_ids: Collection[int], eos_id: int) -> Array:
    """[2, size]: where each token's probability goes as a rule (FOLDED), and where the closing is text (SPARED)."""
    spelled = [*token_bytes[:size], *[b""] * (size - len(token_bytes))]
    return np.stack([_destinations(spelled, mark, stop_ids, eos_id) for mark in (_mark(closing), b"")])


def _mark(closing: str) -> bytes:
    """A space closes nothing, though a cache of format 1 may hold one as its closing."""
    return closing.lstrip(" ")[:1].encode()


def _destinations(token_bytes: Sequence[bytes], mark: bytes, stop_ids: Collection[int], eos_id: int) -> Array:
    """For each token, the token that receives its probability: `."` goes to `.`, and `"` or a stop to the end."""
    destinations = np.arange(len(token_bytes))
    destinations[list(stop_ids)] = eos_id
    if not mark:
        return destinations
    ids = {spelled: token for token, spelled in enumerate(token_bytes) if spelled} | {b"": eos_id}
    for token, spelled in enumerate(token_bytes):
        stem, found, rest = spelled.partition(mark)
        opens_a_quotation = not mark.isspace() and (stem.endswith((b" ", b"(")) or rest[:1].isalnum())
        if found and not opens_a_quotation:
            destinations[token] = ids.get(stem.rstrip(), token)
    return destinations


def spared_positions(token_bytes: Sequence[bytes], closing: str, target_ids: Sequence[int]) -> int:
    """How many leading positions keep the closing as text, because the sentence itself still has one to come."""
    mark = _mark(closing)
    own = [position for position, token in enumerate(target_ids) if mark in token_bytes[token]] if mark else []
    return own[-1] + 1 if own else 0
