"""The fused loss against the dense formula, and the teacher's distribution as a student is given it."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from cache_tools import open_cache
from cache_tools.text.endings import FOLDED, SPARED
from tests.support import SAMPLE_PAIRS, precompute, write_tsv
from trainer.config.schema import Distill, Training
from trainer.data.batch import micro_batches
from trainer.data.encoded import Encoded
from trainer.distill.loss import Objective, fused_loss
from trainer.distill.same_tokens import SameTokens
from trainer.models.student import SIZES, random_model
from trainer.models.transformer import Shape
from trainer.training.updater import MicroBatch, Updater


def problem(rows=37, tokens=50, device="cpu"):
    torch.manual_seed(0)
    hidden, weight = (torch.randn(size, 16, device=device, requires_grad=True) for size in (rows, tokens))
    return hidden, weight, torch.randn(tokens, device=device), torch.randint(tokens, (rows,), device=device)


def dense_loss(hidden, weight, bias, gold, teacher, distill, smoothing):
    logits = hidden @ weight.T + bias
    own = (logits / distill.temperature).log_softmax(dim=1)
    inner, outer = (own, teacher.log()) if distill.direction == "forward" else (teacher.log(), own)
    kl = functional.kl_div(inner, outer, reduction="sum", log_target=True)
    entropy = functional.cross_entropy(logits, gold, reduction="sum", label_smoothing=smoothing)
    return entropy + distill.weight * distill.temperature**2 * kl


@pytest.mark.parametrize("direction", ["forward", "reverse"])
@pytest.mark.parametrize(("weight", "temperature", "smoothing"), [(0.5, 2, 0), (1.5, 1, 0.1), (0, 2, 0.1)])
def test_loss_and_gradients_equal_the_dense_formula(direction, weight, temperature, smoothing):
    inputs, teacher = problem(), torch.randn(37, 50).softmax(dim=1)
    distill = Distill(weight=weight, temperature=temperature, direction=direction)
    fused, _ = fused_loss(*inputs, Objective(smoothing, distill, lambda rows, _: teacher[rows]), chunk_rows=8)
    dense = dense_loss(*inputs, teacher, distill, smoothing)
    torch.testing.assert_close(fused, dense)
    gradients = [torch.autograd.grad(loss / 7, inputs[:2]) for loss in (fused, dense)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_a_truncated_or_absent_teacher_gives_no_nan_and_no_negative_kl(direction):
    hidden, weight, bias, gold = problem()
    own = ((hidden @ weight.T + bias) / 2).softmax(dim=1).detach()
    top = own.topk(3)  # where a KL that is cut off, and not renormalised, goes negative
    teacher = torch.zeros_like(own).scatter_(1, top.indices, top.values.sqrt() / top.values.sqrt().sum(1, keepdim=True))
    teacher[::2] = 0
    for row in range(len(gold)):
        objective = Objective(0, Distill(direction=direction), lambda *_, row=row: teacher[row : row + 1])
        loss, (likelihood, kl) = fused_loss(hidden[row : row + 1], weight, bias, gold[row : row + 1], objective)
        assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(loss, (hidden, weight)))
        assert kl > 0 if row % 2 else (kl == 0 and loss == likelihood)


def test_a_vocabulary_that_is_taken_in_parts_gives_the_same_gradients():
    inputs, teacher = problem(100, 70_000), torch.randn(100, 70_000).softmax(dim=1)
    fused, _ = fused_loss(*inputs, Objective(0.1, Distill(), lambda rows, _: teacher[rows]), chunk_rows=70)
    gradients = [
        torch.autograd.grad(loss, inputs[:2]) for loss in (fused, dense_loss(*inputs, teacher, Distill(), 0.1))
    ]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def updated(updater, teacher, batches):
    """Returns each update's sums."""
    sums = []
    for number, pairs in enumerate(batches):
        parts = [MicroBatch(one, teacher) for one in micro_batches(pairs, 0, 1024, updater.device)]
        sums.append(updater.update(number, parts, len(pairs.target_ids)))
    return torch.stack(sums)


