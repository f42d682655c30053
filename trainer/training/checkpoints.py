"""The state that resumes a run, and the best weights so far. All of it is safetensors, which runs no code."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from cache_tools.compute.tensor_files import Weights, load_tensors, optimiser_tensors, restore_optimiser, save_tensors
from trainer.training.updater import Updater

_AVERAGED = "averaged/"


@dataclass
class History:
    """How far training has come."""

    update: int = 0
    validations: list[dict[str, Any]] = field(default_factory=list)

    def ranked(self, stop_on: str) -> list[dict[str, Any]]:
        """Best first. Loss breaks ties, such as the BLEU of 0 that every run starts with."""
        return sorted(self.validations, key=lambda row: sort_key(row, stop_on))

    def since_best(self, stop_on: str) -> int:
        return len(self.validations) - 1 - self.validations.index(self.ranked(stop_on)[0]) if self.validations else 0


def sort_key(scores: Mapping[str, Any], stop_on: str) -> tuple[float, float]:
    """Better scores sort first."""
    return -scores["bleu"] if stop_on == "bleu" else 0, scores["loss"]


class Checkpoints:
    def __init__(self, folder: Path, updater: Updater) -> None:
        self._folder, self._updater = folder, updater
        self._resume = folder / "resume.safetensors"

    def restore(self) -> History:
        if not self._resume.exists():
            return History()
        tensors, note = load_tensors(self._resume)
        restore_optimiser(self._updater.optimiser, tensors)
        averaged = {
            name.removeprefix(_AVERAGED): tensors.pop(name) for name in list(tensors) if name.startswith(_AVERAGED)
        }
        self._updater.model.load_state_dict(tensors)
        if averaged:
            self._updater.averaged.load_state_dict(averaged)
        return History(**json.loads(note))

    def save(self, history: History, best_updates: Collection[int]) -> None:
        """In an order that leaves, at every moment, all the files that the latest resume point relies on."""
        weights, averaged = self._updater.model.state_dict(), self._updater.averaged.state_dict()
        if not torch.stack([tensor.isfinite().all() for tensor in weights.values()]).all():
            raise FloatingPointError
        if history.update in best_updates:
            save_tensors(self._path(history.update), averaged)
        if self._updater.averaged is not self._updater.model:
            weights |= {_AVERAGED + name: tensor for name, tensor in averaged.items()}
        save_tensors(self._resume, weights | optimiser_tensors(self._updater.optimiser), json.dumps(asdict(history)))
        self.retain(best_updates)

    def retain(self, updates: Collection[int]) -> None:
        for path in set(self._folder.glob("update-*.safetensors")) - set(map(self._path, updates)):
            path.unlink()

    def average(self, updates: Sequence[int]) -> Weights:
        total: Weights = {}
        for update in updates:
            for name, tensor in load_tensors(self._path(update))[0].items():
                total[name] = total.get(name, 0) + tensor / len(updates)
        return total

    def _path(self, update: int) -> Path:
        return self._folder / f"update-{update:07d}.safetensors"
