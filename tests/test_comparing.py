"""Sweeps, comparisons, scoring files, and the two reports."""

import json
import statistics
from xml.etree import ElementTree

import lxml.html
import numpy as np
import pytest
import sacrebleu

from cache_tools import UserError, open_cache
from tests.support import DE_EN, SAMPLE_PAIRS, precompute, run, train, write_tsv
from tests.teachers import SMOL
from trainer.config.schema import Data
from trainer.data.sources import Source

HOSTILE = '<script>alert(1)</script> & {{ 7 * 7 }} "$x$"'
TEST_PAIRS = [(f"Ein {HOSTILE}", f"A {HOSTILE}"), *SAMPLE_PAIRS[:19]]


@pytest.fixture(scope="module")
def swept(cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    held_out = write_tsv(folder / "test.tsv", TEST_PAIRS)
    settings = {"cache": str(cache), "out": str(folder / "grid"), "valid": str(held_out), "test": str(held_out)}
    settings |= {"max_updates": 40, "warmup": 5, "batch_tokens": 200, "beam": 1}
    settings["sweep"] = {"distill.weight": [0.01, 0.1], "distill": {"temperature": [1]}, "seed": [1, 2]}
    (folder / "sweep.yaml").write_text(json.dumps(settings))
    run("nmt", "sweep", folder / "sweep.yaml")
    return folder / "grid"


def bleu_of(run_folder):
    rows = [json.loads(line) for line in (run_folder / "test.jsonl").read_text().splitlines()]
    return sacrebleu.corpus_bleu([row["hypothesis"] for row in rows], [[row["target"] for row in rows]]).score


def test_a_sweep_draws_its_means_and_resumes(swept):
    means = [statistics.mean(map(bleu_of, swept.glob(f"*weight={weight},*"))) for weight in (0.01, 0.1)]
    texts = [one.text for one in ElementTree.parse(swept / "heat-map.svg").findall(".//{*}text")]
    assert min(means) > 0 and {
        "λ (distill.weight)",
        "τ (distill.temperature)",
        *(f"{mean:.2f}" for mean in means),
    } <= set(texts)
    stamps = {path: path.stat().st_mtime_ns for path in swept.glob("*/weights.safetensors")}
    table = run("nmt", "sweep", swept.parent / "sweep.yaml")
    assert f"{means[0]:.2f} ±" in table and len(stamps) == 4
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in stamps.items())


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("{dropout: [0.1, 2]}", "dropout is '2'"),
        ("{sed: [1]}", "did you mean seed"),
        ("{seed: 1}", "lists"),
        ("", "lists"),
    ],
)
def test_a_bad_grid_is_refused_before_any_run(cache, tmp_path, sweep, message):
    (tmp_path / "s.yaml").write_text(f"cache: {cache}\nout: {tmp_path}/grid\nsweep: {sweep}\n")
    with pytest.raises(UserError, match=message):
        run("nmt", "sweep", tmp_path / "s.yaml")
    assert not (tmp_path / "grid").exists()


def test_comparing_groups_seeds_and_tells_a_real_difference(swept, tmp_path):
    (tmp_path / "perfect.en").write_text("".join(f"{target}\n" for _, target in TEST_PAIRS))
    first, second, perfect = json.loads(run("nmt", "compare", swept, tmp_path / "perfect.en", "--json"))["systems"]
    expected = list(map(bleu_of, sorted(swept.glob("*weight=0.1,*"))))
    assert second["name"].endswith("distill.temperature=1,distill.weight=0.1") and len(first["runs"]) == 2
    assert second["scores"]["bleu"]["mean"] == pytest.approx(statistics.mean(expected))
    assert second["scores"]["bleu"]["deviation"] == pytest.approx(np.std(expected, ddof=1))
    assert perfect["scores"]["bleu"]["mean"] == pytest.approx(100) and perfect["scores"]["bleu"]["p_value"] < 0.01
    one = first["runs"][0]
    assert (
        json.loads(run("nmt", "compare", f"a={one}", f"b={one}", "--json"))["systems"][1]["scores"]["bleu"]["p_value"]
        == 1
    )


