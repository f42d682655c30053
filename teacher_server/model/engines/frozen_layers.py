"""Changes to transformers' modules that suit a model which only ever runs forward."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

NewLinear = Callable[[Tensor, Tensor | None], Callable[[Tensor], Tensor]]  # from a weight and a bias


def freeze_layers(decoder: Any, new_linear: NewLinear) -> None:
    keep_residual_in_float32(decoder)
    _rotate_in_own_precision(decoder)
    _freeze_norms(decoder)
    _freeze_linear_layers(decoder, new_linear)


class _Linear(nn.Module):
    def __init__(self, product: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._product = product

    def forward(self, rows: Tensor) -> Tensor:
        return self._product(rows.flatten(0, -2)).view(*rows.shape[:-1], -1)


def _freeze_linear_layers(decoder: Any, new_linear: NewLinear) -> None:
    """Replaces the layers one by one, so that their weights are never held twice."""
    for parent in [module for module in decoder.modules() if type(module) is not nn.Linear]:
        for name in [name for name, child in parent.named_children() if type(child) is nn.Linear]:
            layer = getattr(parent, name)
            setattr(parent, name, _Linear(new_linear(layer.weight, layer.bias)))


class _RmsNorm(nn.Module):
    """Takes four passes over memory where transformers' takes up to nine, with the casts of the products after it."""

    def __init__(self, weight: Tensor, epsilon: float, dtype: torch.dtype) -> None:
        super().__init__()
        self._weight, self._epsilon, self._dtype = weight, epsilon, dtype

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.float()
        if rows.is_cuda:
            return torch.rms_norm(rows, self._weight.shape, self._weight, self._epsilon).to(self._dtype)
        mean_square: Tensor = torch.linalg.vector_norm(rows, dim=-1, keepdim=True).square_().div_(rows.shape[-1])
        return (rows * self._weight).mul_(mean_square.add_(self._epsilon).rsqrt_()).to(self._dtype)


def _freeze_norms(decoder: Any) -> None:
    """Replaces the layers' RMS norms. Families store the weight in several ways, so it is read from the output."""
    epsilon, dtype = getattr(decoder.config, "rms_norm_eps", 0.0), decoder.dtype
    for parent in list(decoder.modules())[1:]:  # the final norm stays, since the head wants float32
        for name, norm in list(parent.named_children()):
            if type(norm).__name__.endswith("RMSNorm") and hasattr(norm, "weight"):
                sample = torch.linspace(-0.01, 0.03, norm.weight.shape[-1], device=decoder.device)
                weight = norm(torch.full_like(sample, 1e4))
                if torch.allclose(_RmsNorm(weight, epsilon, torch.float32)(sample), norm(sample), rtol=1e-4):
                    setattr(parent, name, _RmsNorm(weight, epsilon, dtype))


def keep_residual_in_float32(decoder: Any) -> Any:
    """Rounding the residual stream is most of bfloat16's error. Once it starts in float32, each sum keeps it there."""
    return decoder.get_input_embeddings().register_forward_hook(lambda module, inputs, embedded: embedded.float())


def _rotate_in_own_precision(decoder: Any) -> None:
    """The rotary tables take the residual's precision, and float32 would widen every query and key."""
    dtype = decoder.dtype
    if rotary := getattr(decoder, "rotary_emb", None):
        rotary.register_forward_pre_hook(lambda module, inputs: (inputs[0].to(dtype), *inputs[1:]))
