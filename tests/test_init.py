"""`init`: training on from an earlier student."""

import json
import shutil

import pytest

from cache_tools import UserError
from tests.support import DE_EN, SAMPLE_PAIRS, precompute, run, train, tree, write_tsv
from tests.teachers import llama3_teacher
from tests.test_training import LANGUAGES
from trainer.models.student_checkpoint import StudentCheckpoint
from trainer.models.target_tokens import longest_match_tokenizer

# The sample's sentences about a dog, with an animal that the earlier student has never met.
BADGERS = [
    (source.replace("den Hund", "den Dachs"), target.replace("the dog", "the badger"))
    for source, target in dict.fromkeys(SAMPLE_PAIRS)
    if "den Hund" in source
]


def bleu(folder):
    return json.loads((folder / "result.json").read_text())["scores"]["valid"]["bleu"]


@pytest.fixture
def new_data(tmp_path):
    corpus, valid = write_tsv(tmp_path / "new.tsv", BADGERS[10:]), write_tsv(tmp_path / "valid.tsv", BADGERS[:10])
    return f"corpus={corpus}", f"valid={valid}", *LANGUAGES


def test_it_learns_new_words_and_beats_the_old_student_and_a_new_one(learned, new_data, tmp_path):
    run("nmt", "export", learned, tmp_path / "export")
    for name, start in [("continued", [f"init={learned}"]), ("exported", [f"init={tmp_path}/export"]), ("alone", [])]:
        train(tmp_path / name, *new_data, "max_updates=60", *start)
    old = json.loads(run("nmt", "evaluate", learned, tmp_path / "valid.tsv", "--json"))["bleu"]
    assert bleu(tmp_path / "continued") > max(old, bleu(tmp_path / "alone")) + 5
    assert "the badger" in run("nmt", "translate", tmp_path / "continued", stdin=BADGERS[0][0].encode())
    assert tree(tmp_path / "continued" / "model") == tree(tmp_path / "exported" / "model")
    card = (tmp_path / "continued" / "model" / "README.md").read_text()
    assert "Continued from an earlier student" in card and "Built with Llama" in card


def test_a_cache_with_another_tokenizer_keeps_what_the_student_knew(learned, tmp_path):
    teacher = llama3_teacher(tmp_path / "teacher")
    cache = precompute(teacher, tmp_path / "cache.zarr", "--tail-rank", 8, limit=40)
    valid = write_tsv(tmp_path / "valid.tsv", SAMPLE_PAIRS[100:130])
    train(tmp_path / "run", f"cache={cache}", f"valid={valid}", f"init={learned}", "max_updates=1")
    assert bleu(tmp_path / "run") > 50
    # The earlier student was trained on most of these, so their score says little.
    assert json.loads((tmp_path / "run" / "result.json").read_text())["overlap"]["valid"] > 20


def test_the_earlier_student_may_move_but_not_change(learned, new_data, tmp_path):
    train(tmp_path / "run", *new_data, f"init={learned}", "max_updates=1")
    moved = shutil.copytree(learned / "model", tmp_path / "moved")
    train(tmp_path / "run", *new_data, f"init={moved}", "max_updates=2")
    for other in ([f"init={tmp_path}/run"], []):
        with pytest.raises(UserError, match="init was"):
            train(tmp_path / "run", *new_data, "max_updates=3", *other)


def test_what_cannot_be_continued_is_refused(learned, new_data, tmp_path):
    run("nmt", "export", learned, tmp_path / "int8", "--int8")
    for settings, message in [
        ([f"init={tmp_path}/int8"], "not an int8 export"),
        ([f"init={tmp_path}/absent"], "is not a run"),
        ([f"init={learned}", "model=base"], "is a tiny student"),
        ([f"init={learned}", "model=facebook/mbart-large-50"], "init would have no effect"),
    ]:
        with pytest.raises(UserError, match=message):
            train(tmp_path / "run", *new_data, *settings)


@pytest.mark.parametrize("adds_space", [False, True])
def test_targets_are_cut_into_the_earlier_students_tokens(learned, adds_space):
    student, text = StudentCheckpoint.load(learned / "model").tokenizer, "the dog " + "熊猫" * 3000
    tokenizer = longest_match_tokenizer(student, adds_space)
    assert tokenizer.decode(tokenizer.encode(text).ids) == " " * adds_space + text
    assert tokenizer.encode("a dog").tokens == ["Ġa" if adds_space else "a", "Ġdog"]


def test_the_one_command_trains_both_its_students_on(learned, teacher, tmp_path):
    corpus = write_tsv(tmp_path / "pairs.tsv", SAMPLE_PAIRS[800:900])
    command = ["stillhouse", "run", corpus, *DE_EN, "--teacher", teacher, "--out", tmp_path / "out", "--synthetic", 0]
    command += ["--set", "skip=adapt", "--set", "train.max_updates=2", "--set"]
    run(*command, f"train.init={learned}")
    assert all(
        one["bleu"] > 40 for one in json.loads((tmp_path / "out" / "result.json").read_text())["scores"].values()
    )
    with pytest.raises(UserError, match="is in --out"):
        run(*command, f"train.init={tmp_path}/out")
