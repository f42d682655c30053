"""Where CTranslate2 decodes, and with how many threads."""

import ctypes
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import ctranslate2

from cache_tools.compute.device_names import parse_device
from cache_tools.errors import UserError
from cache_tools.reporting import log

_MOST_BATCHES = 16


def placement(device: str) -> dict[str, Any]:
    kind, number = parse_device(device)
    if kind == "cuda" and number >= ctranslate2.get_cuda_device_count():
        raise UserError(f"The device is {device}, but there is no such GPU. Use auto or cpu.")
    if kind != "cpu" and ctranslate2.get_cuda_device_count() and _has_cublas():
        return {"device": "cuda", "device_index": number}
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    # A batch for each core is faster than all cores meeting after every small operation.
    threads = max(1, int(asked)) if asked.isdecimal() else cores
    batches = min(threads, _MOST_BATCHES)
    return {"device": "cpu", "inter_threads": batches, "intra_threads": threads // batches}


@cache
def _has_cublas() -> bool:
    """CTranslate2's wheels need CUDA 12's cuBLAS, and fail only once they decode. Torch's wheels bring CUDA 13's."""
    packages = getattr(find_spec("nvidia"), "submodule_search_locations", None) or []
    installed = [path for folder in packages for path in Path(folder).glob("cublas/lib/libcublas.so.12")]
    try:
        ctypes.CDLL(str(installed[0]) if installed else "libcublas.so.12")
    except OSError:
        log.warning("Decoding on the CPU, since the GPU needs CUDA 12's cuBLAS: install Stillhouse's cuda extra.")
        return False
    return True
