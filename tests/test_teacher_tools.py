"""`teacher translate` and `teacher probe`."""

import json
import math
import re

import pytest
import torch

from cache_tools import UserError
from teacher_server.inspecting.probe_report import PromptReport, verdict
from teacher_server.prompting.prompts import Prompt
from teacher_server.prompting.templates import Template
from teacher_server.translating.replies import ReplyCheck, extract
from tests.support import DE_EN, SAMPLE_PAIRS, precompute, run, write_tsv
from tests.teachers import CONCISE, SMOL, Plain


def test_a_real_teacher_gives_just_the_translation():
    lines = run("teacher", "translate", *DE_EN, "--teacher", SMOL, stdin=b"Ich liebe dich.\n\nDas ist ein Buch.")
    assert lines.splitlines() == ["I love you.", "", "This is a book."]


@pytest.mark.parametrize(
    ("reply", "source", "closing", "expected"),
    [
        ('A dog." It means that', "Ein Hund.", '"', "A dog."),
        ('He said "yes"."\n', "Er sagte „ja“.", '"', 'He said "yes".'),
        ('He reads "Faust" in the park."', "Er liest Faust im Park.", '"', 'He reads "Faust" in the park.'),
        ('He said "hi" to me.', "Er sagte „hi“ zu mir.", '"', 'He said "hi" to me.'),
        ('他说"你好"然后走了。"', "He said hello and left.", '"', '他说"你好"然后走了。'),
        ('A 5" nail is long."', "Ein Nagel von 5 Zoll ist lang.", '"', 'A 5" nail is long.'),
        ('Er sagte „ja" und ging."', "He said yes and left.", '"', 'Er sagte „ja" und ging.'),
        ('"Faust" or "Hamlet"', "Faust oder Hamlet", "", '"Faust" or "Hamlet"'),
        ("It was translated at 10:30.", "Es wurde um halb elf übersetzt.", "", "It was translated at 10:30."),
        ("No closing mark\nMore", "Ohne", '"', "No closing mark"),
        ('The translation of the text is: "A dog."', "Ein Hund.", "", "A dog."),
        ("Here is the translation:\n", "Ein Hund.", "", ""),
        ("A translation: hard work.", "Eine Übersetzung: harte Arbeit.", "", "A translation: hard work."),
        ("The translation is good.", "Die Übersetzung ist gut.", "", "The translation is good."),
    ],
)
def test_extracting_the_translation(reply, source, closing, expected):
    assert extract(reply, source, closing) == expected


@pytest.mark.parametrize(
    ("reply", "source", "fault"),
    [
        ("A man with a hat and a hat and a hat and a hat.", "Ein Mann mit einem Hut und einem Schal.", "loops"),
        ("Translate the following from German: a dog", "Ein Hund bellt.", "repeats the prompt"),
        ("German: a dog barks", "Ein Hund bellt.", "repeats the prompt"),
        ("Ein Hund bellt sehr laut.", "Ein Hund bellt sehr laut.", "repeats the source"),
        ("Yes, which is a word that people use to say that they agree with someone.", "Ja.", "far too long"),
        ('The German word "Hund" means "dog".', "Ein Hund bellt.", "explains the source"),
        ("Microsoft Office", "Microsoft Office", None),
        ("It costs 1000000000 euros......", "Es kostet eine Milliarde Euro…", None),
        ("No no no no no no no!", "Nein nein nein nein nein nein nein!", None),
    ],
)
def test_telling_a_bad_reply(reply, source, fault):
    assert ReplyCheck(Prompt(Template.parse("concise"), ("de", "en"))).fault_of(reply, source) == fault


def test_a_bad_reply_is_tried_again_and_then_left_empty_and_counted(teacher, caplog):
    assert run("teacher", "translate", *DE_EN, "--teacher", teacher, stdin=b"Ja.\n\nNein.") == "\n\n\n"
    assert re.search(r"Left empty.*: line 1", caplog.text)


def test_translating_resumes_and_its_output_is_a_corpus(teacher, tmp_path):
    text, out = tmp_path / "mono.de", tmp_path / "mono.en"
    text.write_text("".join(f"{source}\n" for source, _ in SAMPLE_PAIRS[:4]) + "\n" + "x" * 5000 + "\nEin\u2028Hund\n")
    command = ("teacher", "translate", text, *DE_EN, "--teacher", teacher, "--out", out)
    run(*command)
    whole = out.read_text().split("\n")
    assert len(whole) == 8 and whole[4:6] == ["", ""]
    out.write_text(f"kept as it is\n{whole[1]}\ntorn li")
    run(*command)
    assert out.read_text().split("\n") == ["kept as it is", *whole[1:]]
    assert (
        json.loads(run("logit-cache", "corpus", text, out, *DE_EN, "--json").splitlines()[0])["target"]
        == "kept as it is"
    )
    with pytest.raises(UserError, match="temperature was"):
        run(*command, "--temperature", 1)
    with pytest.raises(UserError, match="left alone"):
        run(*command, "--out", text)


def test_the_probe_measures_what_a_plain_pass_does_and_rejects_a_random_teacher(teacher, tmp_path):
    pairs, plain = SAMPLE_PAIRS[:24], Plain(teacher)
    corpus = write_tsv(tmp_path / "p.tsv", pairs)
    result = json.loads(run("teacher", "probe", corpus, *DE_EN, "--teacher", teacher, "--json"))
    assert [report["prompt"] for report in result["prompts"]] == [
        "concise",
        "paper",
        "target-only",
        "labelled, 4 retrieved shots",
    ]
    logits = torch.cat([plain.logits(plain.chat(CONCISE.format(source)), target) for source, target in pairs])
    gold = torch.tensor([token for _, target in pairs for token in [*plain.ids(target), plain.tokenizer.eos_token_id]])
    bits = torch.nn.functional.cross_entropy(logits, gold, reduction="sum").item() / math.log(2)
    report = result["prompts"][0]
    assert report["bits_per_byte"] == pytest.approx(bits / sum(len(target.encode()) for _, target in pairs), rel=1e-4)
    assert report["gold_in_top_k"] == pytest.approx((logits.topk(32).indices == gold[:, None]).sum().item() / len(gold))
    info = json.loads(run("logit-cache", "info", precompute(teacher, tmp_path / "c", corpus=corpus), "--json"))
    assert report["projected_bytes"] == pytest.approx(info["bytes"], rel=0.3)
    assert not result["likely_to_help"] and "too weak in English" in result["verdict"]


@pytest.mark.parametrize(
    ("bits", "chrf", "helps"), [(0.8, 50, True), (1.45, 50, False), (0.8, 15, False), (0.8, 27, None)]
)
def test_the_verdict_needs_both_kinds_of_evidence(bits, chrf, helps):
    reports = [
        PromptReport("concise", bits, 0.9, chrf, 1, 1, 1, 32, 4),
        PromptReport("target-only", 1.5, 0.9, None, 1, 1, 1, 32),
    ]
    assert verdict(reports, "de")[0] is helps
