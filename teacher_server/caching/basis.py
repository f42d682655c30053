"""Fitting the tail's basis: the few directions of the hidden state that move the tail's logits the most."""

import torch
from torch import Tensor

from cache_tools.compute.products import linear
from teacher_server.caching.compression import split
from teacher_server.model.head import Head

TAIL_ARRAYS = ("mean", "projection", "curvature", "basis", "bias")
_TAIL_SAMPLE_ROWS = 1024
_VOCABULARY_CHUNK = 8192


def fit_tail(head: Head, hidden: Tensor, top_k: int, temperature: float, rank: int) -> dict[str, Tensor]:
    """Minimise the squared error of the rebuilt logits, each weighted by its token's usual share of the tail.

    Returns the TAIL_ARRAYS, which docs/cache-format.md describes.
    """
    hidden = hidden.to(head.weight.device, torch.float32)
    shares = _mean_tail(head, hidden[:: max(1, len(hidden) // _TAIL_SAMPLE_ROWS)], top_k, temperature)
    weights = list(zip(head.weight.split(_VOCABULARY_CHUNK), shares.split(_VOCABULARY_CHUNK), strict=True))
    # A change common to all logits changes no probability, so it is not worth a direction.
    centre = torch.stack([share @ rows.float() for rows, share in weights]).sum(dim=0)
    if head.transform.cap:  # under a cap, it does
        centre.zero_()
    metric = hidden.new_zeros(len(centre), len(centre))
    for rows, share in weights:
        weighted = (rows - centre) * share.sqrt()[:, None]
        metric += _gram(weighted)

    mean = hidden.mean(dim=0)
    root = torch.linalg.cholesky(_with_ridge(metric.double(), 1e-5))  # metric = root @ root.T
    whitened = linear(hidden - mean, root.T.float())
    variances, directions = torch.linalg.eigh(_with_ridge(_gram(whitened).double() / len(hidden), 1e-4))
    variances, directions = variances.flip(0)[:rank], directions.flip(1)[:, :rank]
    # All of a code's components share one int8 scale. Halfway to equal variances gives the least rounding error.
    spread = variances**0.25
    projection = (root @ directions / spread).float()
    scale = head.transform.scale / temperature
    back = (torch.linalg.solve_triangular(root.T, directions, upper=True) * spread * scale).float()

    both = torch.cat([linear(rows - centre, torch.cat([back.T, mean[None]])) for rows, _ in weights])
    basis, bias = both[:, :-1].half(), both[:, -1] + (0 if head.bias is None else head.bias)
    curvature = (spread * scale).float() ** 2  # of the tail's KL along each component, at an average position
    return dict(zip(TAIL_ARRAYS, (mean, projection, curvature, basis, bias * scale), strict=True))


def _mean_tail(head: Head, hidden: Tensor, top_k: int, temperature: float) -> Tensor:
    total = hidden.new_zeros(len(head.weight))
    for _, logits in head.logits(hidden, top_k):
        true = split(logits, top_k, temperature)
        total += true.tail_log_mass.exp() @ true.tail
    total += 1e-30
    return total / total.sum()


def _gram(rows: Tensor) -> Tensor:
    columns = rows.T.contiguous()
    return linear(columns, columns)


def _with_ridge(matrix: Tensor, share: float) -> Tensor:
    """Keep directions that a small sample never saw, or that the head ignores, finite."""
    ridge = share * matrix.diagonal().mean() + 1e-12
    return matrix + ridge * torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
