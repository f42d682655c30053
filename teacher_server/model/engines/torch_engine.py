"""The teacher in this process, under transformers."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, GenerationConfig

from cache_tools.compute.device import choose_device
from cache_tools.compute.hub import load_pretrained
from cache_tools.compute.products import FrozenLinear
from cache_tools.errors import UserError
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.engines.decoding import decode
from teacher_server.model.engines.int8 import Int8Linear
from teacher_server.model.engines.interface import Example, Request, Sampling
from teacher_server.model.engines.layer import NewLinear
from teacher_server.model.engines.packed import PackedForward, can_pack
from teacher_server.model.engines.precision import teacher_dtype
from teacher_server.model.head import Head
from teacher_server.model.lanes import divide, in_lanes, lane_count
from teacher_server.model.options import EngineOptions


class TorchEngine:
    def __init__(self, model: Any, new_linear: NewLinear = FrozenLinear) -> None:
        """The engine takes `model` over."""
        self._model = model.eval().requires_grad_(False)
        self._model.generation_config = GenerationConfig()  # the makers' chat settings would change translations
        on_gpu = model.device.type == "cuda"
        self.batch_tokens = 16384 if on_gpu else 2048 * lane_count(model.device)
        output = model.get_output_embeddings()
        self.head = Head(output.weight, output.bias)
        self._packed = PackedForward(model.base_model, new_linear) if can_pack(model.config) else None
        self.generation_batch = 512 if self._packed else 128 if on_gpu else 32
        if self._packed is None:
            self._refuse_altered_logits()

    @classmethod
    def load(cls, checkpoint: Checkpoint, options: EngineOptions) -> Self:
        device = choose_device(options.device)
        model = load_pretrained(
            AutoModelForCausalLM, checkpoint.weights_folder(), teacher_dtype(checkpoint, options, device)
        )
        return cls(model.to(device), Int8Linear if options.dtype == "int8" else FrozenLinear)

    def hidden_states(self, examples: Sequence[Example], prefix: tuple[int, ...]) -> Tensor:
        if self._packed:
            self._packed.use_prefix(prefix)
            return self._in_lanes(self._packed, examples, len(prefix))
        # Padding on the right needs no mask: no real token of a causal model sees it.
        ids = pad_sequence([torch.tensor(example.inputs) for example in examples], batch_first=True)
        hidden = self._model.base_model(ids.to(self._model.device), use_cache=False).last_hidden_state
        rows = (hidden[at, len(example.prompt) - 1 : len(example.inputs)] for at, example in enumerate(examples))
        return torch.cat(list(rows))

    def generate(self, requests: Sequence[Request], prefix: tuple[int, ...], sampling: Sampling) -> list[list[int]]:
        if self._packed:
            self._packed.use_prefix(prefix)
            return decode(self._packed, self.head, requests, sampling)
        ids = pad_sequence([torch.tensor(one.prompt) for one in requests], True, -1, "left").to(self._model.device)
        randomness = {"do_sample": True, "temperature": sampling.temperature, "top_k": 0}
        torch.manual_seed(requests[0].seed)
        generated = self._model.generate(
            ids.clamp(min=0),
            attention_mask=(ids >= 0).long(),
            max_new_tokens=max(request.max_tokens for request in requests),
            eos_token_id=sampling.stop_ids,
            pad_token_id=sampling.stop_ids[0],
            **(randomness if sampling.temperature else {"do_sample": False}),
        )
        stops = set(sampling.stop_ids)
        return [
            row[: next((at + 1 for at, token in enumerate(row) if token in stops), len(row))][: request.max_tokens]
            for row, request in zip(generated[:, ids.shape[1] :].tolist(), requests, strict=True)
        ]

    def close(self) -> None:
        """The weights go with the last reference to this engine."""

    def _in_lanes(self, forward: PackedForward, examples: Sequence[Example], shared: int) -> Tensor:
        shares = divide([max(len(example.inputs) - shared, 1) for example in examples], self._model.device)
        results = in_lanes(forward, [[examples[at] for at in share] for share in shares])
        states: dict[int, Tensor] = {}
        for share, result in zip(shares, results, strict=True):
            states.update(zip(share, result.split([len(examples[at].target) for at in share]), strict=True))
        return torch.cat([states[at] for at in range(len(examples))])

    def _refuse_altered_logits(self) -> None:
        """The head is one linear map, so a family that scales or caps its logits would be cached wrongly."""
        example = Example([1], list(range(2, 10)))
        own = self._model(torch.tensor([example.inputs], device=self._model.device)).logits[0].float()
        [(_, ours)] = self.head.logits(self.hidden_states([example], ()))
        tolerance = max(4 * torch.finfo(self._model.dtype).eps, 1e-4) * own.abs().max()
        if (own - ours).abs().max() > tolerance:
            family = self._model.config.model_type
            raise UserError(
                f"{family} models scale or cap their logits, which a cache cannot hold. Use another teacher."
            )
