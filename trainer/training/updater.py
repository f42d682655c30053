"""One update of the weights. Nothing here waits for the GPU."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cache_tools.compute.device import choose_dtype
from trainer.config import Training
from trainer.data.batch import Batch
from trainer.distill.loss import Objective, fused_loss
from trainer.distill.teacher_map import TeacherMap
from trainer.models.transformer import Transformer

_MAX_GRADIENT_NORM = 1.0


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
        self._dtype = choose_dtype(training.precision, device)
        self._parameters = list(model.parameters())
        groups = [
            {
                "params": [weight for weight in self._parameters if weight.ndim > 1],
                "weight_decay": training.weight_decay,
            },
            {"params": [weight for weight in self._parameters if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)

    def update(self, number: int, micro_batches: Sequence[MicroBatch]) -> Tensor:
        """Returns the sums [negative log-likelihood, KL, gradient norm]."""
        training = self._training
        # Seeding each update leaves no random state for a checkpoint to keep.
        torch.manual_seed(int(np.random.SeedSequence([training.seed, number]).generate_state(1)[0]))
        tokens = sum(len(batch.target_ids) for batch, _ in micro_batches)
        sums = torch.zeros(3, device=self.device)
        for batch, teacher in micro_batches:
            hidden = self._hidden(batch, training.dropout, training.gradient_checkpointing)
            loss, parts = self._loss(hidden, batch, self._objective(batch, teacher))
            (loss / tokens).backward()
            sums[:2] += parts
        sums[2] = torch.nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=True)
        for group in self.optimiser.param_groups:
            group["lr"] = learning_rate(training, number)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return sums

    @torch.no_grad()
    def negative_log_likelihood(self, batch: Batch) -> Tensor:
        return self._loss(self._hidden(batch, 0.0, False), batch, Objective())[0]

    def _hidden(self, batch: Batch, dropout: float, recompute: bool) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._dtype == torch.bfloat16):
            hidden: Tensor = self.model(batch, dropout, recompute)
        return hidden.to(self._dtype)

    def _loss(self, hidden: Tensor, batch: Batch, objective: Objective) -> tuple[Tensor, Tensor]:
        return fused_loss(
            hidden, self.model.target_embedding.weight, self.model.output_bias, batch.target_ids, objective
        )

    def _objective(self, batch: Batch, teacher: TeacherMap | None) -> Objective:
        distill = self._training.distill

        def teacher_probs(rows: slice, own_probs: Tensor) -> Tensor:
            assert teacher and batch.teacher and batch.modes is not None
            return teacher.probs(batch.teacher[rows], batch.modes[rows], batch.target_ids[rows], own_probs, distill)

        return Objective(self._training.label_smoothing, distill, teacher_probs if teacher and distill.weight else None)
