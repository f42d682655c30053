"""Changes to transformers' modules that suit a model which only ever runs forward."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

NewLinear = Callable[[Tensor, Tensor | None], Callable[[Tensor], Tensor]]  # from a weight and a bias


class _Linear(nn.Module):
    def __init__(self, product: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._product = product

    def forward(self, rows: Tensor) -> Tensor:
        return self._product(rows.flatten(0, -2)).view(*rows.shape[:-1], -1)


def freeze_linear_layers(decoder: Any, new_linear: NewLinear) -> None:
    """Replaces the layers one by one, so that their weights are never held twice."""
    for parent in [module for module in decoder.modules() if type(module) is not nn.Linear]:
        for name in [name for name, child in parent.named_children() if type(child) is nn.Linear]:
            layer = getattr(parent, name)
            setattr(parent, name, _Linear(new_linear(layer.weight, layer.bias)))


def keep_residual_in_float32(decoder: Any) -> Any:
    """Rounding the residual stream is most of bfloat16's error. Once it starts in float32, each sum keeps it there."""
    return decoder.get_input_embeddings().register_forward_hook(lambda module, inputs, embedded: embedded.float())
