"""The CUDA path against the CPU's, on random weights. `make test-gpu` runs these, and downloads nothing."""

import copy
import json

import numpy as np
import pytest
import torch

from benchmarks.shapes import llama_1b, random_examples, student_update
from cache_tools import open_cache
from cache_tools.compute.attention import Packing, attend
from teacher_server.engines.torch_engine import TorchEngine
from tests.support import precompute, train
from tests.test_loss import dense_loss, problem
from trainer.config import Distill
from trainer.distill.loss import Objective, fused_loss

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")


@pytest.mark.parametrize("causal", [False, True])
def test_variable_length_attention_equals_the_padded_kind(causal):
    queries, keys = Packing.of(np.array([3, 1, 40]), CUDA), Packing.of(np.array([9, 1, 70]), CUDA)
    query, key, value = (torch.randn(tokens, heads, 64, device=CUDA) for tokens, heads in [(44, 8), (80, 2), (80, 2)])
    packed = attend(query.bfloat16(), key.bfloat16(), value.bfloat16(), queries, keys, causal)
    torch.testing.assert_close(packed.float(), attend(query, key, value, queries, keys, causal), atol=0.05, rtol=0)


@torch.no_grad()
def test_the_packed_teacher_at_llamas_shape():
    model = llama_1b(CUDA, torch.bfloat16)
    exact, (prefix, examples) = copy.deepcopy(model).float(), random_examples(8)
    engine = TorchEngine(model)
    ours = torch.cat([logits for _, logits in engine.head.logits(engine.hidden_states(examples, prefix))])
    rows = [exact(torch.tensor([one.inputs], device=CUDA)).logits[0, -len(one.target) :] for one in examples]
    assert ((ours / 2).softmax(dim=1) - (torch.cat(rows) / 2).softmax(dim=1)).abs().sum(dim=1).mean() / 2 < 0.02


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_the_loss_in_bfloat16(direction):
    hidden, weight, bias, gold = problem(device=CUDA)
    teacher, distill = torch.randn(37, 50, device=CUDA).softmax(dim=1), Distill(direction=direction)
    fused, _ = fused_loss(
        hidden.bfloat16(), weight, bias, gold, Objective(0, distill, lambda rows, _: teacher[rows]), 8
    )
    dense = dense_loss(hidden, weight, bias, gold, teacher, distill, 0)
    gradients = [torch.autograd.grad(loss, (hidden, weight)) for loss in (fused, dense)]
    torch.testing.assert_close(*gradients, atol=0.2, rtol=0.05)


def test_an_update_of_the_papers_student_never_waits_for_the_gpu(tmp_path):
    update, _ = student_update(CUDA, tmp_path, kept_tokens=12_000, batch_tokens=2048)
    first = update(0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        sums = [update(number) for number in range(1, 30)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sums[-1][0] < first[0]


def test_the_commands(teacher, tmp_path):
    caches = [
        precompute(teacher, tmp_path / one, "--device", one, "--dtype", "float32", limit=700) for one in ("cpu", "cuda")
    ]
    for on_cpu, on_gpu in zip(*map(open_cache, caches), strict=True):
        assert np.abs(np.exp(on_cpu.log_probs()) - np.exp(on_gpu.log_probs())).sum(axis=1).mean() / 2 < 0.01
    train(tmp_path / "run", f"cache={caches[1]}", "device=cuda", "epochs=30", "distill.weight=0.05", "warmup=100")
    assert json.loads((tmp_path / "run" / "result.json").read_text())["scores"]["test"]["bleu"] > 60
