"""The precision that a teacher runs in."""

import torch

from cache_tools.compute.device import choose_dtype
from cache_tools.errors import UserError
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.engines.int8 import has_int8
from teacher_server.model.options import EngineOptions


def teacher_dtype(checkpoint: Checkpoint, options: EngineOptions, device: torch.device) -> torch.dtype:
    """On a CPU, `auto` never rounds the weights: it takes bfloat16 only for a teacher that was published in it.

    Under int8, this is the precision of all but the layers' products.
    """
    if options.dtype == "auto" and device.type == "cpu" and checkpoint.config.dtype != torch.bfloat16:
        return torch.float32
    if options.dtype == "int8":
        if not has_int8(device):
            raise UserError(f"--dtype int8 needs a CPU with VNNI, and the device is {device}. Use --dtype auto.")
        return choose_dtype("auto", device)
    return choose_dtype(options.dtype, device)
