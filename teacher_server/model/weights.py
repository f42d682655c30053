"""Loading a teacher's weights as a transformers model."""

import warnings
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM

from cache_tools.compute.hub import load_pretrained
from cache_tools.errors import UserError
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.model_files import ModelFiles


def load_model(checkpoint: Checkpoint, dtype: torch.dtype) -> Any:
    """Returns the model on the CPU, with its adapter merged into it."""
    model = load_pretrained(AutoModelForCausalLM, checkpoint.base.weights_folder(), dtype)
    if getattr(checkpoint.config.get_text_config(), "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")  # the default one ignores the cap
    return _merged(model, checkpoint.adapter) if checkpoint.adapter else model


def _merged(model: Any, adapter: ModelFiles) -> Any:
    """PEFT only warns of weights that it cannot place, and would then run the base model as it is."""
    from peft import LoraConfig, PeftModel  # slow to import

    folder = str(adapter.weights_folder())
    try:
        with warnings.catch_warnings(action="ignore"):
            adapted = PeftModel(model, LoraConfig.from_pretrained(folder))
            report = adapted.load_adapter(folder, "default", torch_device="cpu")
            unplaced = [*report.missing_keys, *report.unexpected_keys]
            if not unplaced:
                return adapted.merge_and_unload(safe_merge=True)
    except (SafetensorError, RuntimeError, ValueError, NotImplementedError) as error:
        raise UserError(
            f"The adapter in {adapter.name} does not fit its base model: {' '.join(str(error).split())[:300]}"
        ) from None
    raise UserError(f"The adapter in {adapter.name} does not fit its base model, for example at {unplaced[0]}.")


def parameter_count(checkpoint: Checkpoint) -> int:
    """Counts them from the config, with no weights."""
    with torch.device("meta"):
        return int(AutoModelForCausalLM.from_config(checkpoint.config).num_parameters())
