"""The state that resumes a run, and the best weights so far. All of it is safetensors, which runs no code."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from cache_tools.errors import UserError
from cache_tools.storage import durable
from trainer.training.updater import Updater

Weights = dict[str, Tensor]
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


def save_tensors(path: Path, tensors: Weights, note: str = "") -> None:
    on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    # In a folder of its own, since safetensors writes a temporary file beside its target, which a kill leaves behind.
    with durable.replacing(path) as scratch, durable.scratch_folder(path.with_name("saving")) as folder:
        try:
            # One key, because safetensors writes several in no fixed order.
            save_file(on_host, folder / path.name, {"stillhouse": f"{_checksum(on_host, note)} {note}"})
        except SafetensorError as error:
            raise UserError(f"{path} could not be written: {error}") from None
        (folder / path.name).rename(scratch)


def load_tensors(path: Path) -> tuple[Weights, str]:
    try:
        with safe_open(path, "pt") as file:
            checksum, _, note = (file.metadata() or {}).get("stillhouse", "").partition(" ")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except SafetensorError as error:
        raise UserError(f"{path} is damaged: {error}") from None
    if checksum != _checksum(tensors, note):
        raise UserError(f"{path} is damaged: it does not match its checksum.")
    return tensors, note


def _checksum(tensors: Weights, note: str) -> str:
    digest = xxhash.xxh3_64(note.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().reshape(-1).data)
    return digest.hexdigest()


class Checkpoints:
    def __init__(self, folder: Path, updater: Updater) -> None:
        self._folder, self._updater = folder, updater
        self._resume = folder / "resume.safetensors"

    def restore(self) -> History:
        if not self._resume.exists():
            return History()
        tensors, note = load_tensors(self._resume)
        moments: defaultdict[int, Weights] = defaultdict(dict)
        for name in [name for name in tensors if name.startswith("optimiser/")]:
            _, index, key = name.split("/")
            moments[int(index)][key] = tensors.pop(name).clone()
        averaged = {
            name.removeprefix(_AVERAGED): tensors.pop(name) for name in list(tensors) if name.startswith(_AVERAGED)
        }
        self._updater.model.load_state_dict(tensors)
        if averaged:
            self._updater.averaged.load_state_dict(averaged)
        optimiser = self._updater.optimiser
        optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(moments)})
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
        state = self._updater.optimiser.state_dict()["state"]
        moments = {f"optimiser/{index}/{key}": value for index, own in state.items() for key, value in own.items()}
        save_tensors(self._resume, weights | moments, json.dumps(asdict(history)))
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
