"""A forward pass that does only the arithmetic that the cache needs.

The prompts' shared prefix runs once, sequences are packed without padding, and the last layer's output projection and
MLP run on target positions only.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cache_tools.arrays import Array, boundaries, common_length, ranges
from cache_tools.compute.attention import KEY_MULTIPLE, Attention, Packing
from cache_tools.compute.device import to_device
from cache_tools.compute.products import padded_rows
from teacher_server.model.engines.interface import Example
from teacher_server.model.engines.layer import Layer, NewLinear, Norm

KeysAndValues = list[tuple[Tensor, Tensor]]  # for each layer, two of [tokens, key heads, head width]


def can_pack(config: Any) -> bool:
    """Whether the pass below is exactly this model's own. Dynamic rotary scaling would depend on the batch."""
    return (
        config.model_type in ("llama", "mistral", "qwen2")
        and config.hidden_act == "silu"
        and getattr(config, "sliding_window", None) is None
        and config.rope_parameters.get("rope_type", "default") in ("default", "llama3", "linear")
        and not getattr(config, "rope_interleaved", False)
    )


@dataclass(frozen=True)
class Past:
    """The keys and values that sequences continue from. Sequence i has lengths[i] rows, from starts[i]."""

    layers: KeysAndValues
    starts: Array
    lengths: Array

    def only(self, sequences: Array) -> "Past":
        return Past(self.layers, self.starts[sequences], self.lengths[sequences])

    def joined(self, other: "Past") -> "Past":
        layers = [
            (torch.cat([keys, more_keys]), torch.cat([values, more_values]))
            for (keys, values), (more_keys, more_values) in zip(self.layers, other.layers, strict=True)
        ]
        starts = np.append(self.starts, other.starts + len(self.layers[0][0]))
        return Past(layers, starts, np.append(self.lengths, other.lengths))


class PackedForward:
    def __init__(self, decoder: Any, new_linear: NewLinear) -> None:
        """It takes the layers out of transformers' `decoder` one by one, so that their weights are never held twice."""
        self._embed, self._rotary, self._norm = decoder.embed_tokens, decoder.rotary_emb, Norm(decoder.norm)
        # Qwen2's biases make its keys so large that bfloat16 would round away the differences between their scores.
        self._has_small_keys = decoder.layers[0].self_attn.k_proj.bias is None
        self._layers = [Layer(decoder.layers.pop(0), new_linear) for _ in range(len(decoder.layers))]
        self._device = decoder.device
        self._prefix: tuple[int, ...] = ()
        self._prefix_state: KeysAndValues = []

    def use_prefix(self, prefix: tuple[int, ...]) -> None:
        if prefix != self._prefix:
            self._prefix, self._prefix_state = (), []
            if prefix:
                self._prefix_state = self.begin([list(prefix)])[1].layers
            self._prefix = prefix

    def __call__(self, examples: Sequence[Example]) -> Tensor:
        past = self._shared_with([example.prompt for example in examples])
        own = [example.inputs[skip:] for example, skip in zip(examples, past.lengths, strict=True)]
        return self._run(own, past, wanted=np.array([len(example.target) for example in examples]))

    def begin(self, prompts: Sequence[list[int]]) -> tuple[Tensor, Past]:
        """Each prompt's last hidden state, and what `extend` needs to go on from it."""
        past = self._shared_with(prompts)
        return self.extend([prompt[skip:] for prompt, skip in zip(prompts, past.lengths, strict=True)], past)

    def extend(self, own: list[list[int]], past: Past) -> tuple[Tensor, Past]:
        layers: KeysAndValues = []
        hidden = self._run(own, past, wanted=np.ones(len(own), np.int64), keep=layers)
        lengths = past.lengths + [len(ids) for ids in own]
        return hidden, Past(layers, boundaries(lengths)[:-1], lengths)

    def _shared_with(self, prompts: Sequence[list[int]]) -> Past:
        # A prompt's last token predicts the target's first, so it is never left to the prefix.
        shared = np.array([common_length(self._prefix, prompt[:-1]) for prompt in prompts])
        return Past(self._prefix_state, np.zeros_like(shared), shared)

    def _run(self, own: list[list[int]], past: Past, wanted: Array, keep: KeysAndValues | None = None) -> Tensor:
        """Sequence i gives its last wanted[i] rows."""
        device = self._device
        lengths = np.array([len(ids) for ids in own])
        edges = boundaries(lengths)
        keys = Packing.of(past.lengths + lengths, device, KEY_MULTIPLE)
        attend = Attention(Packing.of(lengths, device), keys, causal=True, may_round_scores=self._has_small_keys)
        # Each sequence's keys: its share of the past's rows, then its own, which follow them.
        starts = np.stack([past.starts, (len(past.layers[0][0]) if past.layers else 0) + edges[:-1]], axis=1)
        key_rows = to_device(ranges(starts.ravel(), np.stack([past.lengths, lengths], axis=1).ravel()), device)
        wanted_rows = to_device(ranges(edges[1:] - wanted, wanted), device)

        # The residual stream stays float32, whatever the weights are: rounding it is most of bfloat16's error.
        hidden = self._embed(to_device(np.concatenate(own), device)).float()  # [tokens, width]
        cos, sin = self._rotary(hidden, to_device(ranges(past.lengths, lengths), device)[None])
        turns = torch.complex(cos, sin)[0, :, None, : cos.shape[2] // 2]
        hidden, turns = padded_rows(hidden), padded_rows(turns)
        for number, layer in enumerate(self._layers):
            query, key, value = layer.before_attention(hidden, turns)
            if past.layers:
                earlier_key, earlier_value = past.layers[number]
                key, value = torch.cat([earlier_key, key]), torch.cat([earlier_value, value])
            key, value = key.index_select(0, key_rows), value.index_select(0, key_rows)
            if keep is not None:
                keep.append((key, value))
            attended = attend(query, key, value)
            if layer is self._layers[-1]:
                hidden, attended = padded_rows(hidden[wanted_rows]), padded_rows(attended[wanted_rows])
            layer.after_attention(hidden, attended)
        return self._norm(hidden[: len(wanted_rows)])
