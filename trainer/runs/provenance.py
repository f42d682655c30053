"""Where a model came from. It is saved with the model, so that it outlasts any further fine-tuning."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from cache_tools.cache.manifest import Manifest
from cache_tools.storage import durable
from trainer.runs.run_folder import read_json

_FILE = "provenance.json"


@dataclass
class Provenance:
    base_model: str | None = None  # None for a student
    layout: str = "paper"
    teachers: list[dict[str, str]] = field(default_factory=list)
    length_ratios: dict[str, float] = field(default_factory=dict)  # target tokens for each source token, by direction
    has_synthetic_pairs: bool = False
    continues_a_student: bool = False

    @classmethod
    def of_checkpoint(cls, model: str | Path) -> Self:
        path = Path(model, _FILE)
        return cls(**read_json(path)) if path.is_file() else cls(_public_name(str(model)))

    def save(self, folder: Path) -> None:
        durable.write_json(folder / _FILE, asdict(self))

    def add_teacher(self, manifest: Manifest) -> None:
        settings = manifest.settings
        teacher = {"name": _public_name(settings.teacher), "revision": settings.revision, "licence": manifest.licence}
        if teacher not in self.teachers:
            self.teachers.append(teacher)


def _public_name(model: str) -> str:
    """A model card is for others, who have no use for the path of a local folder."""
    return Path(model).resolve().name if Path(model).is_absolute() or Path(model).exists() else model
