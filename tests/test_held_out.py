"""Held-out pairs are real, nothing learns from them, and overlap that remains is shown."""

import json
import subprocess

import pytest

from cache_tools import UserError, open_cache
from cache_tools.corpus.pairs import Pair
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.prompting.prompts import Prompt, Prompter
from teacher_server.prompting.templates import Template
from tests.support import BIN, DE_EN, SAMPLE, SAMPLE_PAIRS, json_lines, precompute, run, train, write_tsv
from tests.teachers import small_teacher
from trainer.config.schema import Data
from trainer.data.sources import Source

REAL, MACHINE = SAMPLE_PAIRS[:60], SAMPLE_PAIRS[100:500]


@pytest.fixture(scope="module")
def translated(teacher, tmp_path_factory):
    """A file that `teacher translate` wrote. A random teacher's replies are unusable, so sample text replaces them."""
    folder = tmp_path_factory.mktemp("translated")
    run("teacher", "translate", *DE_EN, "--teacher", teacher, "--out", folder / "mono.en", stdin=b"Ja.")
    for side, name in enumerate(("mono.de", "mono.en")):
        (folder / name).write_text("".join(f"{pair[side]}\n" for pair in MACHINE))
    return folder / "mono.de", folder / "mono.en"


@pytest.fixture(scope="module")
def synthetic(teacher, translated):
    out = translated[0].with_name("more.zarr")
    run("precompute-logits", *translated, *DE_EN, "--teacher", teacher, "--out", out, "--tail-rank", 4)
    return out


def held_out(folder):
    return [
        (row["source"], row["target"]) for name in ("valid", "test") for row in json_lines(folder / f"{name}.jsonl")
    ]


def result(folder):
    return json.loads((folder / "result.json").read_text())


def test_a_teachers_text_is_tagged_and_never_held_out(teacher, cache, synthetic, translated, tmp_path):
    train(tmp_path / "real", f"cache={cache}", "max_updates=1")
    unmarked = precompute(teacher, tmp_path / "c", corpus=write_tsv(tmp_path / "m.tsv", MACHINE))
    by_hand = f"{{cache: {unmarked}, tagged: true}}"
    for name, more in (("marked", synthetic), ("by-hand", by_hand)):
        train(tmp_path / name, f"cache=[{cache}, {more}]", "max_updates=1")
        assert held_out(tmp_path / name) == held_out(tmp_path / "real")
    for settings, tag in (({}, "^ "), ({"tagged": False}, "")):
        block = next(Source.open(Data(cache=synthetic, **settings), None, None).training_blocks())
        assert block.pairs[0].source == tag + MACHINE[0][0]
    with pytest.raises(UserError, match="Give valid"):
        train(tmp_path / "alone", f"cache={synthetic}")
    with pytest.raises(UserError, match="cannot be references"):
        train(tmp_path / "given", f"cache={cache}", f"test={synthetic}")
    with pytest.raises(UserError, match="cannot be references"):
        run("nmt", "evaluate", tmp_path / "real", *translated)


def test_the_origin_survives_a_mixed_file_and_the_other_direction(teacher, translated, tmp_path):
    records = [run("logit-cache", "corpus", *files, *DE_EN, "--json") for files in ([SAMPLE], translated)]
    (tmp_path / "mixed.jsonl").write_text("".join(text.splitlines(keepends=True)[0] for text in records))
    mixed = open_cache(precompute(teacher, tmp_path / "c", corpus=tmp_path / "mixed.jsonl"))
    assert [pair.origin for pair in mixed] == ["real", "teacher-target"] and mixed.manifest.synthetic_pairs == 1
    en_de = ("--source-lang", "en", "--target-lang", "de", "--json")
    for files in (translated[::-1], [tmp_path / "mixed.jsonl", "--columns", "target,source"]):
        assert json.loads(run("logit-cache", "corpus", *files, *en_de).splitlines()[-1])["origin"] == "teacher-source"


