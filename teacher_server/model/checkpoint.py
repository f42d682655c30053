"""All that is known about a teacher without loading its weights."""

import json
from functools import cache, cached_property
from pathlib import Path

import xxhash
from huggingface_hub import metadata_load

from cache_tools.compute.hub import load_description, model_folder
from cache_tools.errors import UserError
from cache_tools.text.tokens import TextTokenizer
from teacher_server.model.chat import ChatFormat

MAX_CONTEXT = 16384  # vLLM reserves memory for the longest sequence, and Llama 3.2 allows 131,072
_WEIGHT_FILES = ("*.safetensors",)
_DIGESTED_ENDINGS = (".safetensors", ".json", ".jinja", ".model")


class Checkpoint:
    def __init__(self, name: str, revision: str | None = None) -> None:
        self.folder = model_folder(name, revision)
        self._is_local = Path(name).is_dir()
        self.name = str(self.folder) if self._is_local else name
        self._stamps = self._file_stamps()

        from transformers import AutoConfig, AutoTokenizer

        refusal = f"{name} is not a Hugging Face model with its tokenizer"
        self.config = load_description(AutoConfig, self.folder, refusal)
        self._tokenizer = load_description(AutoTokenizer, self.folder, refusal)
        if self.config.is_encoder_decoder or self._tokenizer.eos_token_id is None:
            raise UserError(f"{name} cannot be a teacher. Expected a causal language model with an end token.")
        self.tokenizer = TextTokenizer(self._tokenizer.backend_tokenizer.to_str())
        text_config = self.config.get_text_config()
        self.width: int = text_config.hidden_size
        self.vocabulary_size: int = text_config.vocab_size
        self.context: int = min(getattr(text_config, "max_position_embeddings", MAX_CONTEXT), MAX_CONTEXT)
        self.eos_id: int = self._tokenizer.eos_token_id
        self.start_token: str = self._tokenizer.bos_token or self._tokenizer.eos_token
        self.start_id: int = self._tokenizer.convert_tokens_to_ids(self.start_token)
        self.chat = ChatFormat(self._tokenizer, self.name)
        self.tokenizer_with_leading_space = cache(self.tokenizer.with_leading_space)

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
    def licence(self) -> str:
        card = self.folder / "README.md"
        metadata = (metadata_load(card) if card.exists() else None) or {}
        return str(metadata.get("license_name") or metadata.get("license") or "unknown")

    @cached_property
    def stop_ids(self) -> set[int]:
        path = self.folder / "generation_config.json"
        generation = json.loads(path.read_bytes()) if path.exists() else {}
        stops = {self._tokenizer.eos_token_id}
        for ids in (generation.get("eos_token_id"), getattr(self.config, "eos_token_id", None)):
            stops.update(ids if isinstance(ids, list) else [ids])
        return {stop for stop in stops if stop is not None and stop < len(self.tokenizer.names)}

    def weights_folder(self) -> Path:
        folder = model_folder(self.name, None if self._is_local else self.revision, _WEIGHT_FILES)
        if not any(folder.glob("*.safetensors")):
            raise UserError(f"{self.name} has no .safetensors weights, the only kind that Stillhouse loads.")
        return folder
