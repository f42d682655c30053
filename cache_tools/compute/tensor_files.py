"""Weights and an optimiser's state as safetensors files with a checksum. Loading one runs no code."""

from collections import defaultdict
from pathlib import Path

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from cache_tools.errors import UserError
from cache_tools.storage import durable

Weights = dict[str, Tensor]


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


def optimiser_tensors(optimiser: torch.optim.Optimizer) -> Weights:
    state = optimiser.state_dict()["state"]
    return {f"optimiser/{index}/{key}": value for index, own in state.items() for key, value in own.items()}


def restore_optimiser(optimiser: torch.optim.Optimizer, tensors: Weights) -> None:
    """Takes the optimiser's state out of `tensors`."""
    state: defaultdict[int, Weights] = defaultdict(dict)
    for name in [name for name in tensors if name.startswith("optimiser/")]:
        _, index, key = name.split("/")
        state[int(index)][key] = tensors.pop(name).clone()
    optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(state)})
