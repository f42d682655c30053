"""Zip archives, such as OPUS's downloads: which of their files are the corpus."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO

from cache_tools.corpus.columns import ColumnRequest
from cache_tools.corpus.files import CorpusFile
from cache_tools.errors import UserError
from cache_tools.text.languages import matching_codes

_NOT_CORPORA = ("readme", "license", "licence", "copying", "citation", "_about", ".")
_ENCRYPTED = 1  # a flag of the zip format


class ArchivedFile(CorpusFile):
    def __init__(self, archive: zipfile.ZipFile, archive_name: str, member: str) -> None:
        super().__init__(f"{archive_name}/{member}")
        self._archive, self._member = archive, member

    def _open(self) -> IO[bytes]:
        if self.compression or self._archive.getinfo(self._member).flag_bits & _ENCRYPTED:
            raise UserError(f"{self.name} is encrypted or packed twice. Unpack it first.")
        return self._archive.open(self._member)


@contextmanager
def archived_corpus(file: CorpusFile, request: ColumnRequest) -> Iterator[list[CorpusFile]]:
    """Yields the two files that end in the languages' codes, source first, or else the archive's only corpus file."""
    with file.open_seekable() as stream, zipfile.ZipFile(stream) as archive:
        names = [info.filename for info in archive.infolist() if not info.is_dir()]
        names = [name for name in names if not PurePosixPath(name).name.lower().startswith(_NOT_CORPORA)]
        endings = {name: PurePosixPath(name.removesuffix(".txt")).name.rpartition(".")[2] for name in names}
        sides = [
            [name for name in names if endings[name] in codes]
            for codes in (matching_codes(language, endings.values()) for language in request.languages)
        ]
        chosen = names if len(names) == 1 else [side[0] for side in sides if len(side) == 1]
        if len(names) != 1 and len(set(chosen)) != 2:
            raise UserError(
                f"{file.name} holds {', '.join(names[:12]) or 'no corpus'}. Expected one file ending in "
                f".{request.source_lang} and one in .{request.target_lang}, or a single corpus file. Unpack it, and "
                "name the files to read."
            )
        yield [ArchivedFile(archive, file.name, name) for name in chosen]
