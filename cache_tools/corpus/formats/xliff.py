"""XLIFF 1.2 and 2, streamed one unit at a time."""

from collections.abc import Iterator

from lxml import etree

from cache_tools.corpus.columns import ColumnRequest
from cache_tools.corpus.files import CorpusFile
from cache_tools.corpus.formats.xml_segments import local_name, segment_text, units
from cache_tools.corpus.pairs import Pair, Skip

Segment = tuple[etree._Element | None, etree._Element | None]  # the source and the target
_UNTRANSLATED = {"new", "needs-translation", "initial"}  # tools fill such a target with a copy of the source


def read_xliff(file: CorpusFile, request: ColumnRequest) -> Iterator[Pair | Skip]:
    # The other two hold no sentences, but can be far longer than a unit may be.
    for line, unit in units(file, "trans-unit", "unit", "internal-file", "tag-defs"):
        if unit.get("restype") == "x-gettext-domain-header":  # a converted PO file's header
            continue
        codes = {data.get("id", ""): data.text or "" for data in unit.iterfind("{*}originalData/{*}data")}
        languages = _inherited(unit, "source-language", "srcLang"), _inherited(unit, "target-language", "trgLang")
        for source, target in _segments(unit):
            if source is None or target is None or _inherited(unit, "translate") == "no":
                yield Skip(line, "not translated")
                continue
            pair = Pair(line, segment_text(source, codes), segment_text(target, codes))
            if pair.source == pair.target and _inherited(target, "state") in _UNTRANSLATED:
                yield Skip(line, "not translated")
            else:
                yield request.oriented(pair, *languages)


def _inherited(element: etree._Element, *names: str) -> str:
    """Returns one of those attributes, from the element or the nearest around it that has one."""
    values = (holder.get(name) for holder in (element, *element.iterancestors()) for name in names)
    return next(filter(None, values), "")


def _segments(unit: etree._Element) -> list[Segment]:
    if local_name(unit) == "unit":
        return [(segment.find("{*}source"), segment.find("{*}target")) for segment in unit.iterfind("{*}segment")]
    if local_name(unit) != "trans-unit":
        return []
    # In 1.2, a unit that a tool has split into sentences marks them on both sides.
    sources, targets = (
        {mark.get("mid"): mark for mark in unit.iterfind(f"{{*}}{side}//{{*}}mrk[@mtype='seg']")}
        for side in ("seg-source", "target")
    )
    if sources and targets:
        return [(source, targets.get(number)) for number, source in sources.items()]
    return [(unit.find("{*}source"), unit.find("{*}target"))]
