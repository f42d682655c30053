"""The memory that the loss and its gradients take, beside the dense formula."""

import torch
from torch.nn import functional

from benchmarks.inputs import Inputs
from benchmarks.measuring import apart, peak_bytes
from benchmarks.shapes import LLAMA_TOKENS
from benchmarks.table import Row
from cache_tools.compute.device import choose_device, choose_dtype
from trainer.distill.loss import Objective, fused_loss

TOKENS, WIDTH, RANK = 8192, 512, 128


def fused(hidden, weight, gold, teacher):
    return fused_loss(hidden, weight, None, gold, Objective(teacher=lambda rows, _: teacher(rows, torch.float32)))[0]


def dense(hidden, weight, gold, teacher):
    """All in bfloat16 where the device has it, which halves it."""
    logits = hidden @ weight.to(hidden.dtype).T
    cross_terms = teacher(slice(None), hidden.dtype) * (logits / 2).log_softmax(dim=1)
    return functional.cross_entropy(logits, gold, reduction="sum") - 2 * cross_terms.sum()


def added_bytes(loss, tokens: int) -> int:
    device = choose_device()
    dtype = choose_dtype("auto", device)
    with device:
        hidden, weight = torch.randn(tokens, WIDTH, dtype=dtype), torch.randn(LLAMA_TOKENS, WIDTH).div_(WIDTH)
        codes, basis = torch.randn(tokens, RANK, dtype=dtype), torch.randn(RANK, LLAMA_TOKENS, dtype=dtype)
        gold = torch.randint(LLAMA_TOKENS, (tokens,))

    def teacher(rows, wanted):
        return (codes[rows] @ basis).to(wanted).softmax(dim=1)

    before = peak_bytes()
    loss(hidden.requires_grad_(), weight.requires_grad_(), gold, teacher).backward()
    return peak_bytes() - before


def rows(inputs: Inputs):
    ours, theirs = (apart(added_bytes, loss, TOKENS) / 1e9 for loss in (fused, dense))
    dtype = str(choose_dtype("auto", choose_device())).removeprefix("torch.")
    work = f"Loss memory, {TOKENS:,} tokens × {LLAMA_TOKENS:,}"
    yield Row(work, f"{ours:.2f} GB", f"the dense formula, {dtype}", f"{theirs:.2f}", f"1/{theirs / ours:.1f}")
