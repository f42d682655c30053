"""The keys and values of the replies that are under way. They are written in place, and a step copies none."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad


class KeyValueCache:
    """Each layer has a tensor of [2, slots, key heads, positions, head width]: its keys, then its values."""

    def __init__(self, slots: int) -> None:
        self._slots, self._positions = slots, 0
        self._layers: dict[int, Tensor] = {}

    def reserve(self, positions: int) -> None:
        """Most replies end far short of their limit, so the room grows only as it is needed."""
        if positions > self._positions:
            more = positions * 5 // 4 + 16 - self._positions
            for layer, stored in self._layers.items():
                self._layers[layer] = pad(stored, (0, 0, 0, more))
            self._positions += more

    def write(self, layer: int, slots: Tensor, positions: Tensor, key: Tensor, value: Tensor) -> None:
        """`key` and `value` are [tokens, key heads, head width], and each token has its slot and position."""
        if layer not in self._layers:
            self._layers[layer] = key.new_zeros(2, self._slots, key.shape[1], self._positions, key.shape[2])
        keys, values = self._layers[layer]
        keys[slots, :, positions], values[slots, :, positions] = key, value

    def read(self, layer: int, slots: int, positions: int) -> tuple[Tensor, Tensor]:
        """Returns views of the first slots and positions."""
        keys, values = self._layers[layer][:, :slots, :, :positions]
        return keys, values

    def move(self, sources: Tensor, destinations: Tensor) -> None:
        for stored in self._layers.values():
            stored[:, destinations] = stored[:, sources]


def bytes_a_token(config: Any, dtype: torch.dtype) -> int:
    key_heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    head_width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(2 * config.num_hidden_layers * key_heads * head_width * dtype.itemsize)
