"""Linear maps in 8-bit integers, for CPUs that multiply those twice as fast as bfloat16.

A few of an LLM's activations are far larger than the rest, and would leave the others no precision. A Hadamard rotation
of both the inputs and the weights spreads them out, and leaves the product as it is.
"""

import math
from functools import reduce

import torch
from torch import Tensor

_ROTATED_TOGETHER = 64
_ZERO = 128  # oneDNN's fast kernels take unsigned inputs
_LARGEST = 126  # bfloat16 could round 127 up, and out of range


def has_int8(device: torch.device) -> bool:
    """Without VNNI, oneDNN's sums of 8-bit products can overflow."""
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(capabilities.get("avx512_vnni") or capabilities.get("avx_vnni"))


class Int8Linear:
    """Each row of the weight, and each row of the input, has a scale of its own."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.dtype, self._bias = weight.dtype, bias
        size = math.gcd(weight.shape[1], _ROTATED_TOGETHER)
        steps = [torch.tensor([[1.0, 1.0], [1.0, -1.0]])] * int(math.log2(size))
        self._hadamard = reduce(torch.kron, steps, torch.ones(1, 1)).to(weight.dtype)  # its square is `size` times I
        codes, scales = self._quantised(weight.float())
        self._weight = torch.ops.onednn.qlinear_prepack(codes, None)
        self._scales, self._zeros = scales[:, 0] / size, torch.zeros(len(weight), dtype=torch.int64)

    def __call__(self, rows: Tensor) -> Tensor:
        codes, scales = self._quantised(rows.to(self.dtype))
        inputs = (codes.view(torch.uint8).bitwise_xor_(_ZERO), 1.0, _ZERO)
        product: Tensor = torch.ops.onednn.qlinear_pointwise(
            *inputs, self._weight, self._scales, self._zeros, None, 1.0, 0, self.dtype, "none", [], ""
        )
        product *= scales
        return product if self._bias is None else product.add_(self._bias)

    def _quantised(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        rotated = (rows.reshape(-1, len(self._hadamard)) @ self._hadamard.to(rows.dtype)).view(rows.shape)
        # Positive floats sort as their bits do, and torch finds the largest integer much sooner than a bfloat16.
        bits = rotated.abs().view(torch.int16 if rows.itemsize == 2 else torch.int32)
        scales = bits.amax(dim=1, keepdim=True).view(rows.dtype).clamp_(min=1e-20).div_(_LARGEST)
        return rotated.div_(scales).round_().to(torch.int8), scales