def test_redirected_output_is_marked_too(teacher, tmp_path):
    with (tmp_path / "out.en").open("wb") as out:
        subprocess.run([BIN / "teacher", "translate", *DE_EN, "--teacher", teacher], input=b"", stdout=out, check=True)
    (tmp_path / "in.de").write_text("Ja.")
    (tmp_path / "out.en").write_text("Yes.")
    assert "synthetic   1" in run("logit-cache", "corpus", tmp_path / "in.de", tmp_path / "out.en", *DE_EN)


def test_held_out_pairs_are_no_shots_and_do_not_shape_the_basis(tmp_path):
    teacher = small_teacher(tmp_path / "teacher", max_position_embeddings=4096)
    cache = open_cache(precompute(teacher, tmp_path / "c", "--shots", 16, "--tail-rank", 4, limit=24))
    train(tmp_path / "run", f"cache={tmp_path / 'c'}", "max_updates=1")
    seen = {*map(tuple, cache.manifest.shot_pool), *(REAL[at] for at in cache.fit_pairs)}
    assert len(cache.manifest.shot_pool) == 18 and seen.isdisjoint([*held_out(tmp_path / "run"), *REAL[22:24]])
    shots = write_tsv(tmp_path / "shots.tsv", cache.manifest.shot_pool[:2])
    train(tmp_path / "given", f"cache={tmp_path / 'c'}", f"test={shots}", "max_updates=1")
    assert result(tmp_path / "given")["overlap"]["test"] == 2


def test_a_sentence_to_translate_is_not_shown_its_own_reference(teacher):
    pool = tuple(Pair(0, *pair) for pair in REAL[:3])
    checkpoint = Checkpoint(str(teacher))
    prompter = Prompter(checkpoint, Prompt(Template.parse("concise"), ("de", "en"), 2, pool))
    shown = checkpoint.tokenizer.decode(prompter.prompts([Pair(0, f"{REAL[0][0].upper()} ", "")])[0])
    assert [target in shown for _, target in REAL[:3]] == [False, True, True]


def test_a_given_test_set_is_not_trained_on(cache, tmp_path, caplog):
    caplog.set_level("INFO")
    sets = [write_tsv(tmp_path / f"{at}.tsv", pairs) for at, pairs in enumerate((REAL[:5], REAL[50:] + MACHINE[:2]))]
    train(tmp_path / "run", f"cache={cache}", f"valid={sets[0]}", f"test={sets[1]}", "max_updates=1")
    assert f"{cache}: 45 pairs" in caplog.text and result(tmp_path / "run")["overlap"] == {"valid": 0, "test": 0}


def test_a_back_translation_of_a_reference_is_not_trained_on(tmp_path):
    rows = [{"de": "Anders gesagt.", "en": REAL[0][1], "origin": origin} for origin in ("teacher-source", "real")]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    source = Source.open(Data(corpus=str(tmp_path / "a.jsonl")), "de", "en").without([Pair(0, *REAL[0])])
    assert [pair.origin for pair in source.pairs()] == ["real"]


def test_overlap_that_remains_shows_beside_every_score(cache, tmp_path):
    test, folder = write_tsv(tmp_path / "test.tsv", REAL[50:] + MACHINE[:2]), tmp_path / "run"
    valid = write_tsv(tmp_path / "valid.tsv", MACHINE[2:5])
    printed = train(
        folder, f"cache={cache}", f"valid={valid}", f"test={test}", "exclude_overlap=false", "max_updates=1"
    )
    for text in (printed, (folder / "model" / "README.md").read_text(), run("nmt", "evaluate", folder, test)):
        assert "10 of the 12 pairs share a sentence with the training data" in text
    assert json.loads(run("nmt", "evaluate", folder, SAMPLE, "--beam", 1, "--json"))["overlap"] == 60
    header, row, *_ = run("nmt", "compare", folder, "--html", tmp_path / "page.html").splitlines()
    assert (header.split()[-1], row.split()[-1]) == ("Overlap", "10") and "Overlap" in (
        tmp_path / "page.html"
    ).read_text()
