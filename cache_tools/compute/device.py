"""The device and precision that suit this machine."""

import ctypes
import gc
import os
import platform
import re
from pathlib import Path

import numpy as np
import psutil
import torch

from cache_tools.arrays import Array
from cache_tools.compute.device_names import parse_device
from cache_tools.errors import UserError

_DEVICE_FILES = Path("/dev")


def choose_device(name: str = "auto") -> torch.device:
    kind, number = parse_device(name)
    if kind == "auto":
        _refuse_unusable_gpu()
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if kind == "cuda" and number >= torch.cuda.device_count():
        raise UserError(f"The device is {name}, but torch sees {torch.cuda.device_count()} GPUs. Use auto or cpu.")
    return torch.device(name)


def _refuse_unusable_gpu() -> None:
    """Falling back to the CPU would turn minutes into hours, on a machine that was rented for its GPU."""
    if torch.cuda.is_available():
        capability = torch.cuda.get_device_capability()
        oldest = min(int(re.sub(r"\D", "", name)) for name in torch.cuda.get_arch_list())
        if torch.version.hip or capability >= divmod(oldest, 10):
            return
        cause = f"torch {torch.__version__} has no code for a {torch.cuda.get_device_name()}"
    elif not any(_DEVICE_FILES.glob("nvidia[0-9]*")) or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return
    elif torch.version.cuda:
        cause = f"torch cannot reach it through CUDA {torch.version.cuda}. CUDA 13 needs driver 580 or newer"
    else:
        cause = f"torch {torch.__version__} was built without CUDA"
    raise UserError(f"This machine's NVIDIA GPU cannot be used: {cause}. To run on the CPU, set the device to cpu.")


def describe(device: torch.device, dtype: torch.dtype) -> str:
    name = f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "the CPU"
    return f"{name} in {str(dtype).removeprefix('torch.')}"


def reuse_freed_memory() -> None:
    """glibc hands large freed blocks back to the kernel, so that each batch would fault its tensors in anew."""
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8  # from malloc.h
        if set_option(mmap_threshold, 1 << 28):
            set_option(trim_threshold, -1)  # never
            set_option(arena_max, 1)


def release_freed_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":  # what torch has reserved and does not use is free for it too
        return (
            torch.cuda.mem_get_info(device)[0]
            + torch.cuda.memory_reserved(device)
            - torch.cuda.memory_allocated(device)
        )
    return int(psutil.virtual_memory().available)


def is_ampere_or_newer(device: torch.device) -> bool:
    """These GPUs have bfloat16 arithmetic and FlashAttention."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def has_bfloat16(device: torch.device) -> bool:
    """Where bfloat16 is emulated, it is hundreds of times slower than float32."""
    if device.type == "cpu":
        return bool(torch.cpu.get_capabilities().get("avx512_bf16")) and torch.backends.mkldnn.is_available()
    return is_ampere_or_newer(device)


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    if name == "auto":
        return torch.bfloat16 if has_bfloat16(device) else torch.float32
    return {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}[name]


def to_device(array: Array, device: torch.device) -> torch.Tensor:
    """Copy through pinned memory, so that the host does not wait for the GPU."""
    tensor = torch.from_numpy(array.astype(np.int64) if array.dtype == np.uint32 else array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
