"""The vLLM engine, against the torch engine. `make test-vllm` runs these in an environment of their own."""

import secrets
from operator import methodcaller

import numpy as np
import pytest

from cache_tools import open_cache
from teacher_server.model.engines.interface import Request, Sampling
from teacher_server.model.opening import open_teacher
from teacher_server.model.options import EngineOptions, TeacherRequest
from teacher_server.prompting.prompts import Prompt, Prompter
from teacher_server.prompting.templates import Template
from tests.families import LONG_ROPE, PACKED
from tests.support import DE_EN, SAMPLE_PAIRS, precompute, shell, write_tsv
from tests.teachers import SMOL, Plain, distances, small_teacher

pytestmark = pytest.mark.vllm
# Long enough that a repeat finds its target in vLLM's prefix cache, which holds whole blocks.
LONG = tuple(" ".join(side) for side in zip(*SAMPLE_PAIRS[:14], strict=True))
# With fewer positions than the tail's rank, rounding alone would decide the basis.
PAIRS = [LONG, *SAMPLE_PAIRS[:30], LONG, SAMPLE_PAIRS[0], LONG]
WIDER = {"hidden_size": 128, "initializer_range": 0.1}  # vLLM has no heads under 32 wide
FOR_VLLM = {
    "cohere2": {"sliding_window": 4096},  # the real one. vLLM's reaches one token further than transformers'
    "granite": {"logits_scaling": 2.0},
    "phi3": {"rope_parameters": LONG_ROPE | {"short_factor": [1.5] * 16, "long_factor": [4.0] * 16}},
    "qwen2": {"use_sliding_window": False, "layer_types": None},  # as released. vLLM has no alternating windows for it
}


@pytest.mark.parametrize("where", [(), ("--ray", "local")])
def test_both_engines_write_the_same_cache(tmp_path, where, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    corpus, options = write_tsv(tmp_path / "p.tsv", PAIRS), ("--engine", "vllm", "--dtype", "float32", *where)
    result = shell("precompute-logits", corpus, *DE_EN, "--teacher", SMOL, *options, "--out", tmp_path / "vllm")
    assert result.returncode == 0 and result.stdout.count("\n") == 1, result.stderr
    for ours, theirs in zip(
        open_cache(precompute(SMOL, tmp_path / "torch", "--dtype", "float32", corpus=corpus)),
        open_cache(tmp_path / "vllm"),
        strict=True,
    ):
        assert ours.target_ids == theirs.target_ids
        np.testing.assert_allclose(ours.positions.top_log_probs, theirs.positions.top_log_probs, atol=2e-3)
        assert np.abs(np.exp(ours.log_probs()) - np.exp(theirs.log_probs())).sum(axis=1).mean() / 2 < 0.01


@pytest.mark.parametrize("family", sorted(PACKED.keys() - {"llama"}))
def test_a_family_is_cached_as_in_transformers(tmp_path, family):
    settings = PACKED[family][1] | WIDER | FOR_VLLM.get(family, {})
    folder = small_teacher(tmp_path / "model", family=family, **settings)
    path = precompute(folder, tmp_path / "c", "--engine", "vllm", "--tail-rank", "full", limit=14)
    assert distances(path, Plain(folder)).max() < 0.01


def test_an_adapter_is_merged_into_its_base(tmp_path):
    from peft import LoraConfig, get_peft_model

    plain = Plain(small_teacher(tmp_path / "base", **WIDER))
    plain.model = get_peft_model(plain.model, LoraConfig(target_modules="all-linear", init_lora_weights=False))
    plain.model.save_pretrained(tmp_path / "adapter")
    path = precompute(tmp_path / "adapter", tmp_path / "c", "--engine", "vllm", "--tail-rank", "full", limit=9)
    assert distances(path, plain).max() < 0.01 and distances(path, Plain(tmp_path / "base")).mean() > 0.05


def test_scoring_and_translating_take_turns_with_one_copy_of_the_model(tmp_path):
    import psutil

    from cache_tools.corpus.pairs import Pair

    seen = set()

    def engines():
        """Every process of vLLM's that is still running, even one that has lost its parent."""
        seen.update(psutil.Process().children(recursive=True))
        running = (one for one in seen if one.is_running() and one.status() != psutil.STATUS_ZOMBIE)
        return {one.pid for one in running if one.name().startswith("VLLM")}

    folder, results, alive = small_teacher(tmp_path / "untied", hidden_size=256), {}, []
    for engine in ("torch", "vllm"):
        with open_teacher(TeacherRequest(str(folder), None, EngineOptions(engine))) as teacher:
            prompter = Prompter(teacher.checkpoint, Prompt(Template.parse("concise"), ("de", "en")))
            examples = prompter.examples([Pair(1, *LONG)])
            teacher.all_hidden_states(examples, prompter.prefix)
            repeated = teacher.all_hidden_states(examples, prompter.prefix)
            logits = teacher.run(lambda running, hidden=repeated: next(running.head.logits(hidden))[1])
            alive.append(engines())
            requests, sampling = [Request(examples[0].prompt, 20), Request([5, 6], 9)], Sampling([2], 0)
            results[engine] = logits, teacher.run(methodcaller("generate", requests, prompter.prefix, sampling))
            alive.append(engines())
    np.testing.assert_allclose(results["torch"][0], results["vllm"][0], atol=5e-3)
    assert results["torch"][1] == results["vllm"][1]
    scoring, translating = alive[2:]
    assert scoring and translating and scoring.isdisjoint(translating) and not engines()
