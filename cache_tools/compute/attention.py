"""Attention over sequences that are laid end to end, with no padding between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import pad, scaled_dot_product_attention

from cache_tools.arrays import Array, boundaries, ranges, slices
from cache_tools.compute.device import is_ampere_or_newer, to_device

# Where attention has to pad, it cuts the sequences into groups at these shares, and pads each to its own longest.
_GROUP_ENDS, _LEAST_TO_GROUP = (0.5, 0.85), 12
_QUERIES_AT_ONCE = 128
KEY_MULTIPLE = 32  # a CPU's bfloat16 softmax is slow on what is left over from its vectors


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
    def of(cls, lengths: Array, device: torch.device, multiple: int = 1) -> Self:
        """Each group is padded to a `multiple`."""
        lengths = lengths.astype(np.int64)
        cuts = [round(share * len(lengths)) for share in _GROUP_ENDS if len(lengths) >= _LEAST_TO_GROUP]
        groups = [(len(group), -(-int(group.max()) // multiple) * multiple) for group in np.split(lengths, cuts)]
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


class Attention:
    """Which keys each query sees, worked out once for all layers. Causal queries end their keys' sequence."""

    def __init__(self, queries: Packing, keys: Packing, causal: bool, may_round_scores: bool = False) -> None:
        self._queries, self._keys, self._causal, self._may_round_scores = queries, keys, causal, may_round_scores
        self._masks: dict[torch.dtype, list[Tensor]] = {}

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """All are [tokens, heads, width]."""
        queries, keys = self._queries, self._keys
        if query.dtype != torch.float32 and is_ampere_or_newer(query.device):
            sizes = (queries.edges, keys.edges, queries.longest, keys.longest)
            window, shares_keys = (-1, 0) if self._causal else (-1, -1), query.shape[1] != key.shape[1]
            attended = varlen_attn(query, key, value, *sizes, window_size=window, enable_gqa=shares_keys)
            assert isinstance(attended, Tensor)
            return attended

        # Without a variable-length kernel, pad for this one operation.
        if query.is_cpu and query.requires_grad:  # in bfloat16, the backward pass is slower
            query, key, value = query.float(), key.float(), value.float()
        if query.dtype not in self._masks:
            self._masks[query.dtype] = list(self._new_masks(query.dtype))
        rounds = self._may_round_scores and query.is_cpu and query.dtype == torch.bfloat16
        attend = _by_products if rounds else _by_fused_kernel
        with torch.autocast(query.device.type, enabled=False):
            parts = map(attend, queries.padded(query), keys.padded(key), keys.padded(value), self._masks[query.dtype])
            # Rows past the last sequence are padding, and stay so.
            return torch.cat(list(parts)).index_select(0, pad(queries.cells, (0, len(query) - len(queries.cells))))

    def _new_masks(self, dtype: torch.dtype) -> Iterator[Tensor]:
        """For each group, [sequences, 1, queries or 1, keys] of 0 and -inf."""
        device, counts = self._keys.lengths.device, [count for count, _ in self._keys.groups]
        own, other = (packing.lengths[:, None, None, None].split(counts) for packing in (self._queries, self._keys))
        for at, visible in enumerate(other):
            if self._causal:
                visible = visible - own[at] + torch.arange(1, self._queries.groups[at][1] + 1, device=device)[:, None]
            yield (torch.arange(self._keys.groups[at][1], device=device) < visible).to(dtype).log_()


def _by_fused_kernel(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    attended = scaled_dot_product_attention(query, key, value, mask, enable_gqa=query.shape[1] != key.shape[1])
    return attended.transpose(1, 2).flatten(0, 1)


def _by_products(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """On a CPU, oneDNN's bfloat16 products make this twice as fast as the fused kernel, but they round the scores."""
    (sequences, heads, length, width), key_heads = query.shape, key.shape[1]
    attended = query.new_empty(sequences, length, heads, width)
    for rows in slices(0, length, _QUERIES_AT_ONCE):
        own = mask.expand(-1, -1, length, -1)[:, :, rows]
        # The early queries of a long causal sequence see none of the later keys.
        seen = key.shape[2] if rows.stop == length else int(own[:, 0, -1].isfinite().sum(dim=1).max())
        seen = min(seen + -seen % KEY_MULTIPLE, key.shape[2])
        # Heads that share their keys are multiplied together.
        scores = query[:, :, rows].reshape(sequences, key_heads, -1, width) @ key[:, :, :seen].transpose(2, 3)
        scores = torch.add(own[..., :seen], scores.view(sequences, heads, -1, seen), alpha=width**-0.5)
        mixed = scores.softmax(dim=3).view(sequences, key_heads, -1, seen) @ value[:, :, :seen]
        attended[:, rows] = mixed.view(sequences, heads, -1, width).transpose(1, 2)
    return attended.flatten(0, 1)
