"""Transformers' own decoder, run on sequences that are laid end to end. Only its attention is replaced.

The prompts' shared prefix runs once, and nothing outside attention is padded.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from cache_tools.compute.attention import Attention, Scoring
from cache_tools.compute.products import padded_rows
from teacher_server.model.engines.interface import Example
from teacher_server.model.engines.layout import Layout, Targets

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
        self.prefix: tuple[int, ...] = ()
        self._prefix_layers: dict[int, tuple[Tensor, Tensor]] = {}

    def use_prefix(self, prefix: tuple[int, ...]) -> None:
        if prefix != self.prefix:
            self.prefix, self._prefix_layers, layers = (), {}, {}
            if prefix:
                layout = Layout.of([list(prefix)], [0], 0, self.device)
                attend = self.attention_over(layout, lambda at, *kept: layers.update({at: kept}))
                self.run(layout.ids, layout.positions, attend, layout.positions[-1:])
            self.prefix, self._prefix_layers = prefix, layers

    def hidden_states(self, examples: Sequence[Example]) -> Tensor:
        return self.target_states(Targets.after_prefix(examples, self.prefix, self.device))

    def target_states(self, targets: Targets) -> Tensor:
        layout = targets.layout
        return self.run(layout.ids, layout.positions, self.attention_over(layout), targets.rows)

    def attention_over(self, layout: Layout, keep: Keep | None = None) -> Attend:
        attention = Attention(layout.queries, layout.keys, True, self.may_round_scores)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
            if self.prefix:
                key, value = map(torch.cat, zip(self._prefix_layers[layer], (key, value), strict=True))
            key, value = key.index_select(0, layout.key_rows), value.index_select(0, layout.key_rows)
            if keep:
                keep(layer, key, value)
            return attention(query, key, value, scoring)

        return attend

    def run(self, ids: Tensor, positions: Tensor, attend: Attend, wanted: Tensor) -> Tensor:
        """Returns the final hidden states of the `wanted` rows."""
        inputs, places = padded_rows(ids)[None], padded_rows(positions)[None]
        earlier = _wanted_rows.set(wanted)
        try:
            hidden: Tensor = self._decoder(
                inputs, position_ids=places, use_cache=False, attend=attend
            ).last_hidden_state
        finally:
            _wanted_rows.reset(earlier)
        return hidden[0, wanted]
