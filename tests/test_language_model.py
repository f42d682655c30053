"""`nmt train-lm`, and its model as a teacher."""

import json

import pytest
import torch

from cache_tools import UserError, open_cache
from tests.support import SAMPLE_PAIRS, precompute, run, train
from tests.teachers import Plain


@pytest.mark.parametrize("own_tokens", [False, True])
def test_a_language_model_learns_and_teaches(teacher, tmp_path, own_tokens):
    text, valid = [target for _, target in SAMPLE_PAIRS[60:]], [target for _, target in SAMPLE_PAIRS[:20]]
    (tmp_path / "mono.en").write_text("\n\n".join(text))
    (tmp_path / "valid.en").write_text("\n".join(valid))
    settings = {"text": f"{tmp_path}/mono.en", "valid": f"{tmp_path}/valid.en", "out": f"{tmp_path}/lm"}
    settings |= {
        "max_updates": 60,
        "warmup": 10,
        "precision": "float32",
        "target_tokenizer": None if own_tokens else str(teacher),
    }
    (tmp_path / "lm.yaml").write_text(json.dumps(settings))
    run("nmt", "train-lm", tmp_path / "lm.yaml")
    loss = json.loads((tmp_path / "lm" / "result.json").read_text())["training"]["loss"]

    plain = Plain(tmp_path / "lm" / "model")
    gold = torch.tensor([token for one in valid for token in [*plain.ids(one), plain.tokenizer.eos_token_id]])
    logits = torch.cat([plain.logits(plain.tokenizer.bos_token, one) for one in valid])
    assert torch.nn.functional.cross_entropy(logits, gold).item() == pytest.approx(loss, rel=1e-4) and loss < 2

    cache = precompute(tmp_path / "lm" / "model", tmp_path / "c.zarr", "--prompt", "target-only", limit=20)
    cached = torch.cat([torch.from_numpy(pair.positions.gold_log_prob) for pair in open_cache(cache)])
    assert -cached.mean().item() == pytest.approx(loss, rel=1e-3)
    assert "BLEU" in train(tmp_path / "student", f"cache={cache}", "max_updates=2")
    with pytest.raises(UserError, match="does not translate"):
        run("nmt", "translate", tmp_path / "lm")
