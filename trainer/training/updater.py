"""One update of the weights. Nothing here waits for the GPU."""

from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cache_tools.compute.device import choose_dtype, describe, is_ampere_or_newer
from cache_tools.reporting import log
from trainer import ranks
from trainer.config.schema import Training
from trainer.data.batch import Batch
from trainer.distill.loss import Objective, fused_loss
from trainer.distill.teacher_map import TeacherMap
from trainer.models.transformer import Transformer

_MAX_GRADIENT_NORM = 1.0
_MEASURE_KL_EVERY = 10  # updates


class MicroBatch(NamedTuple):
    batch: Batch
    teacher: TeacherMap | None


def learning_rate(training: Training, update: int) -> float:
    """It does not depend on the number of epochs, so a finished run can be given more."""
    progress = (update + 1) / max(training.warmup, 1)
    decayed = progress**-0.5 if training.decay == "inverse_sqrt" and training.warmup else 1.0
    return float(training.learning_rate * min(progress, decayed))


class Updater:
    def __init__(self, model: Transformer, training: Training, device: torch.device) -> None:
        self.model, self.device, self._training = model.to(device), device, training
        self._dtype = _training_dtype(training.precision, device)
        log.info("Training on %s", describe(device, self._dtype))
        self._parameters: list[Tensor] = list(model.parameters())
        # What is validated and kept: the moving average of the weights, where there is one.
        self.averaged = deepcopy(model).requires_grad_(False) if training.moving_average else model
        self._averages: list[Tensor] = list(self.averaged.parameters())
        groups = [
            {
                "params": [weight for weight in self._parameters if weight.ndim > 1],
                "weight_decay": training.weight_decay,
            },
            {"params": [weight for weight in self._parameters if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
        # Small gradients would vanish in float16. An update whose scaled gradients overflow is skipped.
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._dtype == torch.float16)
        self._gradients = _share_one_buffer(self._parameters) if ranks.count() > 1 else None

    def update(self, number: int, micro_batches: Sequence[MicroBatch], tokens: int) -> Tensor:
        """`tokens` are those of all ranks, and this one may have none.

        Returns the sums [negative log-likelihood, KL, the tokens that the KL was measured on, gradient norm].
        """
        training = self._training
        # Seeding each update leaves no random state for a checkpoint to keep.
        torch.manual_seed(int(np.random.SeedSequence([training.seed, number, ranks.rank()]).generate_state(1)[0]))
        sums = torch.zeros(4, device=self.device)
        measures_kl = number % _MEASURE_KL_EVERY == 0 or training.distill.direction == "reverse"
        for batch, teacher in micro_batches:
            hidden = self._hidden(self.model, batch, training.dropout, training.gradient_checkpointing)
            loss, parts = _loss(self.model, hidden, batch, self._objective(batch, teacher, measures_kl))
            self._scaler.scale(loss / tokens).backward()
            sums[:2] += parts
        if self._gradients is not None:
            ranks.add_up(self._gradients)
            ranks.add_up(sums)
        sums[2] += tokens * measures_kl
        self._scaler.unscale_(self.optimiser)
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=True)
        sums[3] = norm.nan_to_num(0, 0) if self._scaler.is_enabled() else norm
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate(training, number)
        self._scaler.step(self.optimiser)
        self._scaler.update()
        self.optimiser.zero_grad(set_to_none=self._gradients is None)
        if training.moving_average:
            # Early on the window is a tenth of the updates so far, so that the first weights are soon forgotten.
            with torch.no_grad():
                share = max(1 / training.moving_average, 9 / (number + 9))
                torch._foreach_lerp_(self._averages, self._parameters, share)
        return sums

    @torch.no_grad()
    def negative_log_likelihood(self, batch: Batch) -> Tensor:
        return _loss(self.averaged, self._hidden(self.averaged, batch), batch, Objective())[0]

    def _hidden(self, model: Transformer, batch: Batch, dropout: float = 0.0, recompute: bool = False) -> Tensor:
        with torch.autocast(self.device.type, self._dtype, enabled=self._dtype != torch.float32):
            hidden: Tensor = model(batch, dropout, recompute)
        return hidden.to(self._dtype)

    def _objective(self, batch: Batch, teacher: TeacherMap | None, measures_kl: bool) -> Objective:
        distill = self._training.distill

        def teacher_probs(rows: slice, own_probs: Tensor) -> Tensor:
            assert teacher and batch.teacher and batch.alignment_kinds is not None
            return teacher.probs(
                batch.teacher[rows],
                batch.alignment_kinds[rows],
                batch.target_ids[rows],
                own_probs,
                distill,
                self._dtype,
            )

        if teacher and distill.weight:
            return Objective(self._training.label_smoothing, distill, teacher_probs, measures_kl)
        return Objective(self._training.smoothing_without_teacher, distill, None, measures_kl)


def _training_dtype(precision: str, device: torch.device) -> torch.dtype:
    """A GPU from before Ampere, such as a T4, has tensor cores for float16 alone."""
    is_older_gpu = device.type == "cuda" and not is_ampere_or_newer(device)
    return choose_dtype("float16" if precision == "auto" and is_older_gpu else precision, device)


def _share_one_buffer(parameters: Sequence[Tensor]) -> Tensor:
    """Make the gradients views of one tensor, so that the ranks add them up in one exchange."""
    sizes = [weight.numel() for weight in parameters]
    buffer = parameters[0].new_zeros(sum(sizes))
    for weight, part in zip(parameters, buffer.split(sizes), strict=True):
        weight.grad = part.view_as(weight)
    return buffer


def _loss(model: Transformer, hidden: Tensor, batch: Batch, objective: Objective) -> tuple[Tensor, Tensor]:
    return fused_loss(hidden, model.target_embedding.weight, model.output_bias, batch.target_ids, objective)
