"""What was read from a corpus, for a person to check."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import xxhash

from cache_tools.corpus.pairs import Corpus
from cache_tools.reporting import printable


def describe_corpus(corpus: Corpus) -> Iterator[str]:
    fields = [("source", np.uint16), ("target", np.uint16), ("digest", np.uint64)]
    rows = (
        (len(source), len(target), xxhash.xxh3_64_intdigest(f"{source}\0{target}".encode()))
        for _, source, target, _ in corpus
    )
    table = np.fromiter(rows, fields, len(corpus))
    yield f"pairs       {len(corpus):,}"
    for side in ("source", "target"):
        lengths = table[side]
        yield f"{side}      {lengths.min()} to {lengths.max()} characters, median {np.median(lengths):.0f}"
    yield f"duplicates  {len(corpus) - len(np.unique(table['digest'])):,}"
    if corpus.synthetic_pairs:
        yield f"synthetic   {corpus.synthetic_pairs:,}"
    for description in corpus.skipped.describe() or ["0"]:
        yield f"skipped     {description}"
    for pair in islice(corpus, 3):
        yield f"\nline {pair.line}\n  {printable(pair.source)}\n  {printable(pair.target)}"
