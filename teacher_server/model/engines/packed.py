"""Transformers' own decoder, run on sequences that are laid end to end. Only its attention is replaced.

The prompts' shared prefix runs once, and nothing outside attention is padded.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from cache_tools.arrays import Array, boundaries, common_length, ranges
from cache_tools.compute.attention import Attention, Packing, Scoring
from cache_tools.compute.device import to_device
from cache_tools.compute.products import padded_rows
from teacher_server.model.engines.interface import Example

_IMPLEMENTATION = "stillhouse_packed"
# From a layer's number, its query, key and value as [tokens, heads, head width], and its scoring.
Attend = Callable[[int, Tensor, Tensor, Tensor, Scoring], Tensor]
# Is given a layer's number, and the keys and values of whole sequences.
Keep = Callable[[int, Tensor, Tensor], None]


# The rows that a pass has to return. Each lane has a value of its own.
_wanted_rows: ContextVar[Tensor | None] = ContextVar("wanted_rows", default=None)


def _run_on_wanted_rows(mlp: Any) -> None:
    """No attention follows the last layer's MLP, so it can skip the rows that nobody reads."""
    whole = mlp.forward

    def forward(hidden: Tensor) -> Any:
        if (rows := _wanted_rows.get()) is None:
            return whole(hidden)
        computed = whole(padded_rows(hidden[0, rows])[None])[:, : len(rows)]
        return computed.new_zeros(hidden.shape).index_copy_(1, rows, computed)

    mlp.forward = forward


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, attend: Attend, **options: Any
) -> tuple[Tensor, None]:
    """Transformers calls this in each layer, with tensors of [1, heads, tokens, head width]."""
    scoring = Scoring(options.get("scaling"), _window(module, options), options.get("softcap"))
    query, key, value = (part[0].transpose(0, 1).to(value.dtype) for part in (query, key, value))
    return attend(module.layer_idx, query, key, value, scoring)[None], None


def _window(module: Any, options: dict[str, Any]) -> int | None:
    """Most families pass their window on. The others only build it into a mask, from their config."""
    layer_types = getattr(module.config, "layer_types", None)
    is_sliding = not layer_types or layer_types[module.layer_idx] == "sliding_attention"
    window: int | None = options.get(
        "sliding_window", getattr(module.config, "sliding_window", None) if is_sliding else None
    )
    return window


class PackedDecoder:
    def __init__(self, decoder: Any) -> None:
        """Switches transformers' `decoder` over to the packed attention."""
        AttentionInterface.register(_IMPLEMENTATION, _attention)
        decoder.config._attn_implementation = _IMPLEMENTATION
        self._decoder, self.device = decoder, decoder.get_input_embeddings().weight.device
        # Qwen2's biases make its keys so large that bfloat16 would round away the differences between their scores.
        self.may_round_scores = not any("attn" in name and name.endswith("bias") for name in decoder.state_dict())
        if (layers := getattr(decoder, "layers", None)) and hasattr(layers[-1], "mlp"):
            _run_on_wanted_rows(layers[-1].mlp)
        self._prefix: tuple[int, ...] = ()
        self._prefix_layers: dict[int, tuple[Tensor, Tensor]] = {}

    def use_prefix(self, prefix: tuple[int, ...]) -> None:
        if prefix != self._prefix:
            self._prefix, self._prefix_layers, layers = (), {}, {}
            if prefix:
                ids, positions, attend = self.continuing(
                    [list(prefix)], [0], lambda at, *kept: layers.update({at: kept})
                )
                self.run(ids, positions, attend, positions[-1:])
            self._prefix, self._prefix_layers = prefix, layers

    def hidden_states(self, examples: Sequence[Example]) -> Tensor:
        return self._target_states(examples, self.shared_lengths([example.prompt for example in examples]))

    def hidden_states_in_one_pass(self, examples: Sequence[Example], prefix: tuple[int, ...]) -> Tensor:
        """For weights that change from pass to pass. The prefix is not kept, but runs as the first sequence."""
        self.use_prefix(())
        if not prefix:
            return self.hidden_states(examples)
        shared = [common_length(prefix, example.prompt[:-1]) for example in examples]
        return self._target_states([Example(list(prefix), []), *examples], [0, *shared])

    def _target_states(self, examples: Sequence[Example], shared: Sequence[int]) -> Tensor:
        ends = boundaries([len(example.inputs) - skip for example, skip in zip(examples, shared, strict=True)])[1:]
        lengths = [len(example.target) for example in examples]
        return self.run(*self.continuing([one.inputs for one in examples], shared), ranges(ends - lengths, lengths))

    def shared_lengths(self, prompts: Sequence[list[int]]) -> list[int]:
        """A prompt's last token predicts the reply's first, so it is never left to the prefix."""
        return [common_length(self._prefix, prompt[:-1]) for prompt in prompts]

    def continuing(
        self, sequences: Sequence[list[int]], shared: Sequence[int], keep: Keep | None = None
    ) -> tuple[Array, Array, Attend]:
        """Returns the ids, positions and attention of sequences whose first `shared` tokens are the prefix's."""
        own = [ids[skip:] for ids, skip in zip(sequences, shared, strict=True)]
        lengths = np.array([len(ids) for ids in own])
        keys = Packing.of(lengths + shared, self.device)
        attention = Attention(Packing.of(lengths, self.device), keys, True, self.may_round_scores)
        # Each sequence's keys: its share of the prefix's rows, then its own, which follow the prefix.
        starts = np.stack([np.zeros_like(lengths), len(self._prefix) + boundaries(lengths)[:-1]], axis=1)
        key_rows = to_device(ranges(starts.ravel(), np.stack([shared, lengths], axis=1).ravel()), self.device)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
            if self._prefix:
                key, value = map(torch.cat, zip(self._prefix_layers[layer], (key, value), strict=True))
            key, value = key.index_select(0, key_rows), value.index_select(0, key_rows)
            if keep:
                keep(layer, key, value)
            return attention(query, key, value, scoring)

        return np.concatenate(own), ranges(shared, lengths), attend

    def run(self, ids: Array, positions: Array, attend: Attend, wanted: Array) -> Tensor:
        """Returns the final hidden states of the `wanted` rows."""
        inputs, places = (padded_rows(to_device(array, self.device))[None] for array in (ids, positions))
        earlier = _wanted_rows.set(rows := to_device(wanted, self.device))
        try:
            hidden: Tensor = self._decoder(
                inputs, position_ids=places, use_cache=False, attend=attend
            ).last_hidden_state
        finally:
            _wanted_rows.reset(earlier)
        return hidden[0, rows]
