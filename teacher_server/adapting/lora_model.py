"""A teacher with LoRA layers to train: its loss, its state, and the merged model that it becomes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import yaml
from peft import LoraConfig, get_peft_model
from safetensors import SafetensorError
from torch import Tensor
from transformers import AutoTokenizer

from cache_tools.arrays import runs_within
from cache_tools.compute.device import choose_device, describe, is_ampere_or_newer, to_device
from cache_tools.compute.hub import load_description
from cache_tools.compute.replay import Replayed, round_size
from cache_tools.errors import UserError
from cache_tools.reporting import log
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.engines.interface import Example
from teacher_server.model.engines.layout import Targets, shared_lengths
from teacher_server.model.engines.packability import SAMPLE, packed_or_reason
from teacher_server.model.engines.plain import plain_hidden_states
from teacher_server.model.engines.precision import teacher_dtype
from teacher_server.model.head import Head
from teacher_server.model.options import EngineOptions
from teacher_server.model.weights import load_model

MAX_TOKENS = 1024  # in one pass, which keeps Llama 3.2 3B within a 24 GB GPU
_TOKENS_STEP = 128
_IGNORED = -100  # a target that torch's cross entropy skips


class _Pass(NamedTuple):
    examples: Targets | Sequence[Example]  # laid out if the model can be packed
    gold: Tensor
    tokens: Tensor  # the targets of the whole update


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
        for weight in self.weights.values():
            weight.grad = torch.zeros_like(weight)
        self.replays = bool(self._packed) and is_ampere_or_newer(self._device) and self._dtype == torch.bfloat16
        self._learn = Replayed(self._summed_loss, self._device) if self.replays else self._summed_loss

    def loss(self, examples: Sequence[Example], prefix: tuple[int, ...]) -> Tensor:
        """Returns the targets' summed loss. Unless gradients are off, it also adds those of their mean."""
        total = torch.zeros((), device=self._device)
        tokens = total.new_full((), sum(len(example.target) for example in examples))
        lengths = [example.tokens_after(len(prefix) if self._packed else 0) for example in examples]
        summed_loss = self._learn if torch.is_grad_enabled() else self._summed_loss
        for run in runs_within(lengths, MAX_TOKENS - len(prefix)):
            total += summed_loss(self._prepare(examples[run], prefix, tokens))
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

    def _prepare(self, examples: Sequence[Example], prefix: tuple[int, ...], tokens: Tensor) -> _Pass:
        gold = [token for example in examples for token in example.target]
        if self.replays:
            examples = [*examples, _filler(examples, prefix)]
            gold += [_IGNORED] * len(examples[-1].target)
        laid_out = Targets.with_prefix(examples, prefix, self._device, self.replays) if self._packed else examples
        return _Pass(laid_out, to_device(np.array(gold), self._device), tokens)

    def _summed_loss(self, inputs: _Pass) -> Tensor:
        with torch.autocast(self._device.type, torch.bfloat16, self._dtype == torch.bfloat16):
            if isinstance(inputs.examples, Targets):
                assert self._packed
                hidden = self._packed.target_states(inputs.examples)
            else:
                hidden = plain_hidden_states(self._decoder, inputs.examples)
            products = self._output(hidden)
        loss = torch.nn.functional.cross_entropy(self._transform.apply(products.float()), inputs.gold, reduction="sum")
        if loss.requires_grad:
            (loss / inputs.tokens).backward()
        return loss.detach()


def _filler(examples: Sequence[Example], prefix: tuple[int, ...]) -> Example:
    """Returns the example that brings the numbers of rows and of targets to round ones."""
    shared = shared_lengths(prefix, [example.prompt for example in examples])
    rows = len(prefix) + sum(len(example.inputs) for example in examples) - sum(shared)
    targets = sum(len(example.target) for example in examples)
    spare_targets = round_size(targets + 1, _TOKENS_STEP) - targets
    spare_rows = round_size(rows + spare_targets, _TOKENS_STEP) - rows
    token = examples[0].target[0]
    return Example([*prefix] + [token] * (spare_rows - spare_targets + 1), [token] * spare_targets)
