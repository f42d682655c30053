"""Reading the monolingual text that a teacher is to translate."""

from cache_tools.corpus.cleaning import PairCheck
from cache_tools.corpus.pairs import Corpus
from cache_tools.corpus.reader import read_monolingual, seeded_sample
from cache_tools.corpus.wrong_language import LanguageCheck
from cache_tools.errors import UserError
from cache_tools.text.languages import english_name
from teacher_server.expanding.request import ExpandRequest

_IDENTIFIED_LINES = 100


def read_texts(request: ExpandRequest, check: PairCheck, languages: tuple[str, str]) -> list[Corpus | None]:
    """Returns the source-side and the target-side text, or None for one that was not given."""
    source, target = request.source_text, request.target_text
    return [
        _read(source, check.source_language, languages[0], "--source-text") if source else None,
        _read(target, check.target_language, languages[1], "--target-text") if target else None,
    ]


def _read(location: str, check: LanguageCheck, language: str, option: str) -> Corpus:
    text = read_monolingual(location)
    text.skipped.warn(text.name)
    sample = [text[at].source for at in seeded_sample(len(text), _IDENTIFIED_LINES)]
    if sum(map(check.is_wrong, sample)) > len(sample) / 2:
        raise UserError(f"Most of {text.name} is not {english_name(language)}, which {option} is expected to be.")
    return text
