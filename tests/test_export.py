"""`nmt export`: the model in CTranslate2, in transformers and in 8 bits."""

import json
import os
import re
import subprocess
import sys

import ctranslate2
import pytest
import torch
from ctranslate2.specs import TransformerSpec
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from cache_tools import UserError
from cache_tools.corpus.pairs import Pair
from tests.support import SAMPLE_PAIRS, run, tree
from tests.test_training import CPU, rebuilt
from trainer.data.batch import micro_batches
from trainer.models.student_checkpoint import StudentCheckpoint

SENTENCES = [source for source, _ in SAMPLE_PAIRS[-8:]]


def translated(model, *options):
    return run("nmt", "translate", model, *options, stdin="\n".join(SENTENCES).encode())


def printed_by_snippet(export, number, preamble=""):
    snippet = re.findall(r"```python\n(.*?)```", (export / "README.md").read_text(), re.DOTALL)[number]
    code = f"{preamble}\nfolder, sentences = {str(export)!r}, {SENTENCES!r}\n{snippet}print(*translations, sep='\\n')"
    return subprocess.run([sys.executable, "-c", code], cwd=export.parent, capture_output=True, text=True).stdout


@pytest.fixture
def export(learned, tmp_path):
    run("nmt", "export", learned, tmp_path / "export")
    return tmp_path / "export"


@torch.no_grad()
def test_ctranslate2_and_transformers_score_as_the_trained_model(learned, export):
    vocabulary, _, model = rebuilt(learned)
    engine, names = ctranslate2.Translator(str(export / "ctranslate2")), vocabulary.tokenizer.names
    tokenizer, loaded = AutoTokenizer.from_pretrained(export), AutoModelForSeq2SeqLM.from_pretrained(export)
    for source, target in [SAMPLE_PAIRS[-1], (f"Zoë  sah 10² {names[vocabulary.eos_id]} 熊猫.", "Zoë saw 10² pandas.")]:
        encoded = vocabulary.encode([Pair(0, source, target)])
        (batch,) = micro_batches(encoded, vocabulary.eos_id, 9999, CPU)
        expected = (model(batch) @ model.target_embedding.weight.T).log_softmax(dim=1)
        logits = loaded(**tokenizer([source], return_tensors="pt"), decoder_input_ids=batch.decoder_ids[None]).logits
        torch.testing.assert_close(logits[0].log_softmax(dim=1), expected, atol=1e-4, rtol=0)
        sides = ([[names[token] for token in ids[:-1]]] for ids in (encoded.source_ids, encoded.target_ids))
        scored = torch.tensor(engine.score_batch(*sides)[0].log_probs)
        torch.testing.assert_close(scored, expected.gather(1, batch.target_ids[:, None])[:, 0], atol=1e-4, rtol=0)


def test_the_card_names_the_teacher_and_its_snippets_work(learned, export):
    card = (export / "README.md").read_text()
    assert "`my-teacher`" in card and "`llama3.2`" in card and "Built with Llama" in card
    assert str(learned.parent) not in card
    blocked = "import sys; sys.modules.update(trainer=None, cache_tools=None, torch=None)"
    assert printed_by_snippet(export, 0, blocked) == printed_by_snippet(export, 1) == translated(learned)


def test_int8_is_what_ctranslate2s_own_converter_writes(learned, export, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="--overwrite"):
        run("nmt", "export", learned, export, "--int8")
    run("nmt", "export", learned, export, "--int8", "--overwrite")
    assert translated(export) == translated(learned, "--int8")
    assert not (export / "model.safetensors").exists() and "transformers" not in (export / "README.md").read_text()
    run("nmt", "export", export, tmp_path / "again", "--int8")
    assert tree(tmp_path / "again") == tree(export)

    optimize = TransformerSpec.optimize
    monkeypatch.setattr(TransformerSpec, "optimize", lambda spec: optimize(spec, "int8"))
    StudentCheckpoint.load(learned / "model").write_translator(tmp_path)
    assert (tmp_path / "model.bin").read_bytes() == (export / "ctranslate2" / "model.bin").read_bytes()


def test_an_export_keeps_only_the_tokens_that_it_uses(learned, export):
    vocabulary = rebuilt(learned)[0]
    assert len(vocabulary.target.kept) < len(vocabulary.target.tokenizer.names)
    assert len(json.loads((export / "tokenizer.json").read_text())["model"]["vocab"]) == len(vocabulary)


def test_only_an_earlier_export_is_replaced(learned, export):
    run("nmt", "export", learned, export)
    (export / "README.md").write_text("edited")
    with pytest.raises(UserError, match="--overwrite"):
        run("nmt", "export", learned, export)
    assert (export / "README.md").read_text() == "edited"
    (export / "notes.txt").write_text("mine")
    for folder in (export, learned / "model", learned / "model" / "ctranslate2"):
        with pytest.raises(UserError, match="left alone"):
            run("nmt", "export", learned, folder, "--overwrite")


@pytest.mark.parametrize(
    "make", [lambda path: path.write_text("half a download"), lambda path: path.symlink_to("gone")]
)
def test_an_export_leaves_a_partial_file_or_a_link_alone(learned, tmp_path, make):
    make(tmp_path / "thesis.partial")
    with pytest.raises(UserError, match="left alone"):
        run("nmt", "export", learned, tmp_path)
    assert os.listdir(tmp_path) == ["thesis.partial"]
