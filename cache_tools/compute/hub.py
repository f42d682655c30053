"""Finding and loading a model, by Hugging Face name or by folder."""

from collections.abc import Sequence
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from huggingface_hub import constants, errors, snapshot_download
from safetensors import SafetensorError

from cache_tools.errors import UserError

DESCRIPTION_FILES = ("*.json", "*.jinja", "*.model", "merges.txt", "README.md")


def model_folder(name: str, revision: str | None = None, patterns: Sequence[str] = DESCRIPTION_FILES) -> Path:
    """A folder that has the model's files which match `patterns`. A hub model's folder is named after its commit."""
    if Path(name).is_dir():
        return Path(name).resolve()
    try:
        folder = snapshot_download(name, revision=revision, allow_patterns=list(patterns), ignore_patterns=["*/*"])
    except (errors.HFValidationError, errors.HfHubHTTPError, OSError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{name} is not a folder, and could not be fetched from the Hugging Face hub ({cause}). If the model is "
            f"gated, as Llama is, accept its licence at {constants.ENDPOINT}/{name} and set HF_TOKEN."
        ) from None
    return Path(str(folder))


def load_description(auto_class: Any, folder: Path, refusal: str) -> Any:
    """A config or a tokenizer, running no code from the folder."""
    try:
        return auto_class.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"{refusal}: {cause}") from None


def load_pretrained(model_class: Any, folder: Path, dtype: Any) -> Any:
    """Transformers would fill a missing tensor with random numbers, and carry on."""
    try:
        model, report = model_class.from_pretrained(
            folder, dtype=dtype, trust_remote_code=False, weights_only=True, output_loading_info=True
        )
    except (SafetensorError, UnpicklingError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"The weights in {folder} cannot be loaded: {cause}") from None
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"The weights in {folder} lack {len(missing)} tensors of the model, such as {missing[0]}.")
    return model
