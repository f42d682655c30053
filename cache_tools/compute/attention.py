"""Attention over sequences that are laid end to end, with no padding between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import pad, scaled_dot_product_attention

from cache_tools.arrays import Array, boundaries, ranges
from cache_tools.compute.device import is_ampere_or_newer, to_device

# Where attention has to pad, it cuts the sequences into groups at these shares, and pads each to its own longest.
_GROUP_ENDS, _LEAST_TO_GROUP = (0.5, 0.85), 12
_MOST_KEYS_BY_PRODUCTS = 1024  # memory grows as their square


@dataclass(frozen=True)
class Packing:
    """Where each sequence lies among the packed tokens. Sequences that come sorted by length need the least padding.

    It is built on the host, so using it never waits for a GPU.
    """

    lengths: Tensor  # [sequences]
    edges: Tensor  # [sequences + 1] int32
    positions: Tensor  # [tokens], each token's place in its sequence
    groups: list[tuple[int, int]]  # each one's sequences and longest
    grid: Tensor  # [padded tokens], the tokens of each sequence; its last one repeats as padding
    cells: Tensor  # [tokens], each token's place in the grid

    @classmethod
    def of(cls, lengths: Array, device: torch.device) -> Self:
        lengths = lengths.astype(np.int64)
        cuts = [round(share * len(lengths)) for share in _GROUP_ENDS if len(lengths) >= _LEAST_TO_GROUP]
        groups = [(len(group), int(group.max())) for group in np.split(lengths, cuts)]
        widths = np.concatenate([np.full(count, longest) for count, longest in groups])
        edges, zeros = boundaries(lengths), np.zeros_like(lengths)
        grid = np.minimum(ranges(edges[:-1], widths), np.repeat(edges[1:] - 1, widths))
        arrays = (
            lengths,
            edges.astype(np.int32),
            ranges(zeros, lengths),
            grid,
            ranges(boundaries(widths)[:-1], lengths),
        )
        lengths_there, edges_there, positions, grid_there, cells = (to_device(array, device) for array in arrays)
        return cls(lengths_there, edges_there, positions, groups, grid_there, cells)

    @property
    def longest(self) -> int:
        return max(longest for _, longest in self.groups)

    def padded(self, packed: Tensor) -> list[Tensor]:
        """[tokens, heads, width] -> for each group, [sequences, heads, longest, width]"""
        parts = packed.index_select(0, self.grid).split([count * longest for count, longest in self.groups])
        return [part.unflatten(0, group).transpose(1, 2) for part, group in zip(parts, self.groups, strict=True)]

    def grouped_lengths(self) -> Sequence[Tensor]:
        """For each group, [sequences, 1, 1, 1]"""
        return torch.split(self.lengths[:, None, None, None], [count for count, _ in self.groups])


def attend(query: Tensor, key: Tensor, value: Tensor, queries: Packing, keys: Packing, causal: bool) -> Tensor:
    """All are [tokens, heads, width]. Causal queries are the last tokens of their keys' sequence."""
    if query.dtype != torch.float32 and is_ampere_or_newer(query.device):
        window = (-1, 0) if causal else (-1, -1)
        sizes = (queries.edges, keys.edges, queries.longest, keys.longest)
        attended = varlen_attn(query, key, value, *sizes, window_size=window, enable_gqa=query.shape[1] != key.shape[1])
        assert isinstance(attended, Tensor)
        return attended

    # Without a variable-length kernel, pad for this one operation.
    if query.is_cpu and query.requires_grad:  # the bfloat16 kernel's backward pass takes six times as long
        query, key, value = query.float(), key.float(), value.float()
    padded = (queries.padded(query), keys.padded(key), keys.padded(value))
    with torch.autocast(query.device.type, enabled=False):
        parts = map(partial(_attend_padded, causal), *padded, queries.grouped_lengths(), keys.grouped_lengths())
        # Rows past the last sequence are padding, and stay so.
        return torch.cat(list(parts)).index_select(0, pad(queries.cells, (0, len(query) - len(queries.cells))))


def _attend_padded(
    causal: bool, query: Tensor, key: Tensor, value: Tensor, query_counts: Tensor, visible: Tensor
) -> Tensor:
    if causal:
        visible = visible - query_counts + torch.arange(1, query.shape[2] + 1, device=query.device)[:, None]
    mask = torch.arange(key.shape[2], device=query.device) < visible  # [sequences, 1, queries or 1, keys]
    if query.is_cpu and query.dtype == torch.bfloat16 and key.shape[2] <= _MOST_KEYS_BY_PRODUCTS:
        return _attend_by_products(query, key, value, mask)
    attended = scaled_dot_product_attention(query, key, value, mask, enable_gqa=query.shape[1] != key.shape[1])
    return attended.transpose(1, 2).flatten(0, 1)


def _attend_by_products(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """On a CPU, oneDNN's bfloat16 products make this twice as fast as torch's fused kernel."""
    sequences, _, length, width = query.shape
    scores = query.reshape(sequences, key.shape[1], -1, width) @ key.transpose(2, 3)  # heads that share keys, together
    scores = torch.add(mask.to(scores.dtype).log(), scores.view(sequences, -1, length, key.shape[2]), alpha=width**-0.5)
    attended = scores.softmax(dim=3).view(sequences, key.shape[1], -1, key.shape[2]) @ value
    return attended.view(query.shape).transpose(1, 2).flatten(0, 1)
