"""Every family of teachers, and LoRA adapters, against transformers' own logits and `generate`."""

import json
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers.utils import chat_template_utils

from cache_tools import UserError, open_cache
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.engines import torch_engine
from teacher_server.model.engines.interface import Request, Sampling
from teacher_server.model.engines.torch_engine import TorchEngine
from teacher_server.model.options import EngineOptions
from tests.families import PACKED, PLAIN, family_teacher
from tests.support import SAMPLE_PAIRS, precompute, run
from tests.teachers import CONCISE, Plain, distances, small_teacher, templated_teacher
from tests.test_loss import student_view
from trainer.config.schema import Distill

# Written in the format of TranslateGemma's template, which refuses a plain request.
TRANSLATING_CHAT = (
    '{% set names = {"de": "German", "en": "English", "zh-Hans": "Chinese"} %}{% for turn in messages %}'
    "{% if turn.role == 'user' %}{% if turn.content | length != 1 %}{{ raise_exception('Give one item.') }}{% endif %}"
    "{% set item = turn.content[0] %}<start_of_turn>user\n{{ names[item.source_lang_code] + ' to ' + "
    "item.target_lang_code + ' (' + item.type + '): ' + item.text }}{% else %}<start_of_turn>model\n{{ turn.content }}"
    "{% endif %}<end_of_turn>\n{% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
)


@pytest.fixture(autouse=True)
def fixed_date(monkeypatch):
    monkeypatch.setattr(chat_template_utils, "datetime", SimpleNamespace(now=lambda: datetime(2024, 7, 26)))


@pytest.mark.parametrize("family", PACKED | PLAIN)
def test_a_family_is_cached_and_generates_as_in_transformers(tmp_path, family, caplog, monkeypatch):
    caplog.set_level("INFO")
    folder = family_teacher(tmp_path / "model", family)
    plain = Plain(folder)
    assert distances(precompute(folder, tmp_path / "c", "--tail-rank", "full", limit=14), plain).max() < 0.01
    assert f"takes the {'packed' if family in PACKED else 'plain'} pass" in caplog.text

    monkeypatch.setattr(torch_engine, "_CPU_REPLIES", 4)
    prompts = [plain.ids(plain.chat(CONCISE.format(source))) for source, _ in SAMPLE_PAIRS[:9]]
    requests, stops = [Request(prompt, 6 + 5 * at) for at, prompt in enumerate(prompts)], list(range(0, 32000, 40))
    with torch.no_grad():
        engine = TorchEngine.load(Checkpoint(str(folder)), EngineOptions(device="cpu"))
        replies = engine.generate(requests, tuple(prompts[0][:-20]), Sampling(stops, 0))
    for request, reply in zip(requests, replies, strict=True):
        ids = torch.tensor([request.prompt])
        options = {"max_new_tokens": request.max_tokens, "eos_token_id": stops, "pad_token_id": 0, "do_sample": False}
        assert reply == plain.model.generate(ids, attention_mask=ids * 0 + 1, **options)[0, ids.shape[1] :].tolist()


def test_the_tail_and_the_trainer_know_of_a_cap(tmp_path):
    folder = family_teacher(tmp_path / "model", "gemma2")
    paths = [precompute(folder, tmp_path / str(rank), "--tail-rank", rank, limit=14) for rank in (0, 32)]
    rough, finer = (distances(path, Plain(folder)).mean() for path in paths)
    cache, kept = open_cache(paths[1]), list(range(300, 9000))
    assert finer < 0.7 * rough and cache.manifest.logit_cap == 3
    expected = np.exp(cache[0].log_probs())[:, kept]
    found = student_view(cache, 0, kept, Distill())
    np.testing.assert_allclose(found, expected / expected.sum(axis=1, keepdims=True), rtol=1e-3)


