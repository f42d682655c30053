"""Names and numbers that a target repeats from its source. Both sides get the same tokens, so a student can copy."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import regex

NOT_COPIED = -1
_CASED = r"[\p{Lu}\p{Ll}\p{M}]"  # so that a name ends where Chinese characters begin
_NAME_OR_NUMBER = regex.compile(rf"(?P<space> ?)(?P<word>(?<!{_CASED})(?=\p{{Ll}}*\p{{Lu}}){_CASED}{{3,}}|\p{{N}}+)")


class _Word(NamedTuple):
    text: str
    follows_space: bool
    places: range  # of its tokens. The first one has that space


def spell_as_source(source: list[int], target: list[int], spelled: Sequence[bytes]) -> tuple[list[int], list[int]]:
    """Returns the target with the source's tokens for those words, and the place in the source of each of its tokens.

    `spelled` has each token's bytes. A word that the source has twice gets no place, since either could be meant.
    """
    words = list(_words(source, spelled))
    in_source, counts = {word.text: word for word in words}, Counter(word.text for word in words)
    ids, places, done = list[int](), list[int](), 0
    for word in _words(target, spelled) if words else ():
        original = in_source.get(word.text)
        # The source's space would change the target, except at its start, which is stripped once it is decoded.
        if not original or (original.follows_space and not word.follows_space and word.places.start):
            continue
        ids += target[done : word.places.start]
        ids += [spelled.index(b" ")] if word.follows_space and not original.follows_space else []
        places += [NOT_COPIED] * (len(ids) - len(places))
        ids += [source[place] for place in original.places]
        places += original.places if counts[word.text] == 1 else ()
        done = word.places.stop
    ids += target[done:]
    return ids, places + [NOT_COPIED] * (len(ids) - len(places))


def _words(ids: Sequence[int], spelled: Sequence[bytes]) -> Iterator[_Word]:
    """Yields each name or number that is made of whole tokens."""
    parts = [spelled[token] for token in ids]
    text = b"".join(parts).decode(errors="replace")
    # The end of sentence has no bytes, and belongs to no word.
    token_at = {offset: at for at, offset in reversed(list(enumerate(accumulate(map(len, parts), initial=0))))}
    for found in _NAME_OR_NUMBER.finditer(text):
        start, stop = (token_at.get(len(text[:edge].encode())) for edge in found.span())
        if start is not None and stop is not None:
            yield _Word(found["word"], bool(found["space"]), range(start, stop))
