"""What a person sees of training: the progress bar, the log, metrics.jsonl and TensorBoard."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from cache_tools.reporting import log, printable, progress_bar
from cache_tools.storage import durable
from trainer import ranks
from trainer.training.checkpoints import History
from trainer.training.validation import Samples


def describe_scores(scores: Mapping[str, Any]) -> str:
    return f"valid loss {scores['loss']:.3f}" + (f", BLEU {scores['bleu']:.2f}" if "bleu" in scores else "")


class Monitor:
    def __init__(self, folder: Path, first_update: int, updates: int) -> None:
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
        self._train_loss = math.nan

    def advance(self) -> None:
        self._bar.update()

    def trained(self, update: int, means: Mapping[str, float], learning_rate: float) -> None:
        self._train_loss = means["loss"]
        self._plot("train", {**means, "learning_rate": learning_rate}, update)
        self._bar.set_postfix_str(
            f"loss {means['loss']:.3f}, {means['tokens_per_second']:,.0f} tokens/s", refresh=False
        )

    def validated(self, row: Mapping[str, Any], samples: Samples, is_best: bool) -> None:
        for name, task in row["tasks"].items():
            log.info(
                "epoch %.1f, update %d, %s: train loss %.3f, %s%s",
                *(row["epoch"], row["update"], name, self._train_loss, describe_scores(task)),
                " (best)" if is_best else "",
            )
            if lines := [f"    {printable(source)} → {printable(own)}" for source, own in samples.get(name, ())]:
                log.info("%s", "\n".join(line[:240] for line in lines))
                if self._board:  # indented, so not markup
                    self._board.add_text(f"valid/{name}/samples", "\n".join(lines), row["update"])
            self._plot(f"valid/{name}", task, row["update"])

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
