"""The teacher in this process, under transformers."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import GenerationConfig

from cache_tools.compute.device import choose_device, describe, free_memory
from cache_tools.compute.products import FrozenLinear
from cache_tools.errors import UserError
from cache_tools.reporting import log
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.engines.decoding import Decoding
from teacher_server.model.engines.frozen_layers import (
    NewLinear,
    freeze_layers,
)
from teacher_server.model.engines.int8 import Int8Linear
from teacher_server.model.engines.interface import Example, Request, Sampling
from teacher_server.model.engines.key_value_cache import bytes_a_token
from teacher_server.model.engines.packability import SAMPLE, packed_or_reason
from teacher_server.model.engines.packed import PackedDecoder
from teacher_server.model.engines.plain import plain_generate, plain_hidden_states
from teacher_server.model.engines.precision import teacher_dtype
from teacher_server.model.head import Head
from teacher_server.model.lanes import divide, in_lanes, lane_count
from teacher_server.model.options import EngineOptions
from teacher_server.model.weights import load_model

_CPU_REPLIES, _GPU_REPLIES = 128, 1024  # past these, a larger batch is no faster
_SHARE_OF_FREE_MEMORY = 0.5
# cuDNN's attention compiles anew for each shape, and nearly every batch has a new one.
_WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class TorchEngine:
    def __init__(self, model: Any, new_linear: NewLinear = FrozenLinear, sample: Sequence[int] = range(9, 21)) -> None:
        """Takes `model` over. `sample` has the ids of some text, to compare the packed pass with the plain one."""
        model.eval().requires_grad_(False)
        model.generation_config = GenerationConfig()  # the makers' chat settings would change translations
        self._device, decoder = model.device, model.get_decoder()
        self.head = Head.of_model(model)
        self._token_bytes = bytes_a_token(decoder.config, model.dtype)
        on_gpu = self._device.type == "cuda"
        self.batch_tokens = 16384 if on_gpu else 2048 * lane_count(self._device)
        self._most_replies = _GPU_REPLIES if on_gpu else _CPU_REPLIES
        packed = packed_or_reason(decoder, list(sample))
        if isinstance(packed, str):
            log.warning(
                "This %s model takes the plain pass, which is slower, because %s", model.config.model_type, packed
            )
            self._plain_model, self._packed = model, None
            self.generation_batch = 128 if on_gpu else 32
        else:
            log.info("This %s model takes the packed pass", model.config.model_type)
            freeze_layers(decoder, new_linear)
            self._packed, self.generation_batch = packed, 4 * self._most_replies

    @classmethod
    def load(cls, checkpoint: Checkpoint, options: EngineOptions) -> Self:
        device, is_int8 = choose_device(options.device), options.dtype == "int8"
        dtype = teacher_dtype(checkpoint, options, device)
        log.info("Loading %s on %s", checkpoint.name, describe(device, torch.int8 if is_int8 else dtype))
        model = load_model(checkpoint, dtype).to(device)
        engine = cls(model, Int8Linear if is_int8 else FrozenLinear, checkpoint.tokenizer.encode([SAMPLE])[0][:16])
        if is_int8 and not engine._packed:
            raise UserError(
                f"--dtype int8 needs the packed pass, which {checkpoint.name} cannot take. Use --dtype auto."
            )
        return engine

    @sdpa_kernel(_WITHOUT_CUDNN)
    def hidden_states(self, examples: Sequence[Example], prefix: tuple[int, ...]) -> Tensor:
        if self._packed is None:
            return plain_hidden_states(self._plain_model.get_decoder(), examples)
        self._packed.use_prefix(prefix)
        return self._in_lanes(self._packed, examples, len(prefix))

    @sdpa_kernel(_WITHOUT_CUDNN)
    def generate(self, requests: Sequence[Request], prefix: tuple[int, ...], sampling: Sampling) -> list[list[int]]:
        if self._packed is None:
            return plain_generate(self._plain_model, requests, sampling)
        self._packed.use_prefix(prefix)
        slot_bytes = self._token_bytes * max(len(request.prompt) + request.max_tokens for request in requests)
        fitting = int(_SHARE_OF_FREE_MEMORY * free_memory(self._device) / slot_bytes)
        slots = max(1, min(len(requests), self._most_replies, fitting))
        return Decoding(self._packed, self.head, slots, self.batch_tokens).run(requests, sampling)

    def close(self) -> None:
        """The weights go with the last reference to this engine."""

    def _in_lanes(self, packed: PackedDecoder, examples: Sequence[Example], shared: int) -> Tensor:
        shares = divide([example.tokens_after(shared) for example in examples], self._device)
        results = in_lanes(packed.hidden_states, [[examples[at] for at in share] for share in shares])
        states: dict[int, Tensor] = {}
        for share, result in zip(shares, results, strict=True):
            states.update(zip(share, result.split([len(examples[at].target) for at in share]), strict=True))
        return torch.cat([states[at] for at in range(len(examples))])
