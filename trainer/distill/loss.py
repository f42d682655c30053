"""CE + λ τ² KL, fused with the output layer.

Each chunk of rows gets its logits, its loss and its gradient in one go, so memory never grows as tokens × vocabulary.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cache_tools.compute.device import float32_logits
from trainer.config import Distill

# From some rows, and the model's own probabilities there at τ, to the teacher's. A row of zeros has no teacher.
TeacherProbs = Callable[[slice, Tensor], Tensor]
_TINY = 1e-37


@dataclass(frozen=True)
class Objective:
    label_smoothing: float = 0.0
    distill: Distill = Distill()  # noqa: RUF009 (frozen)
    teacher: TeacherProbs | None = None


def fused_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    gold: Tensor,
    objective: Objective,
    chunk_rows: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The loss summed over rows, and for the log its unweighted parts [gold's negative log-likelihood, KL]."""
    chunk_rows = chunk_rows or max(256, (1 << 26 if hidden.is_cuda else 1 << 20) // len(weight))
    learning = torch.is_grad_enabled() and (hidden.requires_grad or weight.requires_grad)
    loss, parts = _FusedLoss.apply(hidden, weight, bias, gold, objective, chunk_rows, learning)  # type: ignore[no-untyped-call]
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
        matrix = weight.to(hidden.dtype)
        if learning:
            context.gradients = hidden_gradient, weight_gradient = torch.empty_like(hidden), torch.zeros_like(weight)
        for start in range(0, len(hidden), chunk_rows):
            rows = slice(start, start + chunk_rows)
            sums, gradient = _chunk(float32_logits(hidden[rows], matrix, bias), gold[rows], rows, objective)
            totals += sums
            if learning:
                gradient = gradient.to(hidden.dtype)
                torch.mm(gradient, matrix, out=hidden_gradient[rows])
                if gradient.dtype == weight.dtype:
                    weight_gradient.addmm_(gradient.T, hidden[rows])
                else:
                    weight_gradient += float32_logits(gradient.T, hidden[rows].T, None)
        loss, parts = totals[0].clone(), totals[1:].clone()
        context.mark_non_differentiable(parts)
        return loss, parts

    @staticmethod
    def backward(context: Any, scale: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        hidden_gradient, weight_gradient = context.gradients
        del context.gradients
        return hidden_gradient.mul_(scale), weight_gradient.mul_(scale), None, None, None, None, None


def _chunk(logits: Tensor, gold: Tensor, rows: slice, objective: Objective) -> tuple[Tensor, Tensor]:
    """[loss, negative log-likelihood, KL], and the loss's gradient with respect to the logits."""
    smoothing = objective.label_smoothing
    log_probs = logits.log_softmax(dim=1)
    likelihood = -log_probs.gather(1, gold[:, None]).sum()
    loss = (1 - smoothing) * likelihood - smoothing * log_probs.mean(dim=1).sum() if smoothing else likelihood
    gradient = log_probs.exp_()
    if smoothing:
        gradient -= smoothing / logits.shape[1]
    gradient.scatter_add_(1, gold[:, None], gradient.new_full((len(gold), 1), smoothing - 1))
    if objective.teacher is None:
        return torch.stack([loss, likelihood, torch.zeros_like(loss)]), gradient

    weight, temperature = objective.distill.weight, objective.distill.temperature
    own_log_probs = logits.div_(temperature).log_softmax(dim=1)
    own = own_log_probs.exp()
    divergence = _forward_kl if objective.distill.direction == "forward" else _reverse_kl
    kl, kl_gradient = divergence(own_log_probs, own, objective.teacher(rows, own))
    gradient.add_(kl_gradient, alpha=weight * temperature)
    return torch.stack([loss + weight * temperature**2 * kl, likelihood, kl]), gradient


def _forward_kl(own_log_probs: Tensor, own: Tensor, teacher: Tensor) -> tuple[Tensor, Tensor]:
    """KL(teacher ‖ model) and its gradient with respect to logits / τ."""
    kl = teacher.clamp(min=_TINY).log_().sub_(own_log_probs).mul_(teacher).sum()
    return kl, own.mul_(teacher.sum(dim=1, keepdim=True)).sub_(teacher)


def _reverse_kl(own_log_probs: Tensor, own: Tensor, teacher: Tensor) -> tuple[Tensor, Tensor]:
    """KL(model ‖ teacher) over the tokens that the teacher has, where it is finite and never negative."""
    covered = teacher > 0
    log_probs = own_log_probs.masked_fill_(~covered, -1e30).log_softmax(dim=1)
    probs = log_probs.exp().mul_(covered)
    log_ratio = log_probs.sub_(teacher.clamp(min=_TINY).log_()).mul_(covered)
    by_row = (probs * log_ratio).sum(dim=1, keepdim=True)
    return by_row.sum(), log_ratio.sub_(by_row).mul_(probs)
