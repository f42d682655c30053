"""Attention over sequences that are laid end to end, with no padding between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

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


class Scoring(NamedTuple):
    """How a layer turns queries and keys into scores."""

    scale: float | None = None  # None is one over the root of a head's width
    window: int | None = None  # a causal query sees this many keys, its own among them
    cap: float | None = None  # scores become cap * tanh(score / cap)


class Attention:
    """Which keys each query sees, worked out once for all layers. Causal queries end their keys' sequence."""

    def __init__(self, queries: Packing, keys: Packing, causal: bool, may_round_scores: bool = False) -> None:
        self._queries, self._keys, self._causal, self._may_round_scores = queries, keys, causal, may_round_scores
        self._masks: dict[tuple[torch.dtype, int | None], list[Tensor]] = {}

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring = Scoring()) -> Tensor:  # noqa: B008
        """All are [tokens, heads, width]."""
        queries, keys = self._queries, self._keys
        if query.dtype != torch.float32 and is_ampere_or_newer(query.device) and not scoring.cap:
            sizes = (queries.edges, keys.edges, queries.longest, keys.longest)
            # An explicit window keeps torch from choosing cuDNN, which compiles anew for each shape.
            reach = max(queries.longest, keys.longest)
            window = (scoring.window - 1 if scoring.window else reach, 0) if self._causal else (reach, reach)
            shares_keys = query.shape[1] != key.shape[1]
            attended = varlen_attn(
                query, key, value, *sizes, scale=scoring.scale, window_size=window, enable_gqa=shares_keys
            )
            assert isinstance(attended, Tensor)
            return attended

        # Without a variable-length kernel, pad for this one operation.
        if query.is_cpu and query.requires_grad:  # in bfloat16, the backward pass is slower
            query, key, value = query.float(), key.float(), value.float()
        if (kind := (query.dtype, scoring.window)) not in self._masks:
            self._masks[kind] = list(self._new_masks(*kind))
        with torch.autocast(query.device.type, enabled=False):
            groups = zip(queries.padded(query), keys.padded(key), keys.padded(value), self._masks[kind], strict=True)
            parts = [padded_attention(*group, scoring, self._may_round_scores).flatten(0, 1) for group in groups]
            # Rows past the last sequence are padding, and stay so.
            return torch.cat(parts).index_select(0, pad(queries.cells, (0, len(query) - len(queries.cells))))

    def _new_masks(self, dtype: torch.dtype, window: int | None) -> Iterator[Tensor]:
        """For each group, [sequences, 1, queries or 1, keys] of 0 and -inf."""
        device, counts = self._keys.lengths.device, [count for count, _ in self._keys.groups]
        own, other = (packing.lengths[:, None, None, None].split(counts) for packing in (self._queries, self._keys))
        for at, visible in enumerate(other):
            if self._causal:
                steps = torch.arange(1, self._queries.groups[at][1] + 1, device=device)[:, None]
                visible = torch.minimum(visible - own[at] + steps, visible)
            yield visibility_mask(visible, self._keys.groups[at][1], window, dtype)


def visibility_mask(visible: Tensor, keys: int, window: int | None, dtype: torch.dtype) -> Tensor:
    """Returns 0 for the first `visible` keys, or for the last `window` of those, and -inf for the others."""
    places = torch.arange(keys, device=visible.device)
    is_seen = (places < visible) & (places >= visible - window) if window else places < visible
    return is_seen.to(dtype).log_()


def padded_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scoring: Scoring, may_round_scores: bool = False
) -> Tensor:
    """[sequences, heads, length, width] -> [sequences, length, heads, width]"""
    if scoring.cap:  # torch's fused kernels cannot cap
        return _by_products(query.float(), key.float(), value.float(), mask, scoring).to(query.dtype)
    if may_round_scores and query.is_cpu and query.dtype == torch.bfloat16:
        return _by_products(query, key, value, mask, scoring)
    shares_keys = query.shape[1] != key.shape[1]
    attended = scaled_dot_product_attention(query, key, value, mask, scale=scoring.scale, enable_gqa=shares_keys)
    return attended.transpose(1, 2)


def _by_products(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scoring: Scoring) -> Tensor:
    """On a CPU, oneDNN's bfloat16 products make this twice as fast as the fused kernel, but they round the scores."""
    (sequences, heads, length, width), key_heads = query.shape, key.shape[1]
    attended, scale = query.new_empty(sequences, length, heads, width), scoring.scale or width**-0.5
    for rows in slices(0, length, _QUERIES_AT_ONCE):
        # Heads that share their keys are multiplied together.
        scores = query[:, :, rows].reshape(sequences, key_heads, -1, width) @ key.transpose(2, 3)
        scores, own_mask = scores.view(sequences, heads, -1, key.shape[2]), mask.expand(-1, -1, length, -1)[:, :, rows]
        if scoring.cap:
            scores = torch.add(own_mask, scores.mul_(scale / scoring.cap).tanh_(), alpha=scoring.cap)
        else:
            scores = torch.add(own_mask, scores, alpha=scale)
        mixed = scores.softmax(dim=3).view(sequences, key_heads, -1, key.shape[2]) @ value
        attended[:, rows] = mixed.view(sequences, heads, -1, width).transpose(1, 2)
    return attended
