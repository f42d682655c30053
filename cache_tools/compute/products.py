"""Matrix products that need no gradient, by the fastest route that the device has."""

import timeit

import torch
from torch import Tensor
from torch.nn import functional

from cache_tools.compute.device import has_bfloat16

# Torch gives float32 products to MKL, which leaves AVX-512 unused on AMD's processors. oneDNN is twice as fast there.
_PREFERS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_ROW_MULTIPLE = 32
_GPU_OUTPUT_MULTIPLE = 8


def padded_rows(rows: Tensor) -> Tensor:
    """On a CPU, zeros up to a round number of rows: oneDNN compiles a kernel for each shape, and keeps only so many."""
    spare = -len(rows) % _ROW_MULTIPLE if rows.is_cpu else 0
    return functional.pad(rows, (0, 0) * (rows.ndim - 1) + (0, spare)) if spare else rows


def padded_outputs(weight: Tensor) -> Tensor:
    """On a GPU, zeros up to a round number of outputs: cuBLAS's fast kernels need a multiple of 8."""
    spare = -len(weight) % _GPU_OUTPUT_MULTIPLE if weight.is_cuda else 0
    return functional.pad(weight, (0, 0, 0, spare)) if spare else weight


def linear(rows: Tensor, weight: Tensor) -> Tensor:
    """[rows, width] x [outputs, width]"""
    if _PREFERS_ONEDNN and rows.is_cpu and rows.dtype == torch.float32 and rows.numel():
        product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, None, "none", [], "")
        return product
    return functional.linear(rows, weight)


class FrozenLinear:
    """A linear map that never changes. On a CPU its weight is laid out for oneDNN once, and not in every product."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, wide: bool = False) -> None:
        """Products have the weight's precision, or if `wide` that of `wide_linear`."""
        self._is_wide, self._outputs = wide and weight.is_cuda, len(weight)
        if self._is_wide:
            weight = padded_outputs(weight)
        self.dtype, self._bias = weight.dtype, None if bias is None else bias.to(weight.dtype)
        suits = {torch.float32: _PREFERS_ONEDNN, torch.bfloat16: has_bfloat16(weight.device)}.get(weight.dtype)
        is_for_onednn = weight.is_cpu and suits and weight.numel()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 1024) if is_for_onednn else weight

    def __call__(self, rows: Tensor) -> Tensor:
        """[rows, width] of any precision -> [rows, outputs]"""
        if self._is_wide:
            wide = wide_linear(rows.to(self.dtype), self._weight)[:, : self._outputs]
            return wide if self._bias is None else wide.add_(self._bias)
        if not self._weight.is_mkldnn:
            return functional.linear(rows.to(self.dtype), self._weight, self._bias)
        product: Tensor = torch.ops.mkldnn._linear_pointwise(
            rows.to(self.dtype), self._weight, self._bias, "none", [], ""
        )
        return product


def wide_linear(rows: Tensor, weight: Tensor) -> Tensor:
    """A GPU gives float32, without first rounding to bfloat16. A CPU cannot, and keeps the inputs' precision."""
    if rows.is_cuda and rows.dtype != torch.float32:
        return torch.mm(rows, weight.T, out_dtype=torch.float32)
    return linear(rows, weight)


def product_rate(device: torch.device, dtype: torch.dtype, cpu_size: int = 3072) -> float:
    """Measures the floating-point operations a second in a large matrix product, at best."""
    size = 8192 if device.type == "cuda" else cpu_size
    matrix = torch.randn(size, size, device=device).to(dtype)
    # Reading a value waits for a GPU to finish.
    return 2 * size**3 / min(timeit.repeat(lambda: linear(matrix, matrix)[0, 0].item(), number=1, repeat=10))
