"""Finding a model, by Hugging Face name or by folder."""

from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import constants, errors, snapshot_download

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
