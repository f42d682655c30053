"""The trained student that `init` names."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import xxhash

from cache_tools.errors import UserError
from trainer.models.student import SIZES
from trainer.models.student_checkpoint import StudentCheckpoint
from trainer.runs.provenance import Provenance
from trainer.runs.run_folder import RunFolder, finished_model


@dataclass(frozen=True)
class EarlierStudent:
    checkpoint: StudentCheckpoint
    provenance: Provenance  # its teachers' licences reach the new student too
    trained_sentences: Path | None  # an export has no such record

    @classmethod
    def open(cls, run: Path) -> Self:
        folder, record = finished_model(run), RunFolder(run).trained_sentences
        provenance = replace(Provenance.of_checkpoint(folder), base_model=None, continues_a_student=True)
        return cls(StudentCheckpoint.load(folder), provenance, record if record.exists() else None)

    @property
    def identity(self) -> str:
        return f"student {xxhash.xxh3_64_hexdigest(self.checkpoint.model.target_embedding.weight.data.numpy().data)}"

    def size(self, asked: str) -> str:
        """`asked` is the config's model."""
        size = next(name for name, (width, *_) in SIZES.items() if width == self.checkpoint.model.shape.width)
        if asked not in ("auto", size):
            raise UserError(f"model is {asked}, and init is a {size} student. Leave model out.")
        return size
