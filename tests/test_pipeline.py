"""`stillhouse run`, and the Python functions."""

import json
import re
import subprocess
import sys

import pytest
import sacrebleu

import stillhouse
from cache_tools import UserError, open_cache
from tests.serving import Server, wait_for
from tests.support import BIN, DE_EN, SAMPLE_PAIRS, json_lines, run, shell, tree, write_tsv
from tests.teachers import SMOL

PAIRS = list(dict.fromkeys(SAMPLE_PAIRS))
QUICK = ["--set", "train.max_updates=8", "--set", "cache.tail_rank=8", "--synthetic", 3, "--set", "expand.shots=0"]


def stages(out):
    return {
        name: out / stage["folder"] for name, stage in json.loads((out / "result.json").read_text())["stages"].items()
    }


def test_a_real_teacher_improves_a_student(tmp_path):
    """The sample's language is so small that a hundred pairs would teach a student all of it, so there are 32."""
    (text := tmp_path / "mono.de").write_text("\n".join(source for source, _ in PAIRS[300:600]))
    result = stillhouse.run(
        write_tsv(tmp_path / "pairs.tsv", PAIRS[:32]),
        source_lang="de",
        target_lang="en",
        out=tmp_path / "out",
        teacher=SMOL,
        source_text=text,
        valid=write_tsv(tmp_path / "valid.tsv", PAIRS[120:160]),
        test=write_tsv(tmp_path / "test.tsv", PAIRS[160:300]),
        settings={"adapt.epochs": 6, "train.max_updates": 400, "train": {"warmup": 100, "batch_tokens": 256}},
    )
    assert result.exported == "student" and result.gain > 10 and result.p_value < 0.05
    sources, references = zip(*PAIRS[160:300], strict=True)
    translator = stillhouse.Translator(tmp_path / "out")
    translations = translator.translate(list(sources))
    assert sacrebleu.corpus_bleu(translations, [references]).score == pytest.approx(result.scores["student"]["bleu"])
    assert translator.translate(f"{sources[0]}\n\n{sources[1]}") == f"{translations[0]}\n\n{translations[1]}"
    assert "SmolLM2-135M-Instruct-adapted" in (result.model / "README.md").read_text()


@pytest.fixture
def command(teacher, tmp_path):
    marked_up = [("Er <b>sagt</b> " + source, "He <b>says</b> " + target) for source, target in PAIRS[:80]]
    corpus = write_tsv(tmp_path / "pairs.tsv", [*marked_up, marked_up[0]])
    return ["stillhouse", "run", corpus, *DE_EN, "--teacher", teacher, *QUICK]


def test_the_folder_serves_as_a_run_and_a_change_redoes_only_what_follows_it(command, tmp_path):
    out = tmp_path / "out"
    assert re.search(r"adapt the teacher to 72 pairs +0:00:\d\d +[\d.]+kB", run(*command, "--out", out, "--dry-run"))
    assert not out.exists()
    run(*command, "--out", out)
    first, result = stages(out), json.loads((out / "result.json").read_text())
    held_out = [row["source"] for name in ("valid", "test") for row in json_lines(first["clean"] / f"{name}.jsonl")]
    assert len(held_out) == 8 and {pair.source for pair in open_cache(first["cache"] / "cache.zarr")}.isdisjoint(
        held_out
    )
    scores = json.loads(run("nmt", "evaluate", out, first["clean"] / "test.jsonl", "--json"))
    assert scores["chrf"] == result["scores"][result["exported"]]["chrf"] and scores["overlap"] == 0
    run("nmt", "export", out, tmp_path / "exported")
    assert tree(tmp_path / "exported") == tree(first[result["exported"]] / "run" / "model")
    report = (out / "report.html").read_text()
    assert "dropped: duplicate" in report and "&lt;b&gt;sagt" in report and "<b>" not in report

    before = tree(out / "stages")
    run(*command, "--out", out, "--set", "train.distill.weight=0.25")
    assert [name for name, folder in stages(out).items() if folder != first[name]] == ["student"]
    run(*command, "--out", out, "--set", "cache.top_k=4")
    assert [name for name, folder in stages(out).items() if folder == first[name]] == ["clean", "adapt", "expand"]
    assert before.items() <= tree(out / "stages").items()


