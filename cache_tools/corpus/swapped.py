"""Noticing that a corpus's sides are the wrong way round."""

import tempfile
from collections.abc import Sequence

from cache_tools.corpus.pairs import Pair
from cache_tools.storage.durable import naming
from cache_tools.text.languages import base_code

_LEAST_CHARACTERS = 60  # on each side


def look_swapped(sample: Sequence[Pair], source_lang: str, target_lang: str) -> bool:
    """Whether the sources read as the target language and the targets as the source's, out of all known languages.

    A language that the identifier does not know is never its answer, and so is never taken for swapped.
    """
    import py3langid

    sides = ["\n".join(pair.source for pair in sample), "\n".join(pair.target for pair in sample)]
    swapped = [base_code(target_lang), base_code(source_lang)]
    if swapped[0] == swapped[1] or min(map(len, sides)) < _LEAST_CHARACTERS:
        return False
    with naming(tempfile.gettempdir()):  # where it unpacks its model
        return [py3langid.classify(side)[0] for side in sides] == swapped
