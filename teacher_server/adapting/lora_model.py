"""A teacher with LoRA layers to train: its loss, its state, and the merged model that it becomes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from peft import LoraConfig, get_peft_model
from safetensors import SafetensorError
from torch import Tensor
from transformers import AutoTokenizer

from cache_tools.arrays import runs_within
from cache_tools.compute.device import choose_device, describe, to_device
from cache_tools.compute.hub import load_description
from cache_tools.errors import UserError
from cache_tools.reporting import log
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.engines.interface import Example
from teacher_server.model.engines.layout import Targets
from teacher_server.model.engines.packability import SAMPLE, packed_or_reason
from teacher_server.model.engines.plain import plain_hidden_states
from teacher_server.model.engines.precision import teacher_dtype
from teacher_server.model.head import Head
from teacher_server.model.options import EngineOptions
from teacher_server.model.weights import load_model

MAX_TOKENS = 1024  # in one pass, which keeps Llama 3.2 3B within a 24 GB GPU


class LoraModel:
    def __init__(self, checkpoint: Checkpoint, options: EngineOptions, rank: int) -> None:
        self._checkpoint, self._device = checkpoint, choose_device(options.device)
        # Gradients need the range that float16 and int8 lack.
        precision = EngineOptions(dtype="auto" if options.dtype in ("float16", "int8") else options.dtype)
        self._dtype = teacher_dtype(checkpoint, precision, self._device)
        log.info("Loading %s on %s", checkpoint.name, describe(self._device, self._dtype))
        model = load_model(checkpoint, self._dtype).to(self._device).eval().requires_grad_(False)
        self._decoder, self._output = model.get_decoder(), model.get_output_embeddings()
        self._transform = Head.of_model(model).transform
        packed = packed_or_reason(self._decoder, checkpoint.tokenizer.encode([SAMPLE])[0][:16])
        self._packed = None if isinstance(packed, str) else packed
        torch.manual_seed(0)
        self._adapted: Any = get_peft_model(model, LoraConfig(r=rank, lora_alpha=rank, target_modules="all-linear"))
        self.weights: dict[str, Tensor] = {name: one for name, one in model.named_parameters() if one.requires_grad}

    def loss(self, examples: Sequence[Example], prefix: tuple[int, ...]) -> Tensor:
        """Returns the targets' summed loss. Unless gradients are off, it also adds those of their mean."""
        total, tokens = torch.zeros((), device=self._device), sum(len(example.target) for example in examples)
        lengths = [example.tokens_after(len(prefix) if self._packed else 0) for example in examples]
        for run in runs_within(lengths, MAX_TOKENS - len(prefix)):
            gold = to_device(np.concatenate([example.target for example in examples[run]]), self._device)
            with torch.autocast(self._device.type, torch.bfloat16, self._dtype == torch.bfloat16):
                products = self._output(self._hidden_states(examples[run], prefix))
            loss = torch.nn.functional.cross_entropy(self._transform.apply(products.float()), gold, reduction="sum")
            if loss.requires_grad:
                (loss / tokens).backward()
            total += loss.detach()
        return total

    def save_merged(self, folder: Path) -> None:
        """Writes a Hugging Face folder in the precision of the teacher's own files, under the teacher's licence."""
        checkpoint = self._checkpoint
        try:
            self._adapted.merge_and_unload().to("cpu", checkpoint.config.dtype or self._dtype).save_pretrained(folder)
        except SafetensorError as error:
            raise UserError(f"{folder} could not be written: {error}") from None
        load_description(AutoTokenizer, checkpoint.tokenizer_folder, checkpoint.name).save_pretrained(folder)
        base = Path(checkpoint.name).name if Path(checkpoint.name).is_dir() else checkpoint.name
        metadata = yaml.safe_dump({"license": checkpoint.licence, "base_model": base})
        (folder / "README.md").write_text(
            f"---\n{metadata}---\n\nAdapted to a corpus with Stillhouse.\n", encoding="utf-8"
        )

    def _hidden_states(self, examples: Sequence[Example], prefix: tuple[int, ...]) -> Tensor:
        if self._packed is None:
            return plain_hidden_states(self._decoder, examples)
        return self._packed.target_states(Targets.with_prefix(examples, prefix, self._device))
