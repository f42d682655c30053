"""Names and numbers that a target repeats from its source. Both sides get the same tokens, so a student can copy."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import regex

NOT_COPIED = -1
_NAME_OR_NUMBER = regex.compile(r" ?(?:(?<![\p{L}\p{M}])(?=\p{Ll}*\p{Lu})[\p{L}\p{M}]{3,}|\p{N}+)")


def spell_as_source(source: list[int], target: list[int], spelled: Sequence[bytes]) -> tuple[list[int], list[int]]:
    """Returns the target with the source's tokens for those words, and the place in the source of each of its tokens.

    `spelled` has each token's bytes.
    """
    in_source = dict(_words(source, spelled))
    ids, places, done = list[int](), list[int](), 0
    for word, span in _words(target, spelled) if in_source else ():
        # A target is stripped once it is decoded, so its first word may take the source's space.
        if original := in_source.get(word) or (span.start == 0 and in_source.get(" " + word)):
            ids += target[done : span.start] + source[original.start : original.stop]
            places += [NOT_COPIED] * (span.start - done) + list(original)
            done = span.stop
    return ids + target[done:], places + [NOT_COPIED] * (len(target) - done)


def _words(ids: Sequence[int], spelled: Sequence[bytes]) -> Iterator[tuple[str, range]]:
    """Yields each name or number that is made of whole tokens, with the space before it, and the places of those."""
    parts = [spelled[token] for token in ids]
    text = b"".join(parts).decode(errors="replace")
    # The end of sentence has no bytes, and belongs to no word.
    token_at = {offset: at for at, offset in reversed(list(enumerate(accumulate(map(len, parts), initial=0))))}
    for word in _NAME_OR_NUMBER.finditer(text):
        start, stop = (token_at.get(len(text[:edge].encode())) for edge in word.span())
        if start is not None and stop is not None:
            yield word[0], range(start, stop)
