"""The processes that torchrun starts. A process that runs alone is rank 0 of 1, and nothing here then communicates.

Every rank must make the same calls in the same order. Only rank 0, the leader, writes to the run's folder.
"""

import logging
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from cache_tools.compute.device import choose_device
from cache_tools.errors import UserError
from cache_tools.reporting import log

_LONGEST_WAIT = timedelta(hours=6)  # for a leader that is building a vocabulary. A rank that dies is noticed at once


def join(device: str) -> None:
    if distributed.is_initialized() or not distributed.is_torchelastic_launched():
        return
    if ":" in device:
        raise UserError(f"device is {device}, but under torchrun each rank takes its own GPU. Use auto, cuda or cpu.")
    on_gpu = choose_device(device).type == "cuda"
    distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=_LONGEST_WAIT)
    if on_gpu:
        torch.cuda.set_device(own_device(device))
    if not leads():
        log.setLevel(logging.ERROR)


def leave() -> bool:
    """Whether this rank led. Only for a clean finish: after an error, NCCL's teardown could wait for ever."""
    led = leads()
    if distributed.is_initialized():
        distributed.destroy_process_group()
    return led


def own_device(name: str) -> torch.device:
    device = choose_device(name)
    if device.type == "cuda" and distributed.is_initialized():
        return choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
    return device


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def leads() -> bool:
    return rank() == 0


def share() -> slice:
    """This rank's part of a sequence."""
    return slice(rank(), None, count())


def gathered[T](value: T) -> list[T]:
    """Every rank's value."""
    values: list[Any] = [value] * count()
    if count() > 1:
        distributed.all_gather_object(values, value)
    return values


def by_leader[T](work: Callable[[], T]) -> T:
    """The others wait for the leader's result."""
    result: Any = work() if leads() else None
    return gathered(result)[0]  # type: ignore[no-any-return]


def total(number: int) -> int:
    """It is added up on the hosts, so nobody waits for a GPU."""
    return int(add_up(torch.tensor(number)))


def add_up(tensor: Tensor) -> Tensor:
    """In place."""
    if count() > 1:
        distributed.all_reduce(tensor)
    return tensor
