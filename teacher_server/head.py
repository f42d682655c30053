"""From hidden states to what the cache stores. Logits exist for only a few rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from cache_tools.arrays import Array
from cache_tools.cache.tail import Positions, TailBasis
from cache_tools.compute.products import float32_logits, linear
from cache_tools.errors import UserError


@dataclass(frozen=True)
class Head:
    weight: Tensor  # [vocabulary, width]
    bias: Tensor | None

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor | None) -> Self:
        """On a CPU, only float32 weights give float32 logits."""
        return cls(weight.float() if weight.is_cpu else weight, bias)

    def logits(self, hidden: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Rows of `hidden`, and their float32 logits."""
        step = 1024 if self.weight.is_cuda else 512
        for start in range(0, len(hidden), step):
            rows = slice(start, start + step)
            yield rows, float32_logits(hidden[rows].to(self.weight), self.weight, self.bias)


@dataclass(frozen=True)
class TailCoder:
    """The writer's half of the tail: a projection of hidden states, beside the basis that readers use."""

    mean: Tensor  # [width]
    projection: Tensor  # [width, rank]
    curvature: Tensor  # [rank], of the tail's KL along each component, at an average position
    tail: TailBasis[Tensor]

    def encode(self, hidden: Tensor, true_tail: Tensor, top_ids: Tensor) -> tuple[Tensor, Tensor]:
        """The int8 code and its scale. `true_tail` is the teacher's distribution outside the top k."""
        code = (hidden.to(self.mean) - self.mean) @ self.projection
        width, rank = self.projection.shape
        if not rank:
            return code.to(torch.int8), code.new_zeros(len(code))
        if rank < width:
            code += self._correction(code, true_tail, top_ids)
        scale = _shorten(code.abs().amax(dim=1).clamp(min=1e-12) / 127)
        return (code / scale[:, None]).round().to(torch.int8), scale

    def rebuild(self, code: Tensor, scale: Tensor, top_ids: Tensor) -> Tensor:
        return replace(self.tail, product=linear).unshifted_tail(code, scale).scatter_(1, top_ids, -torch.inf)

    def _correction(self, code: Tensor, true_tail: Tensor, top_ids: Tensor) -> Tensor:
        """The projection suits the average position. One Newton step on the KL fits the code to this one."""
        rebuilt = self.rebuild(code, code.new_ones(len(code)), top_ids).softmax(dim=1)
        gradient = linear(true_tail.sub_(rebuilt), self.tail.basis.T)
        direction = gradient / self.curvature
        change = linear(direction, self.tail.basis)  # of each logit, along that direction
        mean = rebuilt.mul_(change).sum(dim=1)
        variance = rebuilt.mul_(change).sum(dim=1) - mean**2
        step = ((gradient * direction).sum(dim=1) / variance).nan_to_num(0).clamp(0, 1)
        return step[:, None] * direction


def split_top(log_probs: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    """The top k values and ids. They are struck out of `log_probs`, which is left holding the tail."""
    values, ids = log_probs.topk(top_k)
    log_probs.scatter_(1, ids, -torch.inf)
    return values, ids


def compress(
    head: Head, coder: TailCoder, hidden: Tensor, target_ids: Tensor, top_k: int, temperature: float
) -> Positions[Array]:
    chunks, target_ids = [], target_ids.to(head.weight.device)
    for rows, logits in head.logits(hidden):
        gold = logits.log_softmax(dim=1).gather(1, target_ids[rows, None])[:, 0]
        log_probs = logits.div_(temperature).log_softmax(dim=1)
        top_log_probs, top_ids = split_top(log_probs, top_k)
        true_tail = torch.softmax(log_probs, dim=1, out=logits)
        log_mass = log_probs.amax(dim=1) - true_tail.amax(dim=1).log()
        code, scale = coder.encode(hidden[rows], true_tail, top_ids)
        shift = log_mass - coder.rebuild(code, scale, top_ids).logsumexp(dim=1)
        chunks.append((_shorten(gold), top_ids, _shorten(top_log_probs), code, scale, shift))
    gold, top_ids, top_log_probs, code, scale, shift = (torch.cat(column) for column in zip(*chunks, strict=True))
    if not (top_log_probs.isfinite().all() and shift.isfinite().all()):
        raise UserError("The teacher's logits are not finite. Use --dtype float32 or bfloat16.")
    ids = (target_ids.to(torch.int32), top_ids.to(torch.int32))
    return Positions(ids[0], gold, ids[1], top_log_probs, code, scale, shift).map(lambda column: column.cpu().numpy())


def _shorten(values: Tensor) -> Tensor:
    """Round float32 to 16 significant bits, as many as a forward pass gets right. The last byte then costs nothing."""
    return ((values.view(torch.int32) + 0x80) & ~0xFF).view(torch.float32)
