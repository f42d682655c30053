"""Fitting the tail's basis: the few directions of the hidden state that move the tail's logits the most."""

import torch
from torch import Tensor

from cache_tools.cache.tail import TailBasis
from teacher_server.head import Head, TailCoder, split_top

_TAIL_SAMPLE_ROWS = 1024
_VOCABULARY_CHUNK = 8192


def fit_tail(head: Head, hidden: Tensor, top_k: int, temperature: float, rank: int) -> TailCoder:
    """Minimise the squared error of the rebuilt logits, each weighted by its token's usual share of the tail."""
    hidden = hidden.to(head.weight.device, torch.float32)
    shares = _mean_tail(head, hidden[:: max(1, len(hidden) // _TAIL_SAMPLE_ROWS)], top_k, temperature)
    weights = list(zip(head.weight.split(_VOCABULARY_CHUNK), shares.split(_VOCABULARY_CHUNK), strict=True))
    # A change common to all logits changes no probability, so it is not worth a direction.
    centre = torch.stack([share @ rows.float() for rows, share in weights]).sum(dim=0)
    metric = hidden.new_zeros(len(centre), len(centre))
    for rows, share in weights:
        weighted = (rows - centre) * share.sqrt()[:, None]
        metric.addmm_(weighted.T, weighted)

    mean = hidden.mean(dim=0)
    root = torch.linalg.cholesky(_with_ridge(metric.double(), 1e-5))  # metric = root @ root.T
    whitened = (hidden - mean).double() @ root
    variances, directions = torch.linalg.eigh(_with_ridge(whitened.T @ whitened / len(hidden), 1e-4))
    variances, directions = variances.flip(0)[:rank], directions.flip(1)[:, :rank]
    # All of a code's components share one int8 scale. Halfway to equal variances gives the least rounding error.
    spread = variances**0.25
    projection = (root @ directions / spread).float()
    back = (torch.linalg.solve_triangular(root.T, directions, upper=True) * spread / temperature).float()

    basis = torch.cat([(rows - centre) @ back for rows, _ in weights])
    bias = torch.cat([(rows - centre) @ mean for rows, _ in weights]) + (0 if head.bias is None else head.bias)
    # The cache stores the basis as float16, and shifts must be computed from the very numbers that readers get.
    curvature = (spread / temperature).float() ** 2
    return TailCoder(mean, projection, curvature, TailBasis(basis.half().float(), bias / temperature))


def _mean_tail(head: Head, hidden: Tensor, top_k: int, temperature: float) -> Tensor:
    total = hidden.new_zeros(len(head.weight))
    for _, logits in head.logits(hidden):
        log_probs = logits.div_(temperature).log_softmax(dim=1)
        split_top(log_probs, top_k)
        total += log_probs.exp_().sum(dim=0)
    total += 1e-30
    return total / total.sum()


def _with_ridge(matrix: Tensor, share: float) -> Tensor:
    """Keep directions that a small sample never saw, or that the head ignores, finite."""
    ridge = share * matrix.diagonal().mean() + 1e-12
    return matrix + ridge * torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