def test_a_kill_in_each_stage_resumes_to_the_same_model(command, tmp_path):
    run(*command, "--out", whole := tmp_path / "whole")
    out = tmp_path / "killed"
    for name in ("adapt", "expand", "cache", "student"):
        process = subprocess.Popen([BIN / command[0], *map(str, command[1:]), "--out", out])
        wait_for(lambda: process.poll() is not None or any(out.glob(f"stages/{name}-*/*")))  # noqa: B023
        process.kill()
        process.wait()
        with pytest.raises(UserError, match="has not finished"):
            stillhouse.Translator(out)
    ended = shell(*command, "--out", out)
    assert ended.returncode == 0 and re.search(r"adapt the teacher.* done", ended.stderr), ended.stderr
    assert "Stage: student" in ended.stderr and "Stage: adapt" not in ended.stderr
    assert "leaked" not in ended.stderr  # Triton says so if the garbage collector is frozen at exit
    assert tree(stages(out)["student"] / "run" / "model") == tree(stages(whole)["student"] / "run" / "model")


def test_a_student_that_is_no_better_is_not_exported_and_a_service_is_unloaded(command, teacher, tmp_path):
    """Without its teacher's term, the student is the baseline over again."""
    with Server(teacher, tmp_path / "store") as server:
        options = ("--server", server.url, "--synthetic", 0, "--set", "train.distill.weight=0")
        printed = run(*command, *options, "--out", out := tmp_path / "out")
        assert server.http.get("/readyz").json() == {"model_loaded": False}
    assert list(stages(out)) == ["clean", "cache", "baseline", "student"]
    assert "baseline was exported" in printed and "baseline was exported" in (out / "report.html").read_text()
    assert "No teacher was used" in (out / "model" / "README.md").read_text()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.epoch=3", "did you mean epochs"),
        ("adapt.ranks=3", "unknown key adapt.ranks"),
        ("cache.top_k=0", "top_k is 0"),
        ("expand.prompt=short", "The prompt is not"),
        ("train.valid=v.tsv", "cannot be set"),
    ],
)
def test_a_bad_setting_is_refused_before_any_work(command, tmp_path, setting, message):
    with pytest.raises(UserError, match=message):
        run(*command, "--out", tmp_path / "out", "--set", setting)
    assert not (tmp_path / "out").exists()


def test_another_folder_is_left_alone(command, tmp_path):
    with pytest.raises(UserError, match="left alone"):
        run(*command, "--out", tmp_path)


def test_python_trains_on_a_cache_and_a_corpus_together(teacher, tmp_path):
    languages, cache = {"source_lang": "de", "target_lang": "en"}, tmp_path / "cache.zarr"
    info = stillhouse.precompute(write_tsv(tmp_path / "a.tsv", PAIRS[:30]), **languages, teacher=teacher, out=cache)
    data = [cache, {"corpus": write_tsv(tmp_path / "b.tsv", PAIRS[30:90]), "weight": 2}]
    valid = write_tsv(tmp_path / "v.tsv", PAIRS[90:95])
    result = stillhouse.train(data=data, valid=valid, max_updates=30, batch_sentences=30, out=tmp_path / "run")
    assert info["pairs"] == 30 and result["training"]["distilled"] == {str(cache): 1}
    assert result == json.loads((tmp_path / "run" / "result.json").read_text())
    repeats = list(map(float, re.findall(r"is seen ([\d.]+) times", (tmp_path / "run" / "train.log").read_text())))
    assert repeats[1] / repeats[0] == pytest.approx(2, rel=0.05)
    program = (
        "import sys, stillhouse; stillhouse.Translator(sys.argv[1]).translate('Ja'); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "run"]).returncode == 0