def test_float16_skips_an_update_that_overflows_and_then_follows_float32():
    torch.manual_seed(0)
    model, one_token = random_model(Shape(*SIZES["tiny"], 50, 50)), [Encoded.of([[1, 2]], [[3]])]
    half, full = (
        Updater(deepcopy(model), Training(precision=name, dropout=0, learning_rate=1e-5), torch.device("cpu"))
        for name in ("float16", "float32")
    )
    half._scaler = torch.amp.GradScaler("cpu", init_scale=2.0**22)  # so high that the first updates overflow
    expected, found = updated(full, None, one_token * 3), updated(half, None, one_token * 12)
    skipped = int((found[:, 3] == 0).sum())  # these have no gradient norm
    assert skipped > 0
    torch.testing.assert_close(found[skipped : skipped + 3, ::3], expected[:, ::3], rtol=0.02, atol=0)


def test_no_tensor_is_tokens_by_vocabulary():
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    inputs = problem(4096, 8192)
    with Watch():
        fused_loss(*inputs, Objective(teacher=lambda _, own: own.clone()))[0].backward()
    assert 8192 < max(sizes) <= 4096 * 8192 // 8


def student_view(cache, index, kept, distill):
    pair, mapping = cache[index], SameTokens(cache, kept, cache.manifest.eos_id)
    modes = torch.where(torch.arange(len(pair.target_ids)) < mapping._spared(pair.target_ids), SPARED, FOLDED)
    own = torch.ones(len(modes), len(kept))
    return mapping.probs(pair.positions.map(torch.tensor), modes, torch.zeros_like(modes), own, distill).numpy()


@pytest.mark.parametrize("temperature", [1.0, 2.0, 4.0])
def test_the_teacher_is_renormalised_over_the_kept_tokens(cache, temperature):
    opened, kept = open_cache(cache), list(range(2, 600, 3))
    expected = np.exp(opened[5].log_probs(temperature))[:, kept]
    found = student_view(opened, 5, kept, Distill(temperature=temperature))
    np.testing.assert_allclose(found, expected / expected.sum(axis=1, keepdims=True), rtol=1e-3)


def test_without_its_tail_a_teacher_is_its_top_k_or_nothing(cache):
    opened, kept = open_cache(cache), list(range(2, 22))
    rows = opened[5].positions
    expected = np.zeros((len(rows.top_ids), opened.manifest.vocabulary_size))
    np.put_along_axis(expected, rows.top_ids, np.exp(rows.top_log_probs), axis=1)
    totals = expected[:, kept].sum(axis=1, keepdims=True)
    assert (totals == 0).any() and (totals > 0).any()
    found = student_view(opened, 5, kept, Distill(tail=False))
    np.testing.assert_allclose(found, expected[:, kept] / np.maximum(totals, 1e-30), rtol=1e-4)


def test_the_paper_prompts_quote_is_folded_back_but_a_sentences_own_is_spared(teacher, tmp_path):
    corpus = write_tsv(tmp_path / "p.tsv", [("Sag ja.", 'Say "yes" now.'), *SAMPLE_PAIRS[:5]])
    cache = open_cache(precompute(teacher, tmp_path / "c", "--prompt", "paper", corpus=corpus))
    token, pair = cache.tokenizer.backend.token_to_id, cache[0]
    expected = np.exp(pair.log_probs())
    after_own_quotes = slice(len(cache.tokenizer.encode(['Say "yes"'])[0]), None)
    for closed, plain in [('"', "<end>"), ('."', "."), ('?"', "?")]:
        expected[after_own_quotes, token(plain)] += expected[after_own_quotes, token(closed)]
        expected[after_own_quotes, token(closed)] = 0
    kept = sorted(set(range(cache.manifest.vocabulary_size)) - {token('."')})
    expected = expected[:, kept] / expected[:, kept].sum(axis=1, keepdims=True)
    np.testing.assert_allclose(student_view(cache, 0, kept, Distill()), expected, rtol=1e-3, atol=1e-9)
