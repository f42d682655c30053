"""From hidden states to what the cache stores: the top k, and a code for the tail."""

from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from cache_tools.arrays import Array
from cache_tools.cache.tail import Positions, TailBasis
from cache_tools.compute.products import FrozenLinear, linear
from cache_tools.errors import UserError
from teacher_server.model.head import Head, largest
from teacher_server.model.lanes import divide_rows, in_lanes


class Split(NamedTuple):
    """The teacher's distribution at the cache's temperature."""

    top_ids: Tensor  # [rows, k]
    top_log_probs: Tensor  # [rows, k]
    tail: Tensor  # [rows, vocabulary], the distribution outside the top k, renormalised
    tail_log_mass: Tensor  # [rows]


def split(logits: Tensor, top_k: int, temperature: float) -> Split:
    """Overwrites `logits`."""
    top, top_ids = largest(logits.div_(temperature), top_k)
    tail, rest = _softmax_and_log_sum(logits.scatter_(1, top_ids, -torch.inf))
    total = torch.logaddexp(top.logsumexp(dim=1), rest)
    return Split(top_ids, top - total[:, None], tail, rest - total)


class TailCoder:
    """The writer's half of the tail: a projection of hidden states, beside the basis that readers use."""

    def __init__(self, head: Head, fitted: dict[str, Tensor], temperature: float) -> None:
        """`fitted` is what `fit_tail` returns."""
        own = {name: tensor.to(head.weight.device, torch.float32) for name, tensor in fitted.items()}
        self._mean, self._projection, self._curvature = own["mean"], own["projection"], own["curvature"]
        cap = head.transform.cap and head.transform.cap / temperature
        self._tail = TailBasis(own["basis"], own["bias"], cap, FrozenLinear(own["basis"]))
        # The correction only has to point the right way, so it takes the teacher's precision where that is faster.
        is_rough = head.weight.dtype == torch.bfloat16 and not cap
        rough = own["basis"].to(torch.bfloat16 if is_rough else torch.float32)
        self._rough_logits = FrozenLinear(rough, own["bias"] - own["bias"].amax() if is_rough else own["bias"])
        self._rough_change, self._rough_gradient = FrozenLinear(rough), FrozenLinear(rough.T)

    def encode(self, hidden: Tensor, true: Split) -> tuple[Tensor, Tensor, Tensor]:
        """The int8 code, its scale, and the shift that gives the rebuilt tail its true mass."""
        code = linear(hidden.to(self._mean) - self._mean, self._projection.T)
        width, rank = self._projection.shape
        if 0 < rank < width:
            code += self._correction(code, true)
        scale = _shorten(code.abs().amax(dim=1).clamp(min=1e-12) / 127) if rank else code.new_zeros(len(code))
        code = (code / scale[:, None]).round().to(torch.int8)
        rebuilt = self._tail.unshifted_tail(code, scale).scatter_(1, true.top_ids, -torch.inf)
        return code, scale, true.tail_log_mass - _softmax_and_log_sum(rebuilt)[1]

    def _correction(self, code: Tensor, true: Split) -> Tensor:
        """The projection suits the average position. One Newton step on the KL fits the code to this one."""
        logits, slope = self._rough_logits(code), None
        if cap := self._tail.cap:
            slope = 1 - logits.div_(cap).tanh_().square()
            logits *= cap
        rebuilt = logits.scatter_(1, true.top_ids, -torch.inf).softmax(dim=1)
        error = true.tail.to(rebuilt.dtype).sub_(rebuilt)
        gradient = self._rough_gradient(error if slope is None else error.mul_(slope)).float()
        direction = gradient / self._curvature
        change = self._rough_change(direction)  # of each logit, along that direction
        if slope is not None:
            change *= slope
        mean = rebuilt.mul_(change).sum(dim=1).float()
        variance = rebuilt.mul_(change).sum(dim=1).float() - mean**2
        step = ((gradient * direction).sum(dim=1) / variance).nan_to_num(0).clamp(0, 1)
        return step[:, None] * direction


def compress(
    head: Head, coder: TailCoder, hidden: Tensor, target_ids: Tensor, top_k: int, temperature: float
) -> Positions[Array]:
    target_ids = target_ids.to(head.weight.device, non_blocking=True)

    def chunks_of(share: slice) -> list[tuple[Tensor, ...]]:
        chunks: list[tuple[Tensor, ...]] = []
        for rows, logits in head.logits(hidden[share], top_k):
            gold = logits.gather(1, target_ids[share][rows, None])[:, 0] - _softmax_and_log_sum(logits)[1]
            true = split(logits, top_k, temperature)
            coded = coder.encode(hidden[share][rows], true)
            chunks.append((_shorten(gold), true.top_ids, _shorten(true.top_log_probs), *coded))
        return chunks

    chunks = chain.from_iterable(in_lanes(chunks_of, divide_rows(len(hidden), head.weight.device)))
    gold, top_ids, top_log_probs, code, scale, shift = (torch.cat(column) for column in zip(*chunks, strict=True))
    if not (top_log_probs.isfinite().all() & shift.isfinite().all()):
        raise UserError("The teacher's logits are not finite. Use --dtype float32 or bfloat16.")
    ids = (target_ids.to(torch.int32), top_ids.to(torch.int32))
    return Positions(ids[0], gold, ids[1], top_log_probs, code, scale, shift).map(lambda column: column.cpu().numpy())


def _softmax_and_log_sum(logits: Tensor) -> tuple[Tensor, Tensor]:
    """`softmax` is one kernel, where `logsumexp` is four."""
    probs = logits.softmax(dim=1)
    return probs, logits.amax(dim=1) - probs.amax(dim=1).log()


def _shorten(values: Tensor) -> Tensor:
    """Round float32 to 16 significant bits, as many as a forward pass gets right. The last byte then costs nothing."""
    return ((values.view(torch.int32) + 0x80) & ~0xFF).view(torch.float32)