def test_a_model_whose_sequences_would_mix_is_found_by_comparing(tmp_path, caplog):
    """Falcon-H1 has a state-space branch in every layer, and its config lists none."""
    mamba = {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_head": 8, "mamba_d_state": 8, "mamba_chunk_size": 16}
    folder = small_teacher(tmp_path / "model", family="falcon_h1", **mamba)
    assert distances(precompute(folder, tmp_path / "c", "--tail-rank", "full", limit=4), Plain(folder)).max() < 0.02
    assert "takes the plain pass" in caplog.text


@pytest.mark.parametrize(
    "settings", [{"family": "falcon_h1", "lm_head_multiplier": 2.0}, {"family": "recurrent_gemma"}]
)
def test_logits_that_change_in_another_way_are_refused_in_bfloat16_too(tmp_path, settings):
    """RecurrentGemma caps at 30 under another name, and these weights give logits far too small to show it."""
    folder = small_teacher(tmp_path / "model", **settings, initializer_range=0.01, num_hidden_layers=3)
    with pytest.raises(UserError, match="change their logits"):
        precompute(folder, tmp_path / "c", "--dtype", "bfloat16")


def test_a_sampled_reply_follows_the_model_and_not_its_batch(teacher):
    plain, engine = Plain(teacher), TorchEngine.load(Checkpoint(str(teacher)), EngineOptions(device="cpu"))
    with torch.no_grad():
        replies = engine.generate([Request([5, 6], 2, seed) for seed in range(2000)], (), Sampling([], 0.3))
        expected = (plain.model(torch.tensor([[5, 6]])).logits[0, -1] / 0.3).softmax(dim=0).numpy()
        assert engine.generate([Request([5, 6], 2, 77)], (), Sampling([], 0.3)) == [replies[77]]
    assert np.abs(np.bincount([reply[0] for reply in replies], minlength=len(expected)) / 2000 - expected).max() < 0.04


def test_a_looping_reply_gives_up_its_place(tmp_path):
    folder = small_teacher(tmp_path, tie_word_embeddings=True, initializer_range=0.001)  # it repeats its last token
    engine = TorchEngine.load(Checkpoint(str(folder)), EngineOptions(device="cpu"))
    with torch.no_grad():
        replies = engine.generate(
            [Request([5], 90, stops_at_a_loop=stops) for stops in (True, False)], (), Sampling([], 0)
        )
    assert replies == [[5] * 24, [5] * 90]


def test_a_template_that_writes_its_own_request(tmp_path):
    folder = templated_teacher(tmp_path / "model", "sentencepiece", TRANSLATING_CHAT)
    options = ("--columns", "1,2", "--tail-rank", 0, "--target-lang")
    cache = open_cache(precompute(folder, tmp_path / "c", *options, "zh-CN", limit=3))
    request = "<start_of_turn>user\nGerman to zh-Hans (text): {source}<end_of_turn>\n"
    assert cache.manifest.rendered_prompt == request + "<start_of_turn>model\n{target}<end_of_turn>\n"
    with pytest.raises(UserError, match="does not list the language fr"):
        precompute(folder, tmp_path / "fr", *options, "fr")


@pytest.fixture
def adapted(teacher, tmp_path):
    """A LoRA adapter's folder, and transformers' view of it."""
    plain = Plain(teacher)
    plain.model = get_peft_model(plain.model, LoraConfig(target_modules="all-linear", init_lora_weights=False))
    plain.model.save_pretrained(tmp_path / "adapter")
    return tmp_path / "adapter", plain


def test_an_adapter_is_merged_into_its_base(teacher, adapted, tmp_path):
    path = precompute(adapted[0], tmp_path / "c", "--tail-rank", "full", limit=9)
    assert distances(path, adapted[1]).max() < 0.01 and distances(path, Plain(teacher)).mean() > 0.05
    assert open_cache(path).manifest.settings.revision.endswith(f"+{Checkpoint(str(teacher)).revision}")
    assert json.loads(run("teacher", "audit", path, "--json"))["top_1_agreement"] == 1


def test_an_adapter_that_would_not_apply_is_refused(teacher, adapted, tmp_path):
    weights = adapted[0] / "adapter_model.safetensors"
    save_file({f"renamed.{name}": tensor.clone() for name, tensor in load_file(weights).items()}, weights)
    with pytest.raises(UserError, match="does not fit its base"):
        precompute(adapted[0], tmp_path / "c")
    (adapted[0] / "model.safetensors").symlink_to(teacher / "model.safetensors")
    with pytest.raises(UserError, match="both a model and an adapter"):
        precompute(adapted[0], tmp_path / "c")
