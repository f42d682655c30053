"""All that is known about a teacher without loading its weights."""

import json
from functools import cache, cached_property
from typing import Any

from cache_tools.compute.hub import load_description
from cache_tools.errors import UserError
from cache_tools.text.tokens import TextTokenizer
from teacher_server.model.chat import ChatFormat
from teacher_server.model.model_files import ModelFiles
from teacher_server.model.options import ADAPTATION_RECORD

MAX_CONTEXT = 16384  # vLLM reserves memory for the longest sequence, and Llama 3.2 allows 131,072
_ADAPTER_CONFIG = "adapter_config.json"


class Checkpoint:
    """A model, or a LoRA adapter together with its base model."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        # The revision of an adapter is its own and its base's, with a plus sign between them.
        own_revision, _, base_revision = (revision or "").partition("+")
        named = ModelFiles(name, own_revision or None)
        self.name, self.is_adapted = named.name, (named.folder / ADAPTATION_RECORD).exists()
        if self.is_adapted and not (named.folder / "config.json").exists():
            raise UserError(f"{name} is unfinished. Run its teacher adapt command again to finish it.")
        self.adapter = named if (named.folder / _ADAPTER_CONFIG).exists() else None
        self.base = _base_of(named, base_revision) if self.adapter else named
        self._parts = [named, self.base] if self.adapter else [named]

        from transformers import AutoConfig, AutoTokenizer

        refusal = f"{name} is not a Hugging Face model with its tokenizer"
        self.config = load_description(AutoConfig, self.base.folder, refusal)
        with_tokenizer = next(
            (one for one in self._parts if (one.folder / "tokenizer_config.json").exists()), self.base
        )
        self.tokenizer_folder = with_tokenizer.folder
        tokenizer = load_description(AutoTokenizer, self.tokenizer_folder, refusal)
        if self.config.is_encoder_decoder or tokenizer.eos_token_id is None:
            raise UserError(f"{name} cannot be a teacher. Expected a causal language model with an end token.")
        self.tokenizer = TextTokenizer(tokenizer.backend_tokenizer.to_str())
        self.tokenizer_with_leading_space = cache(self.tokenizer.with_leading_space)
        self.eos_id: int = tokenizer.eos_token_id
        self.start_token: str = tokenizer.bos_token or tokenizer.eos_token
        self.start_id: int = tokenizer.convert_tokens_to_ids(self.start_token)
        self.chat = ChatFormat(tokenizer, self.name)
        text_config = self.config.get_text_config()
        self.width: int = text_config.hidden_size
        self.vocabulary_size: int = text_config.vocab_size
        self.context = _context_of(text_config)

    @property
    def revision(self) -> str:
        return "+".join(part.revision for part in self._parts)

    @property
    def licence(self) -> str:
        """An adapter's own licence does not lift its base model's."""
        return " and ".join(dict.fromkeys(part.licence for part in self._parts if part.licence)) or "unknown"

    @cached_property
    def stop_ids(self) -> set[int]:
        path = self.base.folder / "generation_config.json"
        generation = json.loads(path.read_bytes()) if path.exists() else {}
        stops: set[Any] = {self.eos_id}
        for ids in (generation.get("eos_token_id"), getattr(self.config, "eos_token_id", None)):
            stops.update(ids if isinstance(ids, list) else [ids])
        return {stop for stop in stops if stop is not None and stop < len(self.tokenizer.names)}

    def require_unchanged(self) -> None:
        for part in self._parts:
            part.require_unchanged()


def _base_of(adapter: ModelFiles, revision: str) -> ModelFiles:
    try:
        config = json.loads((adapter.folder / _ADAPTER_CONFIG).read_bytes())
        kind, name = config["peft_type"], config["base_model_name_or_path"]
    except ValueError, KeyError, TypeError:
        kind = name = None
    if kind != "LORA" or not name:
        raise UserError(f"{adapter.name} is not a LoRA adapter whose {_ADAPTER_CONFIG} names its base model.")
    if any(adapter.folder.glob("model*.safetensors*")):
        raise UserError(
            f"{adapter.name} holds both a model and an adapter, and does not say whether they are merged. Remove the "
            "adapter's files if they are, or else move them to a folder of their own."
        )
    try:
        base = ModelFiles(name, revision or config.get("revision"))
    except UserError as error:
        raise UserError(f"{adapter.name} is an adapter, and its base model is missing: {error}") from None
    if (base.folder / _ADAPTER_CONFIG).exists():
        raise UserError(f"The base of {adapter.name} is an adapter too. Merge {base.name} into its own base first.")
    return base


def _context_of(config: Any) -> int:
    """Past its original context, Phi-3's rotary scaling changes every position, and would depend on the batch."""
    rope = getattr(config, "rope_parameters", None) or {}
    original = rope.get("original_max_position_embeddings") if rope.get("rope_type") == "longrope" else None
    return int(min(original or getattr(config, "max_position_embeddings", MAX_CONTEXT), MAX_CONTEXT))
