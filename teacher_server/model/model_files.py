"""One model's files, on the hub or in a folder, and the revision that stands for them."""

from functools import cached_property
from pathlib import Path

import xxhash
from huggingface_hub import metadata_load

from cache_tools.compute.hub import model_folder
from cache_tools.errors import UserError

_DIGESTED_ENDINGS = (".safetensors", ".json", ".jinja", ".model")


class ModelFiles:
    def __init__(self, name: str, revision: str | None) -> None:
        self.folder = model_folder(name, revision)
        self._is_local = Path(name).is_dir()
        self.name = str(self.folder) if self._is_local else name
        self._stamps = self._file_stamps()

    @cached_property
    def revision(self) -> str:
        """The commit of a hub model, or a digest of a folder's weights, configs and tokenizer."""
        return self._digest() if self._is_local else self.folder.name

    def require_unchanged(self) -> None:
        """Refuses a folder whose files are no longer the ones that `revision` stands for."""
        if (stamps := self._file_stamps()) != self._stamps:
            if "revision" not in vars(self) or self._digest() != self.revision:
                raise UserError(
                    f"The files in {self.name} have changed since this teacher was opened. Restore them, or start "
                    "again to use the new ones."
                )
            self._stamps = stamps

    def _digested_files(self) -> list[Path]:
        return sorted(path for path in self.folder.glob("*") if self._is_local and path.suffix in _DIGESTED_ENDINGS)

    def _file_stamps(self) -> list[tuple[Path, int, int]]:
        return [(path, path.stat().st_size, path.stat().st_ctime_ns) for path in self._digested_files()]

    def _digest(self) -> str:
        digest = xxhash.xxh3_128()
        for path in self._digested_files():
            with path.open("rb") as file:
                while data := file.read(1 << 20):
                    digest.update(data)
        return digest.hexdigest()

    @cached_property
    def licence(self) -> str | None:
        card = self.folder / "README.md"
        metadata = (metadata_load(card) if card.exists() else None) or {}
        licence = metadata.get("license_name") or metadata.get("license")
        return str(licence) if licence else None

    def weights_folder(self) -> Path:
        """Downloads the weights, if that has yet to be done."""
        folder = model_folder(self.name, None if self._is_local else self.revision, ["*.safetensors"])
        if not any(folder.glob("*.safetensors")):
            raise UserError(f"{self.name} has no .safetensors weights, the only kind that Stillhouse loads.")
        return folder
