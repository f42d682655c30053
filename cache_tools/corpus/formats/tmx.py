"""TMX translation memories, streamed one unit at a time."""

from collections.abc import Iterator
from functools import lru_cache

from cache_tools.corpus.columns import ColumnRequest
from cache_tools.corpus.files import CorpusFile
from cache_tools.corpus.formats.xml_segments import segment_text, units
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError
from cache_tools.text.languages import matching_codes

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"


def read_tmx(file: CorpusFile, request: ColumnRequest) -> Iterator[Pair]:
    languages = (request.source_lang, request.target_lang)
    matches = lru_cache(maxsize=256)(matching_codes)
    seen: set[str] = set()
    for line, unit in units(file, "tu"):
        variants = [
            (variant.get(_XML_LANG) or variant.get("lang") or "", segment_text(segment))
            for variant in unit.iterfind("{*}tuv")
            for segment in variant.iterfind("{*}seg")
        ]
        codes = tuple(code for code, _ in variants)
        seen.update(codes)
        sides = []
        for language in languages:
            found = [variant for variant in variants if variant[0] in matches(language, codes)]
            if len(found) > 1:
                rivals = " and ".join(code for code, _ in found)
                raise file.error(line, f"{rivals} both match {language}. Give the language's full code")
            sides.append(found[0][1] if found else "")
        yield Pair(line, sides[0], sides[1])
    for language in languages:
        if not matching_codes(language, seen):
            raise UserError(f"{file.name} has no {language}. Its languages are: {', '.join(sorted(seen)) or 'none'}.")
