"""A pre-norm encoder-decoder over packed sequences, for students and mBART alike. Parts carry mBART's names."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from cache_tools.compute.attention import Attention, Packing
from cache_tools.compute.products import padded_rows
from trainer.config.schema import MAX_POSITIONS
from trainer.data.batch import Batch

MBART_POSITION_OFFSET = 2


@dataclass(frozen=True)
class Shape:
    width: int
    heads: int
    feed_forward: int
    encoder_layers: int  # 0 makes a language model
    decoder_layers: int
    target_tokens: int
    source_tokens: int | None  # None shares the target's embeddings
    activation: Literal["relu", "gelu"] = "relu"
    scale_embeddings: bool = True
    positions: int = MAX_POSITIONS
    is_mbart: bool = False  # learned positions, and a norm after the embeddings


def dropout(hidden: Tensor, rate: float) -> Tensor:
    if hidden.is_cuda or not rate:
        return functional.dropout(hidden, rate)
    # Torch draws one random number for each element on a CPU. Cutting 64-bit draws into four is several times faster.
    draws = torch.empty(hidden.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = draws[: hidden.numel()].view_as(hidden) >= round(rate * 2**16) - 2**15
    return hidden * kept.view(torch.uint8).to(hidden.dtype).mul_(1 / (1 - rate))


class MultiHead(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(shape.width, shape.width) for _ in range(4))

    def forward(self, hidden: Tensor, context: Tensor, attend: Attention) -> Tensor:
        projected = self.q_proj(hidden), self.k_proj(context), self.v_proj(context)
        query, key, value = (part.unflatten(1, (self.heads, -1)) for part in projected)  # [tokens, heads, head width]
        output: Tensor = self.out_proj(attend(query, key, value).flatten(1))
        return output


class Layer(nn.Module):
    def __init__(self, shape: Shape, in_decoder: bool) -> None:
        super().__init__()
        self.self_attn, self.self_attn_layer_norm = MultiHead(shape), nn.LayerNorm(shape.width)
        if in_decoder and shape.encoder_layers:
            self.encoder_attn, self.encoder_attn_layer_norm = MultiHead(shape), nn.LayerNorm(shape.width)
        self.fc1, self.fc2 = nn.Linear(shape.width, shape.feed_forward), nn.Linear(shape.feed_forward, shape.width)
        self.final_layer_norm = nn.LayerNorm(shape.width)
        self.activation = nn.GELU() if shape.activation == "gelu" else nn.ReLU()

    def forward(
        self, hidden: Tensor, within: Attention, memory: Tensor | None, across: Attention, rate: float
    ) -> Tensor:
        normed = self.self_attn_layer_norm(hidden)
        hidden = hidden + dropout(self.self_attn(normed, normed, within), rate)
        if memory is not None:
            normed = self.encoder_attn_layer_norm(hidden)
            hidden = hidden + dropout(self.encoder_attn(normed, memory, across), rate)
        return hidden + dropout(self.fc2(self.activation(self.fc1(self.final_layer_norm(hidden)))), rate)


class Stack(nn.Module):
    def __init__(self, shape: Shape, is_decoder: bool) -> None:
        super().__init__()
        self.shape, self.is_decoder = shape, is_decoder
        if shape.is_mbart:
            self.embed_positions = nn.Embedding(shape.positions + MBART_POSITION_OFFSET, shape.width)
        else:
            self.register_buffer("sinusoids", _sinusoids(shape.positions, shape.width), persistent=False)
        self.layernorm_embedding = nn.LayerNorm(shape.width) if shape.is_mbart else nn.Identity()
        depth = shape.decoder_layers if is_decoder else shape.encoder_layers
        self.layers = nn.ModuleList(Layer(shape, is_decoder) for _ in range(depth))
        self.layer_norm = nn.LayerNorm(shape.width)

    @property
    def position_table(self) -> Tensor:
        return (
            self.embed_positions.weight[MBART_POSITION_OFFSET:] if self.shape.is_mbart else self.get_buffer("sinusoids")
        )

    def forward(
        self, embedded: Tensor, own: Packing, memory: Tensor | None, sources: Packing, rate: float, recompute: bool
    ) -> Tensor:
        scale = math.sqrt(self.shape.width) if self.shape.scale_embeddings else 1.0
        positions = functional.embedding(own.positions, self.position_table)
        hidden = dropout(self.layernorm_embedding(padded_rows(embedded * scale + positions)), rate)
        within, across = Attention(own, own, causal=self.is_decoder), Attention(own, sources, causal=False)
        for layer in self.layers:
            inputs = (hidden, within, memory, across, rate)
            hidden = checkpoint(layer, *inputs, use_reentrant=False) if recompute else layer(*inputs)
        normed: Tensor = self.layer_norm(hidden)
        return normed


class Transformer(nn.Module):
    """The output layer is `target_embedding.weight` and `output_bias`, which the loss applies in chunks."""

    output_bias: Tensor | None

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.target_embedding = nn.Embedding(shape.target_tokens, shape.width)
        self.source_embedding = nn.Embedding(shape.source_tokens, shape.width) if shape.source_tokens else None
        self.encoder = Stack(shape, is_decoder=False) if shape.encoder_layers else None
        self.decoder = Stack(shape, is_decoder=True)
        self.register_buffer("output_bias", torch.zeros(shape.target_tokens) if shape.is_mbart else None)

    @property
    def encoder_embedding(self) -> nn.Embedding:
        return self.target_embedding if self.source_embedding is None else self.source_embedding

    def forward(self, batch: Batch, dropout_rate: float = 0.0, recompute: bool = False) -> Tensor:
        """[target tokens, width]. `recompute` trades time for memory, by gradient checkpointing."""
        options = (batch.sources, dropout_rate, recompute)
        memory = None
        if self.encoder:
            memory = self.encoder(self.encoder_embedding(batch.source_ids), batch.sources, None, *options)
        hidden: Tensor = self.decoder(self.target_embedding(batch.decoder_ids), batch.targets, memory, *options)
        return hidden[: len(batch.decoder_ids)]


def _sinusoids(positions: int, width: int) -> Tensor:
    angles = torch.arange(positions)[:, None] * 10_000 ** -torch.linspace(0, 1, width // 2)
    return torch.cat([angles.sin(), angles.cos()], dim=1)
