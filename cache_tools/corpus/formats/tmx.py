"""TMX translation memories, streamed one unit at a time."""

from collections.abc import Iterator
from functools import lru_cache

from lxml import etree

from cache_tools.corpus.columns import Wanted
from cache_tools.corpus.files import CorpusFile, MeteredStream
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError
from cache_tools.languages import matching_codes

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_TEXT_ELEMENTS = {"hi"}  # the other inline elements hold the original document's formatting codes


def read_tmx(file: CorpusFile, wanted: Wanted) -> Iterator[Pair]:
    languages = (wanted.source_lang, wanted.target_lang)
    matches = lru_cache(maxsize=256)(matching_codes)
    seen: set[str] = set()
    for line, variants in _units(file):
        codes = tuple(code for code, _ in variants)
        seen.update(codes)
        sides = []
        for language in languages:
            found = [variant for variant in variants if variant[0] in matches(language, codes)]
            if len(found) > 1:
                rivals = " and ".join(code for code, _ in found)
                raise file.error(line, f"{rivals} both match {language}. Give the language's full code")
            sides.append(found[0][1] if found else "")
        yield Pair(line, *sides)
    for language in languages:
        if not matching_codes(language, seen):
            raise UserError(f"{file.name} has no {language}. Its languages are: {', '.join(sorted(seen)) or 'none'}.")


def _units(file: CorpusFile) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    with file.open() as stream:
        metered = MeteredStream(stream, file)
        # Only the file's own entities are expanded, within libxml2's limits, and nothing is fetched.
        options = {"resolve_entities": "internal", "load_dtd": False, "no_network": True}
        try:
            for _, unit in etree.iterparse(metered, tag="{*}tu", **options):
                variants = [
                    (variant.get(_XML_LANG) or variant.get("lang") or "", _text(segment))
                    for variant in unit.iterfind("{*}tuv")
                    for segment in variant.iterfind("{*}seg")
                ]
                yield unit.sourceline, variants
                metered.record_ended()
                unit.clear()
                while unit.getprevious() is not None:
                    del unit.getparent()[0]
        except etree.XMLSyntaxError as error:
            raise file.error(error.lineno or 1, f"not well-formed XML ({' '.join(error.msg.split())})") from None


def _text(element: etree._Element) -> str:
    parts = [element.text or ""]
    for child in element:
        if isinstance(child.tag, str) and etree.QName(child).localname in _TEXT_ELEMENTS:
            parts.append(_text(child))
        parts.append(child.tail or "")
    return "".join(parts)
