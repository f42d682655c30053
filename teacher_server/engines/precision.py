"""The precision that a teacher runs in."""

import torch

from cache_tools.compute.device import choose_dtype
from teacher_server.checkpoint import Checkpoint
from teacher_server.options import EngineOptions


def teacher_dtype(checkpoint: Checkpoint, options: EngineOptions, device: torch.device) -> torch.dtype:
    """On a CPU, `auto` never rounds the weights: it takes bfloat16 only for a teacher that was published in it."""
    if options.dtype == "auto" and device.type == "cpu" and checkpoint.config.dtype != torch.bfloat16:
        return torch.float32
    return choose_dtype(options.dtype, device)
