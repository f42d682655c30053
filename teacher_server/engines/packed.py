"""A forward pass through transformers' own modules that does only the arithmetic that the cache needs.

The prompts' shared prefix runs once, sequences are packed without padding, and the last layer's output projection and
MLP run on target positions only.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

from cache_tools.arrays import Array, boundaries, common_length, ranges
from cache_tools.compute.attention import Packing, attend
from cache_tools.compute.device import to_device
from teacher_server.engines.interface import Example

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


class PackedForward:
    def __init__(self, decoder: Any, device: torch.device) -> None:
        self._decoder, self._device = decoder, device
        self._prefix: tuple[int, ...] = ()
        self._prefix_state: KeysAndValues = []

    def use_prefix(self, prefix: tuple[int, ...]) -> None:
        if prefix != self._prefix:
            state: KeysAndValues = []
            self._prefix, self._prefix_state = (), []
            if prefix:
                self._run([list(prefix)], shared=np.zeros(1, np.int64), wanted=np.ones(1, np.int64), keep=state)
            self._prefix, self._prefix_state = prefix, state

    def __call__(self, examples: Sequence[Example]) -> Tensor:
        # A prompt's last token predicts the target's first, so it is never left to the prefix.
        shared = np.array([common_length(self._prefix, example.prompt[:-1]) for example in examples])
        own = [example.inputs[skip:] for example, skip in zip(examples, shared, strict=True)]
        return self._run(own, shared, wanted=np.array([len(example.target) for example in examples]))

    def _run(self, own: list[list[int]], shared: Array, wanted: Array, keep: KeysAndValues | None = None) -> Tensor:
        """Sequence i continues the first shared[i] tokens of the prefix, and gives its last wanted[i] rows."""
        decoder, device = self._decoder, self._device
        lengths = np.array([len(ids) for ids in own])
        edges = boundaries(lengths)
        queries, keys = Packing.of(lengths, device), Packing.of(shared + lengths, device)
        # Each sequence's keys: its share of the prefix's rows, then its own, which follow them.
        starts = np.stack([np.zeros_like(shared), len(self._prefix) + edges[:-1]], axis=1)
        key_rows = to_device(ranges(starts.ravel(), np.stack([shared, lengths], axis=1).ravel()), device)
        wanted_rows = to_device(ranges(edges[1:] - wanted, wanted), device)

        hidden = decoder.embed_tokens(to_device(np.concatenate(own), device))  # [tokens, width]
        cos, sin = decoder.rotary_emb(hidden, to_device(ranges(shared, lengths), device)[None])
        for number, layer in enumerate(decoder.layers):
            attention, normed = layer.self_attn, layer.input_layernorm(hidden)
            projections = (attention.q_proj, attention.k_proj, attention.v_proj)
            query, key, value = (project(normed).unflatten(1, (-1, attention.head_dim)) for project in projections)
            query, key = apply_rotary_pos_emb(query, key, cos[0], sin[0])
            if keep is not None:
                keep.append((key, value))
            if self._prefix:
                earlier_key, earlier_value = self._prefix_state[number]
                key = torch.cat([earlier_key, key]).index_select(0, key_rows)
                value = torch.cat([earlier_value, value]).index_select(0, key_rows)
            attended = attend(query, key, value, queries, keys, causal=True).flatten(1)
            if layer is decoder.layers[-1]:
                hidden, attended = hidden[wanted_rows], attended[wanted_rows]
            hidden += attention.o_proj(attended)
            # The widest tensors of the pass are updated in place, which the module's own forward does not do.
            mlp, normed = layer.mlp, layer.post_attention_layernorm(hidden)
            hidden += mlp.down_proj(silu(mlp.gate_proj(normed), inplace=True).mul_(mlp.up_proj(normed)))
        normed_output: Tensor = decoder.norm(hidden)
        return normed_output
