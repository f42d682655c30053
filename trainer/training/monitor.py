"""What a person sees of training: the progress bar, the log, metrics.jsonl and TensorBoard."""

import json
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from cache_tools.reporting import log, printable, progress_bar
from cache_tools.storage import durable
from trainer import ranks
from trainer.training.checkpoints import History

_REPORT_EVERY = 50  # updates; reading the sums makes the host wait for the GPU


def describe_scores(scores: Mapping[str, Any]) -> str:
    return f"valid loss {scores['loss']:.3f}" + (f", BLEU {scores['bleu']:.2f}" if "bleu" in scores else "")


class Monitor:
    def __init__(self, folder: Path, first_update: int, updates: int, device: torch.device) -> None:
        self._folder = folder
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=first_update + 1) if ranks.leads() else None
        self._bar = progress_bar(
            desc="training",
            total=updates,
            initial=first_update,
            unit=" updates",
            smoothing=0.02,
            disable=not ranks.leads(),
        )
        self._sums = torch.zeros(4, device=device)
        self._tokens = self._updates = 0
        self._since = time.monotonic()
        self._train_loss = math.nan

    def record(self, update: int, sums: Tensor, tokens: int, learning_rate: float) -> None:
        self._sums += sums
        self._tokens, self._updates = self._tokens + tokens, self._updates + 1
        if update % _REPORT_EVERY == 0:
            self._plot("train", {"learning_rate": learning_rate}, update)
            self.report(update)

    def advance(self) -> None:
        self._bar.update()

    def report(self, update: int) -> None:
        """Raises FloatingPointError if any loss or gradient since the last report was not finite."""
        if not self._tokens:
            return
        likelihood, kl, kl_tokens, norm = self._sums.tolist()
        if not math.isfinite(likelihood + kl + norm):
            raise FloatingPointError
        self._train_loss = likelihood / self._tokens
        rate = self._tokens / (time.monotonic() - self._since)
        scalars = {"loss": self._train_loss, "gradient_norm": norm / self._updates}
        if kl_tokens:
            scalars["kl"] = kl / kl_tokens
        self._plot("train", scalars | {"tokens_per_second": rate}, update)
        self._bar.set_postfix_str(f"loss {self._train_loss:.3f}, {rate:,.0f} tokens/s", refresh=False)
        self._sums.zero_()
        self._tokens = self._updates = 0
        self._since = time.monotonic()

    def validated(self, row: dict[str, Any], is_best: bool) -> None:
        """Shows the row's samples and takes them out of it."""
        for name, task in row["tasks"].items():
            log.info(
                "epoch %.1f, update %d, %s: train loss %.3f, %s%s",
                *(row["epoch"], row["update"], name, self._train_loss, describe_scores(task)),
                " (best)" if is_best else "",
            )
            if samples := [f"    {printable(source)} → {printable(own)}" for source, own in task.pop("samples", ())]:
                log.info("%s", "\n".join(sample[:240] for sample in samples))
                if self._board:  # indented, so not markup
                    self._board.add_text(f"valid/{name}/samples", "\n".join(samples), row["update"])
            self._plot(f"valid/{name}", task, row["update"])
        self._since = time.monotonic()

    def write_metrics(self, history: History) -> None:
        if ranks.leads():
            lines = "".join(json.dumps(row) + "\n" for row in history.validations)
            durable.write_file(self._folder / "metrics.jsonl", lines.encode())

    def close(self) -> None:
        self._bar.close()
        if self._board:
            self._board.close()

    def _plot(self, group: str, scalars: Mapping[str, float], update: int) -> None:
        if self._board:
            for name, value in scalars.items():
                self._board.add_scalar(f"{group}/{name}", value, update)
