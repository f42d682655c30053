"""What TMX and XLIFF share: streaming a file's units, and the text of a segment with inline codes."""

import re
from collections.abc import Iterator, Mapping

from lxml import etree

from cache_tools.corpus.files import CorpusFile, MeteredStream

_TEXT_ELEMENTS = {"hi", "g", "mrk", "pc"}  # the other inline elements hold the original document's codes
_PLACEHOLDER = re.compile(
    r"%(?:\d+\$|\(\w+\))?[-+#0]*\d*(?:\.\d+)?[hlLqjzt]*[a-zA-Z@]|%\d+|\$?\{\{? ?[\w.:$]* ?\}?\}|\$\w+"
)
_BLOCK_TAG = re.compile(r"</?(?:br|p|div|li|t[dhr]|h[1-6r])\b", re.IGNORECASE)
_BREAK = "\0"  # XML cannot hold one, so it is free to mark where a code parted two words


def local_name(element: etree._Element) -> str:
    return etree.QName(element).localname if isinstance(element.tag, str) else ""


def units(file: CorpusFile, *names: str) -> Iterator[tuple[int, etree._Element]]:
    """Yields each element of those names, with its line. It is emptied afterwards, to keep memory bounded."""
    with file.open() as stream:
        metered = MeteredStream(stream, file)
        # Only the file's own entities are expanded, within libxml2's limits, and nothing is fetched.
        options = {"resolve_entities": "internal", "load_dtd": False, "no_network": True}
        try:
            for _, element in etree.iterparse(metered, tag=[f"{{*}}{name}" for name in names], **options):
                yield element.sourceline, element
                metered.record_ended()
                element.clear()
                while element.getprevious() is not None:
                    del element.getparent()[0]
        except etree.XMLSyntaxError as error:
            raise file.error(error.lineno or 1, f"not well-formed XML ({' '.join(error.msg.split())})") from None


def segment_text(segment: etree._Element, codes_by_id: Mapping[str, str] | None = None) -> str:
    """Returns the text with its placeholders, such as %s, and without its formatting."""
    text = _with_breaks(segment, codes_by_id or {})
    return re.sub(rf"(?<=[^\s{_BREAK}]){_BREAK}+(?=\w)", " ", text).replace(_BREAK, "") if _BREAK in text else text


def _with_breaks(element: etree._Element, codes_by_id: Mapping[str, str]) -> str:
    parts = [element.text or ""]
    for child in element:
        name = local_name(child)
        if name in _TEXT_ELEMENTS:
            parts.append(_with_breaks(child, codes_by_id))
        elif name:
            shown = child.get("equiv-text") or child.get("equiv") or child.get("disp")
            code = (child.text or codes_by_id.get(child.get("dataRef", "")) or shown or "").strip()
            if _PLACEHOLDER.fullmatch(code):
                parts.append(code)
            elif name in ("ph", "x") or _BLOCK_TAG.match(code):  # bold and the like can start inside a word
                parts.append(_BREAK)
        parts.append(child.tail or "")
    return "".join(parts)
