"""`logit-cache clean`."""

import pytest

from cache_tools import UserError
from tests.support import DE_EN, SAMPLE_PAIRS, json_lines, run, write_tsv

GOOD = list(dict.fromkeys(SAMPLE_PAIRS))[:200]
BAD = {
    "duplicate": GOOD[0],
    "identical sides": ("The file could not be opened.", "The file could not be opened."),
    "length ratio": ("Ja.", "Yes, and then all of us went down to the river to look for the little dog."),
    "placeholders differ": ("%s hat %d Dateien kopiert.", "%s has copied the files."),
    "numbers differ": ("Das Haus wurde 1984 gebaut.", "The house was built in 1948."),
    "wrong language": (
        "Meine Schwester will morgen mit dem Zug in die Stadt fahren.",
        "Ma sœur veut prendre le train demain pour aller à la ville.",
    ),
}
LOOK_BAD = [
    ("Microsoft Office", "Microsoft Office"),
    ("Es kostet 12.500 Euro.", "It costs 12,500 euros."),
    ("Wir essen um 20 Uhr.", "We eat at 8 pm."),
    ("%2$s von %1$d", "%d of %s"),
    ("Es sind 50% der Kinder.", "It is 50 percent of the children."),
]


def test_it_drops_and_lists_each_kind_of_bad_pair_and_keeps_the_rest(tmp_path):
    corpus, out = write_tsv(tmp_path / "p.tsv", [*GOOD, *BAD.values(), *LOOK_BAD]), tmp_path / "clean.jsonl"
    printed = run("logit-cache", "clean", corpus, *DE_EN, "--out", out)
    assert [(row["source"], row["target"]) for row in json_lines(out)] == GOOD + LOOK_BAD
    listed = [(row["line"], row["reason"]) for row in json_lines(tmp_path / "clean.dropped.jsonl")]
    assert listed == list(enumerate(BAD, len(GOOD) + 1))
    assert all(f"1  {reason}" in printed for reason in BAD)
    assert run("logit-cache", "clean", corpus, *DE_EN, "--out", out) == printed


def test_a_language_that_the_identifier_lacks_loses_nothing(tmp_path):
    corpus, out = write_tsv(tmp_path / "p.tsv", GOOD), tmp_path / "clean.jsonl"
    run("logit-cache", "clean", corpus, "--source-lang", "pdc", "--target-lang", "en", "--out", out)
    assert len(json_lines(out)) == len(GOOD)


def test_it_writes_over_neither_its_input_nor_another_file(tmp_path):
    corpus, out = write_tsv(tmp_path / "p.tsv", GOOD), tmp_path / "clean.jsonl"
    run("logit-cache", "clean", corpus, *DE_EN, "--out", out)
    (other := tmp_path / "mine.jsonl").write_text("mine")
    for source, destination in ((out, out), (corpus, other)):
        with pytest.raises(UserError, match="left alone"):
            run("logit-cache", "clean", source, *DE_EN, "--out", destination)
    assert other.read_text() == "mine"
