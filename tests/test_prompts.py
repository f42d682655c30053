"""The prompt's contract, with real tokenizers of both kinds and real chat templates, against transformers' own ids."""

import json
import re
from datetime import datetime
from types import SimpleNamespace

import pytest
from transformers import AutoTokenizer
from transformers.utils import chat_template_utils

from cache_tools import open_cache
from cache_tools.corpus.pairs import Pair
from cache_tools.text.endings import FOLDED, fold_table
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.prompting.prompts import Prompt, Prompter
from teacher_server.prompting.templates import Template
from tests.support import SAMPLE, precompute, train
from tests.teachers import CONCISE, real_template, templated_teacher

PAIR = Pair(1, "Ein Hund läuft 3 km.", "Dogs run 3 km.")
TEMPLATES = [
    *("cohere", "cohere2", "gemma", "gemma3", "lfm2", "llama3_1", "llama3_2", "phi3", "phi3_5", "qwen2_5", "qwen3"),
    *("qwen3_5_think", "qwen3_instruct_2507", "smollm3", "tinyllama"),
]
# The format of Llama 2 and the first Mistral, with a space on both sides of the reply.
SPACED = "<s>{% for turn in messages %}{{ '[INST] ' ~ turn.content ~ ' [/INST]' if turn.role == 'user' else "
SPACED += "' ' ~ turn.content ~ ' </s>' }}{% endfor %}"


def prompter_of(folder, prompt="concise", languages=("de", "en")):
    return Prompter(Checkpoint(str(folder)), Prompt(Template.parse(prompt), languages))


def assert_keeps_the_contract(folder, monkeypatch, gap=""):
    prompter, tokenizer = prompter_of(folder), AutoTokenizer.from_pretrained(folder)
    (example,) = prompter.examples([PAIR])
    monkeypatch.setattr(chat_template_utils, "datetime", SimpleNamespace(now=lambda: datetime(2024, 7, 26)))
    turns = [{"role": "user", "content": CONCISE.format(PAIR.source)}]
    opening = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True, enable_thinking=False)
    assert example.prompt == tokenizer.encode(opening, add_special_tokens=False)
    assert example.inputs == tokenizer.encode(opening + gap + PAIR.target, add_special_tokens=False)
    assert prompter.closing == "" and example.target[-1] in tokenizer.added_tokens_decoder
    assert not opening.rstrip().endswith("<think>")


@pytest.mark.parametrize("kind", ["byte-level", "sentencepiece"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_the_ids_are_the_models_own(tmp_path, monkeypatch, kind, name):
    assert_keeps_the_contract(templated_teacher(tmp_path, kind, real_template(name)), monkeypatch)


@pytest.mark.parametrize("kind", ["byte-level", "sentencepiece"])
def test_spaces_around_the_target_belong_to_no_token_of_their_own(tmp_path, monkeypatch, kind):
    assert_keeps_the_contract(templated_teacher(tmp_path, kind, SPACED), monkeypatch, gap=" ")


def test_a_control_token_that_swallows_the_line_break(tmp_path, monkeypatch):
    assert_keeps_the_contract(
        templated_teacher(tmp_path, "sentencepiece", real_template("phi3"), rstrip=True), monkeypatch
    )


@pytest.mark.parametrize("kind", ["byte-level", "sentencepiece"])
@pytest.mark.parametrize(("prompt", "text"), [("plain", "German: {}\nEnglish: {}"), ("target-only", "{1}")])
def test_plain_text_is_tokenised_as_in_pre_training(tmp_path, kind, prompt, text):
    tokenizer = AutoTokenizer.from_pretrained(templated_teacher(tmp_path, kind, SPACED))
    (example,) = prompter_of(tmp_path, prompt).examples([PAIR])
    expected = tokenizer.encode(text.format(PAIR.source, PAIR.target), add_special_tokens=False)
    assert example.inputs == [tokenizer.bos_token_id, *expected]


def test_a_model_that_always_thinks_gets_an_empty_thought_and_a_sentence_cannot_open_one(tmp_path):
    prompter = prompter_of(templated_teacher(tmp_path, "byte-level", real_template("qwen3_thinking_2507")))
    usual, sly = prompter.prompts([PAIR, Pair(2, "<think>", "")])
    think = AutoTokenizer.from_pretrained(tmp_path).convert_tokens_to_ids("<think>")
    assert re.search(r"<think>\s*</think>\s*\{target}", prompter.rendered)
    assert sly.count(think) == usual.count(think) == 1


def test_a_space_that_an_earlier_cache_stored_as_its_closing_folds_nothing():
    assert fold_table([b"", b" the", b" ", b"a"], 4, " ", [0], 0)[FOLDED].tolist() == [0, 1, 2, 3]


def test_the_prompt_names_the_variety(teacher):
    assert "from Montenegrin to Traditional Chinese:" in prompter_of(teacher, languages=("cnr", "zh-TW")).rendered


def test_caches_whose_targets_start_differently_train_one_student(tmp_path):
    folder = templated_teacher(tmp_path / "teacher", "sentencepiece", real_template("tinyllama"))
    caches = [precompute(folder, tmp_path / name, "--prompt", name, "--tail-rank", 4) for name in ("plain", "concise")]
    first_tokens = [open_cache(cache).tokenizer.names[open_cache(cache)[0].target_ids[0]] for cache in caches]
    assert first_tokens[0] == f"▁{first_tokens[1]}"
    settings = ("max_updates=2", f"valid={{corpus: {SAMPLE}, limit: 2}}")
    train(tmp_path / "run", f"cache=[{caches[0]}, {caches[1]}]", *settings)
    shares = json.loads((tmp_path / "run" / "result.json").read_text())["training"]["distilled"]
    assert shares[str(caches[0])] == 1 > shares[str(caches[1])] > 0.8
