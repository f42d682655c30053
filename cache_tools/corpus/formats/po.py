"""Gettext PO catalogues."""

import codecs
import gettext
import io
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from cache_tools.corpus.columns import ColumnRequest
from cache_tools.corpus.files import CorpusFile
from cache_tools.corpus.pairs import Pair, Skip
from cache_tools.errors import UserError
from cache_tools.text.languages import code_of_label, is_language

if TYPE_CHECKING:
    from babel.messages import Catalog

MAX_CATALOGUE_BYTES = 128 << 20  # Babel holds all of it in memory
_LINE = re.compile(rb'|#[^\r]*|(?:msg\S+ +)?"[^\r]*"')
_PLURAL_COUNT = 5  # in languages with several plurals, this one takes the general form


def read_po(file: CorpusFile, request: ColumnRequest) -> Iterator[Pair | Skip]:
    catalogue = _parse(file)
    language = _language_of_translations(file, catalogue, request)
    form_for = gettext.c2py(catalogue.plural_expr)
    for message in catalogue:
        line, originals, translations = message.lineno or 0, message.id, message.string or ""
        if not originals or originals in ("translator-credits", "translator_credits"):
            continue
        if message.fuzzy:
            yield Skip(line, "marked fuzzy")
        elif isinstance(originals, str):
            yield request.oriented(Pair(line, originals, str(translations)), "", language)
        else:
            forms = dict(enumerate(translations))
            for original, count in zip(originals, (1, _PLURAL_COUNT), strict=False):
                yield request.oriented(Pair(line, original, forms.get(form_for(count), "")), "", language)


def _parse(file: CorpusFile) -> Catalog:
    from babel.messages import pofile

    with file.open() as stream:
        data = stream.read(MAX_CATALOGUE_BYTES + 1)
    if len(data) > MAX_CATALOGUE_BYTES:
        raise UserError(f"{file.name} is over the limit of {MAX_CATALOGUE_BYTES:,} bytes for a PO file. Split it.")
    if b"\0" in data:
        raise UserError(f"{file.name} has a NUL byte, as in UTF-16. Save the file as UTF-8 text.")
    data = data.removeprefix(codecs.BOM_UTF8)
    for number, line in enumerate(data.split(b"\n"), 1):
        # Babel takes any last character for the closing quote, and would drop it.
        if not _LINE.fullmatch(line.strip()):
            raise file.error(number, "not valid PO. Expected a comment, or a keyword and a quoted string")
    # Babel refuses a whole catalogue over a date that it cannot parse, and real ones have many such dates.
    data = re.sub(rb'("|\\n)(POT?-\w+-Date):', rb"\1X-\2:", data)
    try:
        catalogue = pofile.read_po(io.BytesIO(data.replace(b"charset=CHARSET", b"charset=UTF-8")), abort_invalid=True)
        gettext.c2py(catalogue.plural_expr)
    except pofile.PoFileError as error:
        raise file.error(error.lineno + 1, f"not valid PO ({str(error).rpartition(' on ')[0]})") from None
    except (ValueError, LookupError) as error:
        raise UserError(f"{file.name} is not a readable PO file: {error}. Check its header's charset.") from None
    return catalogue


def _language_of_translations(file: CorpusFile, catalogue: Catalog, request: ColumnRequest) -> str:
    """Returns the header's language. Older files only hint at it, by their team, name or folder. It may be empty."""
    stated = re.split("[@.]", catalogue.locale_identifier or "")[0]
    folder = PurePosixPath(file.name.partition("/LC_MESSAGES/")[0]).name
    hints = [catalogue.language_team.partition("<")[0].strip(), file.plain_name.stem.rpartition(".")[2], folder]
    for code in filter(None, map(code_of_label, [stated] if code_of_label(stated) else hints)):
        if any(is_language(language, code) for language in request.languages):
            return code
    if code_of_label(stated):
        raise UserError(f"{file.name} has translations into {stated}. Expected {' or '.join(request.languages)}.")
    return ""
