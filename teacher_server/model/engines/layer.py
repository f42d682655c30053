"""One layer of a Llama-like decoder, rearranged for few and large products, and few passes over memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

NewLinear = Callable[[Tensor, Tensor | None], Callable[[Tensor], Tensor]]  # from a weight and a bias


class Norm:
    def __init__(self, module: Any) -> None:
        self._weight: Tensor = module.weight.float()
        self._epsilon: float = module.variance_epsilon

    def __call__(self, hidden: Tensor) -> Tensor:
        if hidden.is_cuda:
            return torch.rms_norm(hidden, hidden.shape[1:], self._weight, self._epsilon)
        # On a CPU torch has no kernel for it, and takes three more passes.
        mean_square: Tensor = torch.linalg.vector_norm(hidden, dim=1, keepdim=True).square_().div_(hidden.shape[1])
        return (hidden * self._weight).mul_(mean_square.add_(self._epsilon).rsqrt_())


class Layer:
    def __init__(self, module: Any, new_linear: NewLinear) -> None:
        attention, mlp = module.self_attn, module.mlp
        self._head_width = width = attention.head_dim
        self._query_heads, self._key_heads = (
            len(part.weight) // width for part in (attention.q_proj, attention.k_proj)
        )
        self._attention_norm, self._mlp_norm = Norm(module.input_layernorm), Norm(module.post_attention_layernorm)
        # The rotary embedding turns the pairs (i, i + width / 2). Side by side, they are complex numbers.
        rows = torch.arange((self._query_heads + 2 * self._key_heads) * width).view(-1, width)
        turned = rows[: -self._key_heads].unflatten(1, (2, -1)).transpose(1, 2)
        order = torch.cat([turned.flatten(), rows[-self._key_heads :].flatten()])
        weight, bias = _joined(attention.q_proj, attention.k_proj, attention.v_proj)
        self._projections = new_linear(weight[order], None if bias is None else bias[order])
        self._output = new_linear(*_joined(attention.o_proj))
        self._gate_and_up = new_linear(*_joined(mlp.gate_proj, mlp.up_proj))
        self._down = new_linear(*_joined(mlp.down_proj))

    def before_attention(self, hidden: Tensor, turns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The query, key and value, as [tokens, heads, head width]. `turns` is complex, [tokens, 1, head width / 2]."""
        heads = self._projections(self._attention_norm(hidden)).unflatten(1, (-1, self._head_width))
        pairs = torch.view_as_complex(heads[:, : -self._key_heads].float().unflatten(2, (-1, 2)))
        turned = torch.view_as_real(pairs.mul_(turns)).flatten(2).to(heads.dtype)
        return turned[:, : self._query_heads], turned[:, self._query_heads :], heads[:, -self._key_heads :]

    def after_attention(self, hidden: Tensor, attended: Tensor) -> None:
        """Adds to `hidden` in place."""
        hidden += self._output(attended.flatten(1))
        gate, up = self._gate_and_up(self._mlp_norm(hidden)).chunk(2, dim=1)
        hidden += self._down(silu(gate).mul_(up))


def _joined(*parts: Any) -> tuple[Tensor, Tensor | None]:
    biases = [part.bias for part in parts if part.bias is not None]
    return torch.cat([part.weight for part in parts]), torch.cat(biases) if biases else None
