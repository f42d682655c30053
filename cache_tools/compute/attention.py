"""Attention over sequences that are laid end to end, with no padding between them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

from cache_tools.arrays import Array, boundaries, ranges
from cache_tools.compute.device import is_ampere_or_newer, to_device


@dataclass(frozen=True)
class Packing:
    """Where each sequence lies among the packed tokens. It is built on the host, so using it never waits for a GPU."""

    lengths: Tensor  # [sequences]
    edges: Tensor  # [sequences + 1] int32
    positions: Tensor  # [tokens], each token's place in its sequence
    grid: Tensor  # [sequences, longest], the tokens of each sequence; its last one repeats as padding
    cells: Tensor  # [tokens], each token's place in the flattened grid

    @classmethod
    def of(cls, lengths: Array, device: torch.device) -> Self:
        lengths = lengths.astype(np.int64)
        edges, longest = boundaries(lengths), int(lengths.max())
        grid = edges[:-1, None] + np.minimum(np.arange(longest), lengths[:, None] - 1)
        positions = ranges(np.zeros_like(lengths), lengths)
        cells = ranges(np.arange(len(lengths)) * longest, lengths)
        return cls(*(to_device(array, device) for array in (lengths, edges.astype(np.int32), positions, grid, cells)))

    @property
    def longest(self) -> int:
        return self.grid.shape[1]

    def padded(self, packed: Tensor) -> Tensor:
        """[tokens, heads, width] -> [sequences, heads, longest, width]"""
        rows = packed.index_select(0, self.grid.flatten())
        return rows.view(*self.grid.shape, *packed.shape[1:]).transpose(1, 2)


def attend(query: Tensor, key: Tensor, value: Tensor, queries: Packing, keys: Packing, causal: bool) -> Tensor:
    """All are [tokens, heads, width]. Causal queries are the last tokens of their keys' sequence."""
    grouped = query.shape[1] != key.shape[1]
    if query.dtype != torch.float32 and is_ampere_or_newer(query.device):
        window = (-1, 0) if causal else (-1, -1)
        sizes = (queries.edges, keys.edges, queries.longest, keys.longest)
        attended = varlen_attn(query, key, value, *sizes, window_size=window, enable_gqa=grouped)
        assert isinstance(attended, Tensor)
        return attended

    # Without a variable-length kernel, pad for this one operation.
    visible = keys.lengths[:, None, None, None]  # [sequences, 1, queries or 1, 1]
    if causal:
        steps = torch.arange(1, queries.longest + 1, device=query.device)
        visible = visible - queries.lengths[:, None, None, None] + steps[:, None]
    mask = torch.arange(keys.longest, device=query.device) < visible
    padded = scaled_dot_product_attention(
        queries.padded(query), keys.padded(key), keys.padded(value), mask, enable_gqa=grouped
    )
    return padded.transpose(1, 2).flatten(0, 1).index_select(0, queries.cells)
