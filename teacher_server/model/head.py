"""The teacher's output layer. Logits exist for only a few rows at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from cache_tools.arrays import slices
from cache_tools.compute.products import FrozenLinear, padded_rows
from cache_tools.errors import UserError

_GPU_ROWS = 1024
_LOGIT_COPIES = 5  # in float32, that are alive at once while rows are compressed
_CPU_PRODUCT_ROWS = 256
_CPU_ROWS_A_THREAD = 32  # few enough that their logits stay in the processor's cache
_RUNNERS_UP = 16  # which rounding may have put behind a token that they beat
_UNROUNDED_AT_ONCE = 48
_GROUP = 32


class LogitTransform(NamedTuple):
    """What a family does to the products of its output layer."""

    scale: float = 1.0
    cap: float | None = None  # logits become cap * tanh(logit / cap)

    @classmethod
    def of_config(cls, config: Any) -> Self:
        """Cohere multiplies, Granite divides and Gemma 2 caps."""
        text = config.get_text_config()
        scale = (getattr(text, "logit_scale", None) or 1) / (getattr(text, "logits_scaling", None) or 1)
        return cls(scale, getattr(text, "final_logit_softcapping", None))

    def apply(self, products: Tensor) -> Tensor:
        """Overwrites `products`."""
        if self.cap:
            return products.mul_(self.scale / self.cap).tanh_() * self.cap  # not in place, so that it has a gradient
        return products if self.scale == 1 else products.mul_(self.scale)


def head_gpu_bytes(vocabulary_size: int, width: int, dtype: torch.dtype) -> int:
    """Returns the most memory that the head takes on a GPU: its weights, and the work on some rows' logits."""
    return vocabulary_size * (width * dtype.itemsize + _LOGIT_COPIES * _GPU_ROWS * torch.float32.itemsize)


class Head:
    def __init__(self, weight: Tensor, bias: Tensor | None, transform: LogitTransform = LogitTransform()) -> None:  # noqa: B008
        self.weight, self.bias, self.transform = weight, bias, transform  # [vocabulary, width], [vocabulary]
        self._product = FrozenLinear(weight, bias, wide=True)

    @classmethod
    def of_model(cls, model: Any) -> Self:
        """Refuses a model that does more to its logits than its config's scale and cap."""
        output, transform = model.get_output_embeddings(), LogitTransform.of_config(model.config)
        if not _is_the_whole_head(model, output, transform):
            raise UserError(
                f"{model.config.model_type} models change their logits in a way that a cache cannot hold. "
                "Use another teacher."
            )
        return cls(output.weight, output.bias, transform)

    def logits(self, hidden: Tensor, exact: int = 32) -> Iterator[tuple[slice, Tensor]]:
        """Rows of `hidden`, and their float32 logits. All but the `exact` largest may be rounded as the weights are."""
        hidden, on_gpu = hidden.to(self.weight.device), self.weight.is_cuda
        at_once = _GPU_ROWS if on_gpu else _CPU_ROWS_A_THREAD * torch.get_num_threads()
        for many in slices(0, len(hidden), _GPU_ROWS if on_gpu else _CPU_PRODUCT_ROWS):
            product = self._product(padded_rows(hidden[many]))
            for rows in slices(many.start, many.stop, at_once):
                logits = product[rows.start - many.start : rows.stop - many.start].float()
                if product.dtype != torch.float32:
                    self._unround(logits, hidden[rows], min(exact + _RUNNERS_UP, len(self.weight)))
                yield rows, self.transform.apply(logits)

    def _unround(self, logits: Tensor, hidden: Tensor, count: int) -> None:
        """A CPU rounds a bfloat16 product to bfloat16, which moves the probability of a logit near 20 by 6%."""
        for ids in largest(logits, count)[1].split(_UNROUNDED_AT_ONCE, dim=1):
            exact = torch.embedding(self.weight, ids).float().mul_(hidden[:, None]).sum(dim=2)
            logits.scatter_(1, ids, exact if self.bias is None else exact + self.bias[ids])


def _is_the_whole_head(model: Any, output: Any, transform: LogitTransform) -> bool:
    """Puts known values in place of the output layer's, and compares the model's logits with `transform` of those.

    They are float32 and reach far past any cap, so neither rounding nor a calm input can hide one.
    """
    products, seen = torch.linspace(-300, 300, len(output.weight), device=model.device), {}

    def replace(module: Any, inputs: tuple[Tensor], result: Tensor) -> Tensor:
        seen["input"] = inputs[0]
        return products.expand_as(result).clone()

    def note(module: Any, inputs: Any, result: Any) -> None:
        seen["hidden"] = result[0]

    with torch.no_grad(), output.register_forward_hook(replace), model.get_decoder().register_forward_hook(note):
        logits = model(torch.tensor([[1]], device=model.device), use_cache=False).logits[0, 0]
    is_direct = len(seen) == 2 and torch.equal(seen["input"], seen["hidden"]) and logits.shape == products.shape
    return is_direct and torch.allclose(logits.float(), transform.apply(products), atol=1e-3)


def largest(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` of each row, several times faster: the largest values lie in the groups with the largest maxima."""
    groups = values.shape[1] // _GROUP
    if groups < 4 * count:
        return values.topk(count)
    # Group g is the columns g, g + groups, g + 2 groups and so on. The columns left over are always candidates.
    best = values[:, : groups * _GROUP].unflatten(1, (_GROUP, groups)).amax(dim=1).topk(count).indices
    members = best[:, None] + groups * torch.arange(_GROUP, device=values.device)[:, None]
    left_over = torch.arange(groups * _GROUP, values.shape[1], device=values.device).expand(len(values), -1)
    candidates = torch.cat([members.flatten(1), left_over], dim=1)
    top = values.gather(1, candidates).topk(count)
    return top.values, candidates.gather(1, top.indices)
