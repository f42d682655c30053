"""CE + λ τ² KL, fused with the output layer.

Each chunk of rows gets its logits, its loss and its gradient in one go, so memory never grows as tokens × vocabulary.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cache_tools.arrays import slices
from cache_tools.compute.products import padded_outputs, padded_rows, wide_linear
from trainer.config.schema import Distill

# From some rows, and the model's own probabilities there at τ, to the teacher's. A row of zeros has no teacher.
TeacherProbs = Callable[[slice, Tensor], Tensor]
_TINY = 1e-37
_CPU_PART_ELEMENTS = 1 << 20


@dataclass(frozen=True)
class Objective:
    label_smoothing: float = 0.0
    distill: Distill = Distill()  # noqa: RUF009 (frozen)
    teacher: TeacherProbs | None = None
    measures_kl: bool = True  # the forward KL's gradient does not need its value, which costs more


def fused_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    gold: Tensor,
    objective: Objective,
    chunk_rows: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The loss summed over rows, and for the log its unweighted parts [gold's negative log-likelihood, KL]."""
    chunk_rows = chunk_rows or max(512, (1 << 26 if hidden.is_cuda else 1 << 22) // len(weight))
    learning = torch.is_grad_enabled() and (hidden.requires_grad or weight.requires_grad)
    loss, parts = _FusedLoss.apply(hidden, weight, bias, gold, objective, chunk_rows, learning)
    return loss, parts


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        hidden: Tensor,  # [rows, width]
        weight: Tensor,  # [tokens, width]
        bias: Tensor | None,  # [tokens], not trained
        gold: Tensor,  # [rows]
        objective: Objective,
        chunk_rows: int,
        learning: bool,
    ) -> tuple[Tensor, Tensor]:
        totals = hidden.new_zeros(3, dtype=torch.float32)
        matrix, tokens = padded_outputs(weight.to(hidden.dtype)), len(weight)
        if learning:
            hidden_gradient, weight_gradient = torch.empty_like(hidden), weight.new_zeros(matrix.shape)
            context.gradients = hidden_gradient, weight_gradient[:tokens]
        for rows in slices(0, len(hidden), chunk_rows):
            inputs, count = padded_rows(hidden[rows]), rows.stop - rows.start
            products = wide_linear(inputs, matrix)
            gradient = products if products.dtype == hidden.dtype else torch.empty_like(products, dtype=hidden.dtype)
            gradient[:, tokens:] = 0
            for part in _parts(count, tokens, hidden.device):
                logits = (
                    products[part, :tokens].float().contiguous() if bias is None else products[part, :tokens] + bias
                )
                own = slice(rows.start + part.start, rows.start + part.stop)
                sums, gradient[part, :tokens] = _loss_and_gradient(logits, gold[own], own, objective)
                totals += sums
            if learning:
                hidden_gradient[rows] = (gradient @ matrix)[:count]
                for part in _parts(len(matrix), matrix.shape[1], hidden.device):
                    weight_gradient[part] += wide_linear(gradient[:, part].T, inputs.T)
        loss, parts = totals[0].clone(), totals[1:].clone()
        context.mark_non_differentiable(parts)
        return loss, parts

    @staticmethod
    def backward(context: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        hidden_gradient, weight_gradient = context.gradients
        del context.gradients
        return hidden_gradient.mul_(scale), weight_gradient.mul_(scale), None, None, None, None, None


def _parts(rows: int, width: int, device: torch.device) -> list[slice]:
    """A CPU takes a chunk in small parts, which needs less memory and no more time. A GPU takes it whole."""
    return slices(0, rows, max(1, _CPU_PART_ELEMENTS // width // 32) * 32 if device.type == "cpu" else rows)


def _loss_and_gradient(logits: Tensor, gold: Tensor, rows: slice, objective: Objective) -> tuple[Tensor, Tensor]:
    """[loss, negative log-likelihood, KL], and the loss's gradient with respect to the logits.

    On a CPU, `softmax` is cheaper than `exp` or `log` alone, so the usual path takes neither of a whole row.
    """
    smoothing = objective.label_smoothing
    gradient = logits.softmax(dim=1)
    by_row = -gradient.gather(1, gold[:, None]).clamp_(min=_TINY).log_()
    loss = likelihood = by_row.sum()
    if smoothing:
        loss = loss + smoothing * (logits.gather(1, gold[:, None]).sum() - logits.mean(dim=1).sum())
        gradient -= smoothing / logits.shape[1]
    gradient.scatter_add_(1, gold[:, None], gradient.new_full((len(gold), 1), smoothing - 1))
    if objective.teacher is None:
        return torch.stack([loss, likelihood, torch.zeros_like(loss)]), gradient

    weight, temperature = objective.distill.weight, objective.distill.temperature
    own = logits.div_(temperature).softmax(dim=1)
    teacher = objective.teacher(rows, own)
    if objective.distill.direction == "reverse":
        kl, kl_gradient = _reverse_kl(logits, teacher)
    else:
        kl = _forward_kl(logits, teacher) if objective.measures_kl else torch.zeros_like(loss)
        kl_gradient = own.mul_(teacher.sum(dim=1, keepdim=True)).sub_(teacher)
    gradient.add_(kl_gradient, alpha=weight * temperature)
    return torch.stack([loss + weight * temperature**2 * kl, likelihood, kl]), gradient


def _forward_kl(logits: Tensor, teacher: Tensor) -> Tensor:
    """KL(teacher ‖ model)"""
    return teacher.clamp(min=_TINY).log_().sub_(logits.log_softmax(dim=1)).mul_(teacher).sum()


def _reverse_kl(logits: Tensor, teacher: Tensor) -> tuple[Tensor, Tensor]:
    """KL(model ‖ teacher) and its gradient, over the tokens that the teacher has. Elsewhere it would be infinite."""
    covered = teacher.sign()
    logits += (covered - 1).mul_(1e30)
    probs = logits.softmax(dim=1).mul_(covered)
    log_ratio = logits.log_softmax(dim=1).sub_(teacher.clamp(min=_TINY).log_()).mul_(covered)
    by_row = (probs * log_ratio).sum(dim=1, keepdim=True)
    return by_row.sum(), log_ratio.sub_(by_row).mul_(probs)
