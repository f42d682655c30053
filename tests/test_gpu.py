"""The CUDA path against the CPU's, on random weights. `make test-gpu` runs these, and downloads nothing."""

import copy
import json

import numpy as np
import pytest
import torch
from transformers import MBartConfig, MBartModel

from benchmarks.shapes import MBART_LARGE, base_student, fixed_update, random_examples, random_llama
from cache_tools import open_cache
from cache_tools.compute.attention import Attention, Packing
from teacher_server.adapting.lora_model import LoraModel
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.engines.interface import Example, Request, Sampling
from teacher_server.model.engines.torch_engine import TorchEngine
from teacher_server.model.options import EngineOptions
from tests.families import PACKED
from tests.support import precompute, train
from tests.teachers import small_teacher
from tests.test_loss import dense_loss, problem
from trainer.config.defaults import mbart_defaults
from trainer.config.schema import Distill
from trainer.data.batch import micro_batches
from trainer.data.encoded import Encoded
from trainer.distill.loss import Objective, fused_loss
from trainer.inference.loading import open_translator
from trainer.models.transformer import Transformer

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")


@pytest.mark.parametrize("causal", [False, True])
def test_variable_length_attention_equals_the_padded_kind(causal):
    queries, keys = Packing.of(np.array([3, 1, 40]), CUDA), Packing.of(np.array([9, 1, 70]), CUDA)
    query, key, value = (torch.randn(tokens, heads, 64, device=CUDA) for tokens, heads in [(44, 8), (80, 2), (80, 2)])
    attend = Attention(queries, keys, causal)
    packed = attend(query.bfloat16(), key.bfloat16(), value.bfloat16())
    torch.testing.assert_close(packed.float(), attend(query, key, value), atol=0.05, rtol=0)


@torch.no_grad()
def test_the_packed_teacher_at_llamas_shape():
    model = random_llama(CUDA, torch.bfloat16)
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


@pytest.mark.parametrize(("shape", "distil"), [(base_student(12_000), True), (MBART_LARGE, False)])
def test_an_update_learns_and_never_waits_for_the_gpu(tmp_path, shape, distil):
    update, _ = fixed_update(CUDA, tmp_path, shape, 2048, distil, learning_rate=1e-4)
    first = update(0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        sums = [update(number) for number in range(1, 30)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sums[-1][0] < first[0]


@pytest.mark.parametrize("family", sorted(PACKED))
def test_a_family_adapts_and_generates_as_on_the_cpu(tmp_path, family):
    settings = PACKED[family][1] | {"initializer_range": 0.05}
    checkpoint = Checkpoint(str(small_teacher(tmp_path, family=family, **settings)))
    exact, ours = (LoraModel(checkpoint, EngineOptions(device=device), 4) for device in ("cpu", "cuda"))
    for name, weight in exact.weights.items():
        ours.weights[name].data.copy_(weight.data.normal_(std=0.05))
    prefix = list(range(20, 32))
    for step in range(5):
        examples = [Example([*prefix, *range(40, 41 + at)], list(range(60, 66 + at * step))) for at in range(4)]
        losses = [float(model.loss(examples, tuple(prefix))) for model in (ours, exact)]
        assert losses[0] == pytest.approx(losses[1], rel=0.01)
    found, expected = (
        torch.cat([one.grad.flatten().cpu() for one in model.weights.values()]) for model in (ours, exact)
    )
    assert (found - expected).norm() < 0.05 * expected.norm()

    requests, replies = [Request(one.inputs, 3 + at) for at, one in enumerate(examples)], []
    for device in ("cpu", "cuda"):
        with torch.no_grad():
            engine = TorchEngine.load(checkpoint, EngineOptions(device=device, dtype="float32"))
            replies.append(engine.generate(requests, tuple(prefix), Sampling([], 0)))
    assert replies[0] == replies[1]


def test_mbart_large_at_its_default_micro_batch_fits_24_gb(tmp_path):
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    update, _ = fixed_update(CUDA, tmp_path, MBART_LARGE, mbart_defaults("paper")["micro_batch_tokens"], False)
    assert all(update(number).isfinite().all() for number in range(3))
    assert torch.cuda.max_memory_reserved() < 23 << 30


@torch.no_grad()
def test_mbart_large_in_bfloat16_equals_transformers_own():
    sizes = {"d_model": 1024, "scale_embedding": True, "vocab_size": MBART_LARGE.target_tokens}  # the rest are defaults
    with CUDA:
        theirs, ours = MBartModel(MBartConfig(**sizes)).eval(), Transformer(MBART_LARGE)
    ours.load_state_dict(theirs.state_dict() | {"target_embedding.weight": theirs.shared.weight}, strict=False)
    sources, targets = ([torch.randint(3, 250_000, (length,)).tolist() for length in (5, 20, 60)] for _ in range(2))
    (batch,) = micro_batches(Encoded.of(sources, targets), 2, 9999, CUDA)
    with torch.autocast(CUDA.type, torch.bfloat16):
        packed = ours(batch)
    expected = [
        theirs(torch.tensor([source], device=CUDA), decoder_input_ids=torch.tensor([[2, *target[:-1]]], device=CUDA))[0]
        for source, target in zip(sources, targets, strict=True)
    ]
    assert (packed - torch.cat(expected, dim=1)[0]).abs().mean() < 0.03


def test_the_commands(teacher, tmp_path):
    caches = [
        precompute(teacher, tmp_path / one, "--device", one, "--dtype", "float32", limit=700) for one in ("cpu", "cuda")
    ]
    for on_cpu, on_gpu in zip(*map(open_cache, caches), strict=True):
        assert np.abs(np.exp(on_cpu.log_probs()) - np.exp(on_gpu.log_probs())).sum(axis=1).mean() / 2 < 0.01
    train(tmp_path / "run", f"cache={caches[1]}", "device=cuda", "epochs=30", "distill.weight=0.05", "warmup=100")
    assert json.loads((tmp_path / "run" / "result.json").read_text())["scores"]["test"]["bleu"] > 60
    assert open_translator(tmp_path / "run").network.engine.device == "cuda"  # it needs CUDA 12's cuBLAS
