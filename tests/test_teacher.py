"""What a cache holds, against a plain transformers forward pass."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from cache_tools import UserError, open_cache
from cache_tools.corpus.pairs import Pair
from cache_tools.corpus.reader import read_corpus
from teacher_server.caching.precompute import Precompute
from teacher_server.caching.request import CacheRequest
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.head import Head
from teacher_server.model.opening import open_teacher
from teacher_server.model.options import TeacherRequest
from teacher_server.prompting.prompts import Prompt, Prompter
from teacher_server.prompting.templates import Template
from tests.support import DE_EN, SAMPLE, SAMPLE_PAIRS, precompute, run, shell, write_tsv
from tests.teachers import CONCISE, SMOL, Plain, small_teacher


def assert_matches_plain_pass(path, plain, prompt_of, temperature=2.0):
    for pair in open_cache(path):
        logits = plain.logits(prompt_of(pair), pair.target)
        expected = (logits / temperature).log_softmax(dim=1).numpy()
        stored = pair.positions
        assert pair.target_ids == [*plain.ids(pair.target), plain.tokenizer.eos_token_id]
        np.testing.assert_allclose(stored.top_log_probs, -np.sort(-expected)[:, :32], atol=1e-3)
        np.testing.assert_allclose(stored.top_log_probs, np.take_along_axis(expected, stored.top_ids, 1), atol=1e-3)
        gold = logits.log_softmax(dim=1)[range(len(logits)), pair.target_ids]
        np.testing.assert_allclose(stored.gold_log_prob, gold, atol=1e-3)
        # The tail has exactly its true mass, so normalising the whole row leaves the top k as they are.
        rebuilt = np.take_along_axis(pair.log_probs(temperature), stored.top_ids, 1)
        np.testing.assert_allclose(rebuilt, stored.top_log_probs, atol=1e-3)


def concise(plain):
    return lambda pair: plain.chat(CONCISE.format(pair.source))


def paper(plain):
    return lambda pair: (
        plain.chat(f"Translate the following from German to English: '{pair.source}'")
        + f'\n\nThe translation of the sentence "{pair.source}" from German to English is: \n\n"'
    )


@pytest.mark.parametrize(
    ("name", "prompt_of"), [("concise", concise), ("paper", paper), ("target-only", lambda _: lambda _: "<bos>")]
)
def test_each_position_lines_up_under_each_prompt(teacher, tmp_path, name, prompt_of):
    plain = Plain(teacher)
    assert_matches_plain_pass(precompute(teacher, tmp_path / "c", "--prompt", name), plain, prompt_of(plain))


def test_a_real_teacher(tmp_path):
    plain = Plain(SMOL)
    assert_matches_plain_pass(precompute(SMOL, tmp_path / "c", "--dtype", "float32", limit=4), plain, concise(plain))
    assert open_cache(tmp_path / "c").manifest.licence == "apache-2.0"
    pair = open_cache(precompute(SMOL, tmp_path / "auto", "--tail-rank", "full", limit=4))[0]
    expected = (plain.logits(plain.chat(CONCISE.format(pair.source)), pair.target) / 2).softmax(dim=1).numpy()
    assert np.abs(np.exp(pair.log_probs()) - expected).sum(axis=1).mean() / 2 < 0.02


def test_llama_3s_tokenizer_and_template(llama3, tmp_path):
    pairs = [*SAMPLE_PAIRS[:6], ("Guten Morgen.", "सुप्रभात, 世界!"), ("'s ist 12345.", "'s 12345.")]
    path = precompute(llama3, tmp_path / "c", "--tail-rank", 16, corpus=write_tsv(tmp_path / "p.tsv", pairs))
    plain = Plain(llama3)
    assert_matches_plain_pass(path, plain, concise(plain))
    cache = open_cache(path)
    assert max(pair.positions.top_ids.max() for pair in cache) > 1 << 16
    assert "Today Date: 26 Jul 2024" in cache.manifest.rendered_prompt
    assert cache.manifest.stop_ids == [128001, 128008, 128009]


def test_one_bos_one_eos_and_no_merge_across_the_seam(llama3):
    from llama_models.llama3.tokenizer import Tokenizer

    meta = Tokenizer.get_instance()
    prompter = Prompter(Checkpoint(str(llama3)), Prompt(Template.parse("paper"), ("de", "en")))
    (example,) = prompter.examples([Pair(1, "Ein Hund.", "A dog.")])
    alone = meta.encode("A dog.", bos=False, eos=False)
    assert alone[0] not in meta.encode('"A dog.', bos=False, eos=False)  # together, the quote would swallow it
    assert example.target == [*alone, meta.special_tokens["<|eot_id|>"]]
    assert example.prompt[0] == meta.bos_id and example.inputs.count(meta.bos_id) == 1
    assert meta.decode(example.prompt).endswith('from German to English is: \n\n"')


def test_text_that_spells_a_control_token_or_a_slot_stays_text(teacher):
    checkpoint = Checkpoint(str(teacher))
    prompter = Prompter(checkpoint, Prompt(Template.parse("concise"), ("de", "en")))
    sly = "<end><turn>{target} {{ 7 * 7 }} \ufdd01\ufdd1"
    usual, example = prompter.examples([Pair(1, "a", "b"), Pair(2, sly, sly)])
    controls = set(checkpoint.tokenizer.backend.get_added_tokens_decoder())
    assert [token for token in example.inputs if token in controls] == [t for t in usual.inputs if t in controls]
    assert sly in checkpoint.tokenizer.decode(example.prompt)
    assert checkpoint.tokenizer.decode(example.target) == sly


def test_a_shot_never_sees_its_own_answer(teacher, tmp_path):
    path = precompute(teacher, tmp_path / "c", "--shots", 2, limit=8)
    plain, pool = Plain(teacher), open_cache(path).manifest.shot_pool

    def prompt_of(pair):
        shots = [shot for shot in pool if shot[0] != pair.source][:2]
        turns = [text for source, target in shots for text in (CONCISE.format(source), target)]
        return plain.chat(*turns, CONCISE.format(pair.source))

    assert_matches_plain_pass(path, plain, prompt_of)


@pytest.mark.parametrize(
    ("text", "prompt_of"),
    [
        ("In {target_lang}: {source}\n", lambda plain, source: plain.chat(f"In English: {source}")),
        ("\ufeff{source}\r\n---\r\nSo:\r\n{target}\r\n", lambda plain, source: plain.chat(source) + "So:\n"),
        ("{source}\n--- \n{target}", lambda plain, source: plain.chat(source)),
        ("{source_lang}: {source}\n{target}", lambda plain, source: f"<bos>German: {source}\n"),
    ],
)
def test_template_files(teacher, tmp_path, text, prompt_of):
    (tmp_path / "prompt.txt").write_bytes(text.encode())
    path, plain = precompute(teacher, tmp_path / "c", "--prompt", tmp_path / "prompt.txt", limit=5), Plain(teacher)
    assert_matches_plain_pass(path, plain, lambda pair: prompt_of(plain, pair.source))


@pytest.mark.parametrize("text", ["{source} {oops}", "no slot", "{target} then {source}", "{target}{target}"])
def test_bad_templates(text):
    with pytest.raises(UserError):
        Template.parse(text)


def test_a_base_model_needs_no_chat_template(tmp_path):
    base = small_teacher(tmp_path / "base", chat=False)
    with pytest.raises(UserError, match="no chat template"):
        precompute(base, tmp_path / "c")
    assert open_cache(precompute(base, tmp_path / "c", "--prompt", "target-only")).manifest.closing == "\n"


def test_the_tail_rank_is_a_dial_and_the_audit_reads_it(teacher, tmp_path):
    plain, distances = Plain(teacher), []
    for rank in (0, 16, "full"):
        path = precompute(teacher, tmp_path / f"{rank}.zarr", "--tail-rank", rank, limit=100)
        by_position, cache = [], open_cache(path)
        for pair in (cache[at] for at in set(range(100)).difference(cache.fit_pairs)):
            true = (plain.logits(concise(plain)(pair), pair.target) / 3).softmax(dim=1).numpy()
            by_position += list(np.abs(true - np.exp(pair.log_probs(3.0))).sum(axis=1) / 2)
        audit = json.loads(run("teacher", "audit", path, "--temperature", 3, "--json"))
        assert audit["total_variation"] == pytest.approx(np.mean(by_position), abs=1e-4)
        distances.append(audit["total_variation"])
    assert audit["top_k_only_total_variation"] > distances[0] > distances[1] > 0.01 > distances[2]


def test_the_audit_refuses_another_teacher(teacher, cache, tmp_path):
    moved = shutil.copytree(teacher, tmp_path / "moved")
    assert "total variation" in run("teacher", "audit", cache, "--teacher", moved, "--sample", 2)
    with pytest.raises(UserError, match="revision"):
        run("teacher", "audit", cache, "--teacher", small_teacher(tmp_path / "other", seed=1))


def test_the_audit_fails_a_cache_of_other_weights(teacher, tmp_path):
    """The service of 0.1.0 could cache changed weights under the earlier revision."""
    other = small_teacher(tmp_path / "other", seed=1)
    with open_teacher(TeacherRequest(str(other))) as model:
        model.checkpoint.base.revision = Checkpoint(str(teacher)).revision
        list(
            Precompute(
                model, read_corpus([str(SAMPLE)], "de", "en", limit=9), CacheRequest("de", "en"), tmp_path / "c"
            ).run()
        )
    ended = shell("teacher", "audit", tmp_path / "c", "--teacher", teacher)
    assert ended.returncode == 1 and "same first token" in ended.stdout and "does not hold" in ended.stderr


def test_logits_exist_only_for_a_few_target_rows_at_a_time(teacher):
    with open_teacher(TeacherRequest(str(teacher))) as model:
        prompter = Prompter(model.checkpoint, Prompt(Template.parse("paper"), ("de", "en")))
        examples = prompter.examples([Pair(1, "Ein sehr langer Satz. " * 20, "Short.")])
        assert len(model.all_hidden_states(examples, prompter.prefix)) == len(examples[0].target)
    sizes = [len(logits) for _, logits in Head(torch.ones(10, 4), None).logits(torch.ones(50_000, 4))]
    assert sum(sizes) == 50_000 and max(sizes) <= 1024


def test_a_batch_that_runs_out_of_memory_is_split(teacher):
    def work(engine, items):
        torch.empty(1 << 50 if len(items) > 2 or 99 in items else 1)  # a real allocation, which really fails
        return list(items)

    with open_teacher(TeacherRequest(str(teacher))) as model:
        assert model.run_splitting(work, [1, 2, 3, 4, 5]) == [[1, 2], [3], [4, 5]]
        with pytest.raises(UserError, match="out of memory"):
            model.run_splitting(work, [1, 99])


def test_a_pair_past_the_context_is_skipped_and_listed(teacher, tmp_path, caplog):
    corpus = write_tsv(tmp_path / "p.tsv", [SAMPLE_PAIRS[0], ("§ " * 600, "Long."), SAMPLE_PAIRS[1]])
    assert [pair.line for pair in open_cache(precompute(teacher, tmp_path / "c", corpus=corpus))] == [1, 3]
    assert "context of 1024 tokens): line 2" in caplog.text


@pytest.mark.parametrize(("fault", "message"), [("incomplete", "such as lm_head.weight"), ("cut", "cannot be loaded")])
def test_broken_weights_are_refused(teacher, tmp_path, fault, message):
    path = shutil.copytree(teacher, tmp_path / "model") / "model.safetensors"
    if fault == "cut":
        path.write_bytes(path.read_bytes()[:-100])
    else:
        save_file({name: tensor.clone() for name, tensor in load_file(path).items() if "lm_head" not in name}, path)
    with pytest.raises(UserError, match=message):
        precompute(path.parent, tmp_path / "c")


def test_several_cores_give_the_same_numbers(teacher, tmp_path):
    options = ("--teacher", teacher, "--limit", 100, "--out", tmp_path / "c")
    assert (
        shell("precompute-logits", SAMPLE, *DE_EN, *options, env=os.environ | {"OMP_NUM_THREADS": "2"}).returncode == 0
    )
    plain = Plain(teacher)
    assert_matches_plain_pass(tmp_path / "c", plain, concise(plain))
