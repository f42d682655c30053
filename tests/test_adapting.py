"""`teacher adapt`, against transformers and peft on their own."""

import json

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy

from cache_tools import UserError
from teacher_server.adapting import adaptation, lora_model
from teacher_server.adapting.lora_model import LoraModel
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.engines.interface import Example
from teacher_server.model.options import EngineOptions
from tests.families import PACKED, PLAIN
from tests.support import DE_EN, SAMPLE_PAIRS, precompute, run, write_tsv
from tests.teachers import CONCISE, Plain, small_teacher

TRAIN, VALID = SAMPLE_PAIRS[:80], SAMPLE_PAIRS[500:510]


@pytest.mark.parametrize("family", ["llama", "gemma2", "granite", "lfm2"])
def test_the_gradients_are_those_of_one_sequence_at_a_time(tmp_path, family, monkeypatch):
    monkeypatch.setattr(lora_model, "MAX_TOKENS", 30)  # so that the batch takes several passes
    folder, prefix = small_teacher(tmp_path, family=family, **(PACKED | PLAIN)[family][1]), list(range(20, 32))
    examples = [Example([*prefix, *range(40, 41 + at)], list(range(60 + at, 66 + 2 * at))) for at in range(4)]
    ours = LoraModel(Checkpoint(str(folder)), EngineOptions(device="cpu"), 4)
    theirs = Plain(folder).model
    get_peft_model(theirs, LoraConfig(r=4, lora_alpha=4, target_modules="all-linear"))
    for name, weight in ours.weights.items():
        theirs.get_parameter(name).data.copy_(weight.data.normal_(std=0.05))

    loss = ours.loss(examples, tuple(prefix))
    logits = torch.cat([theirs(torch.tensor([one.inputs])).logits[0, -len(one.target) :] for one in examples])
    expected = cross_entropy(logits, torch.tensor([token for one in examples for token in one.target]))
    expected.backward()
    assert float(loss) / len(logits) == pytest.approx(expected.item(), rel=1e-4)
    for name, weight in ours.weights.items():
        torch.testing.assert_close(weight.grad, theirs.get_parameter(name).grad, rtol=1e-2, atol=1e-4)


def adapt(teacher, out, *options):
    corpus, valid = write_tsv(out.with_name("p.tsv"), TRAIN + VALID), write_tsv(out.with_name("v.tsv"), VALID)
    options = ("--prompt", "concise", "--learning-rate", 0.003, *options)
    run("teacher", "adapt", corpus, *DE_EN, "--valid", valid, "--teacher", teacher, "--out", out, *options)
    return json.loads((out / "adaptation.json").read_text())["result"]


def held_out_loss(folder):
    plain = Plain(folder)
    logits = torch.cat([plain.logits(plain.chat(CONCISE.format(source)), target) for source, target in VALID])
    gold = [token for _, target in VALID for token in [*plain.ids(target), plain.tokenizer.eos_token_id]]
    return cross_entropy(logits, torch.tensor(gold)).item()


def test_the_saved_teacher_has_the_reported_loss_on_pairs_that_it_never_saw(teacher, tmp_path):
    result = adapt(teacher, tmp_path / "adapted")
    assert result["pairs"] == len([pair for pair in TRAIN if pair not in VALID])
    assert result["loss_before"] == pytest.approx(held_out_loss(teacher), rel=1e-3)
    assert result["loss_after"] == pytest.approx(held_out_loss(tmp_path / "adapted"), rel=1e-3)
    assert result["loss_after"] < result["loss_before"] - 0.3


def test_an_interrupted_adaptation_is_no_teacher_and_resumes_to_the_same_weights(teacher, tmp_path, monkeypatch):
    adapt(teacher, tmp_path / "whole")
    save, saved = adaptation.save_tensors, []

    def save_and_stop(*arguments):
        saved.append(save(*arguments))
        if len(saved) == 7:
            raise InterruptedError

    monkeypatch.setattr(adaptation, "_SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(adaptation, "save_tensors", save_and_stop)
    with pytest.raises(InterruptedError):
        adapt(teacher, tmp_path / "resumed")
    with pytest.raises(UserError, match="unfinished"):
        precompute(tmp_path / "resumed", tmp_path / "c")
    with pytest.raises(UserError, match="rank was 16"):
        adapt(teacher, tmp_path / "resumed", "--rank", 8)
    adapt(teacher, tmp_path / "resumed")
    assert len(saved) == 20  # one for each update, and none twice
    torch.testing.assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("whole", "resumed")))


def test_another_folder_is_left_alone(tmp_path):
    folder = small_teacher(tmp_path / "model")
    with pytest.raises(UserError, match="left alone"):
        adapt(folder, folder)