def test_names_and_sentences_stay_text(swept, tmp_path):
    one = next(swept.glob("*seed=1"))
    named = (f"a|b_50%<i>$\\x$={one}",)
    assert r"| a\|b\_50%\<i\>\$\\x\$ | 1 |" in " ".join(run("nmt", "compare", *named, "--format", "markdown").split())
    assert r"a\textbar{}b\_50\%\textless{}i" in run("nmt", "compare", *named, "--format", "latex")
    run("nmt", "compare", *named, swept, "--html", tmp_path / "page.html")
    page = lxml.html.parse(tmp_path / "page.html")
    assert f"Ein {HOSTILE}" in page.xpath("//td/text()") and not page.xpath("//script | //i")
    assert [source[:19] for source in page.xpath("//@src | //@href")] == ["data:image/svg+xml;"] * 2
    with pytest.raises(UserError, match="left alone"):
        run("nmt", "compare", one, "--html", one / "config.yaml")


def test_runs_with_different_test_sets_are_not_compared(swept, cache, tmp_path):
    train(tmp_path / "other", f"cache={cache}", "max_updates=1")
    with pytest.raises(UserError, match="different test sets"):
        run("nmt", "compare", swept, tmp_path / "other")


def test_a_file_is_scored_line_for_line_even_where_the_corpus_skips_one(tmp_path):
    sources, references = ["Eins.", "Zwei.", "Drei."], ["The first of the lines.", "", "And this is the third line."]
    own = ["The first of the rows.", "Skipped.", "And this is the third line."]
    for name, lines in (("de", sources), ("en", references), ("own", own), ("short", own[:1])):
        (tmp_path / name).write_text("\ufeff" + "\r\n".join(lines))
    corpus = (tmp_path / "de", tmp_path / "en", *DE_EN)
    scores = json.loads(run("nmt", "evaluate", tmp_path / "own", *corpus, "--json"))
    assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(own[::2], [references[::2]]).score)
    with pytest.raises(UserError, match="has 1 lines"):
        run("nmt", "evaluate", tmp_path / "short", *corpus)


def test_short_pairs_are_not_suspected_for_being_short(tmp_path):
    words = "Hund dog Katze cat Haus house Fehler Error Datei File Hilfe Help Buch book Tisch table Brot bread Auto car"
    single = list(zip(words.title().split()[::2], words.title().split()[1::2], strict=True))
    short = [(f"{one[0]}, {other[0]}", f"{one[1]}, {other[1]}") for one in single for other in single if one != other]
    corpus = write_tsv(tmp_path / "p.tsv", single + short + SAMPLE_PAIRS[:100])
    path = precompute(SMOL, tmp_path / "c", "--tail-rank", 0, corpus=corpus, limit=200)
    worst = json.loads(run("logit-cache", "report", path, "--json", "--worst", 20))["least_likely"]
    assert sum(row["line"] <= 100 for row in worst) <= 15


def test_the_caches_report_finds_misaligned_pairs_and_the_trainer_drops_them(tmp_path):
    pairs = [
        *SAMPLE_PAIRS[:17],
        (f"Ein {HOSTILE}", "Taxes bloom beneath nobody."),
        (SAMPLE_PAIRS[1][0], "Ships rust quickly."),
    ]
    path = precompute(SMOL, tmp_path / "c", "--tail-rank", 0, corpus=write_tsv(tmp_path / "p.tsv", pairs))
    report = json.loads(run("logit-cache", "report", path, "--json", "--html", tmp_path / "page.html"))
    assert {row["line"] for row in report["least_likely"][:2]} == {18, 19}
    rows = [pair.positions for pair in open_cache(path)]
    assert report["loss"] == pytest.approx(-np.concatenate([one.gold_log_prob for one in rows]).mean(), rel=1e-5)
    masses = np.exp(np.concatenate([one.top_log_probs for one in rows])).sum(axis=1)
    assert report["mass_by_k"][-1] == pytest.approx(masses.mean(), rel=1e-5)
    page = lxml.html.parse(tmp_path / "page.html")
    assert f"Ein {HOSTILE}" in page.xpath("//td/text()") and not page.xpath("//script")

    source = Source.open(Data(cache=path, drop_unlikely=0.1), None, None)
    assert [pair.line for block in source.training_blocks() for pair in block.pairs] == list(range(1, 18))
