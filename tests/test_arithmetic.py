"""The fast routes through attention, the head and int8, each against torch's plain one."""

import json

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from cache_tools import UserError, open_cache
from cache_tools.compute.attention import Attention, Packing
from teacher_server.model.engines.int8 import Int8Linear, has_int8
from teacher_server.model.engines.interface import Example
from teacher_server.model.engines.torch_engine import TorchEngine
from teacher_server.model.head import Head, largest
from tests.support import precompute, run
from tests.teachers import SMOL, Plain, small_teacher

CPU = torch.device("cpu")
needs_int8 = pytest.mark.skipif(not has_int8(CPU), reason="this CPU has no VNNI")


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.04)])
@pytest.mark.parametrize("causal", [False, True])
def test_packed_attention_equals_one_sequence_at_a_time(dtype, tolerance, causal):
    torch.manual_seed(0)
    own = np.array([1, 2, 3, 5, 5, 6, 9, 20, 21, 40, 129, 130, 270])
    whole = own + np.arange(len(own)) % 3 * 17
    query, key, value = (torch.randn(int(size.sum()), heads, 16) for size, heads in [(own, 4), (whole, 2), (whole, 2)])
    attend = Attention(Packing.of(own, CPU), Packing.of(whole, CPU), causal, may_round_scores=True)
    packed = attend(query.to(dtype), key.to(dtype), value.to(dtype)).float()
    sequences = (
        part.split(size.tolist()) for part, size in [(packed, own), (query, own), (key, whole), (value, whole)]
    )
    for found, *parts in zip(*sequences, strict=True):
        queries, keys = len(parts[0]), len(parts[1])
        mask = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries if causal else keys)
        expected = scaled_dot_product_attention(*(part.transpose(0, 1) for part in parts), mask, enable_gqa=True)
        torch.testing.assert_close(found, expected.transpose(0, 1), atol=tolerance, rtol=0)


@torch.no_grad()
def test_large_keys_do_not_drown_their_scores_in_bfloat16(tmp_path):
    model = Plain(small_teacher(tmp_path, family="qwen2")).model
    model.set_attn_implementation("sdpa")
    for layer in model.model.layers:  # as in Qwen2: in the slowest of the rotary embedding's dimensions
        layer.self_attn.k_proj.bias[7::16], layer.self_attn.q_proj.bias[7::16] = 64, 64
        layer.self_attn.k_proj.weight[7::16], layer.self_attn.q_proj.weight[7::16] = 0, 0
    example = Example([1], list(range(20, 50)))
    expected = model.bfloat16().float().model(torch.tensor([example.inputs])).last_hidden_state[0]
    assert (TorchEngine(model.bfloat16()).hidden_states([example], ()) - expected).abs().mean() < 0.05


@pytest.mark.parametrize("columns", [100, 8192, 8191 + 32])
def test_the_largest_values_are_topks(columns):
    torch.manual_seed(0)
    values = torch.randn(9, columns)
    values[0, -3:] += 9  # among the columns that no group has
    values[1, :: columns // 32] += 9  # all in one group
    torch.testing.assert_close(tuple(largest(values, 40)), tuple(values.topk(40)), atol=0, rtol=0)


def test_a_bfloat16_head_does_not_round_its_largest_logits():
    torch.manual_seed(0)
    weight, bias, hidden = torch.randn(9000, 32).bfloat16(), torch.randn(9000).bfloat16(), torch.randn(300, 32)
    logits = torch.cat([part for _, part in Head(weight, bias).logits(hidden, exact=50)])
    expected = hidden @ weight.float().T + bias
    torch.testing.assert_close(logits.topk(50).values, expected.topk(50).values, atol=1e-4, rtol=0)
    torch.testing.assert_close(logits, expected, atol=0.2, rtol=0)


@needs_int8
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_int8_keeps_small_activations_beside_an_outlier(dtype):
    torch.manual_seed(0)
    weight, bias, rows = torch.randn(70, 192), torch.randn(70), torch.randn(9, 192)
    rows[:, 5], weight[:, 5], rows[0] = 100, 0, 0
    error = Int8Linear(weight.to(dtype), bias.to(dtype))(rows) - (rows @ weight.T + bias)
    unrotated = ((rows * 1.27).round() / 1.27 - rows) @ weight.T
    assert error.abs().mean() < unrotated.abs().mean() / 2 and error[0].abs().max() < 0.02


@needs_int8
def test_an_int8_teacher_is_near_the_exact_one_and_is_never_mixed_with_it(tmp_path):
    path = precompute(SMOL, tmp_path / "c", "--dtype", "int8", "--tail-rank", "full", limit=4)
    assert open_cache(path).manifest.settings.int8
    assert 0.01 < json.loads(run("teacher", "audit", path, "--dtype", "float32", "--json"))["total_variation"] < 0.05
    with pytest.raises(UserError, match="int8 was True"):
        precompute(SMOL, path, "--tail-rank", "full", limit=4)


def test_int8_is_refused_where_it_would_not_apply(tmp_path):
    with pytest.raises(UserError, match="--dtype int8"):
        precompute(
            small_teacher(tmp_path / "model", family="lfm2", layer_types=["conv", "full_attention"]),
            tmp_path / "c",
            "--dtype",
            "int8",
        )
