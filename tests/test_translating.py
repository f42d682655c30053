"""`nmt translate`: what surrounds the network, and how it is run."""

import json
import os
import random
from xml.etree import ElementTree

import pytest
import torch

import stillhouse
from cache_tools import UserError
from tests.support import DE_EN, SAMPLE_PAIRS, run, shell, write_tsv
from trainer.inference.loading import open_translator
from trainer.inference.translate import Sentence, SpanFinder, split_sentences

SOURCES = [source for source, _ in SAMPLE_PAIRS[-60:]]
# None is a part of another.
PRINTF = ["%s", "%d", "%05.2f", "%lu"]
OTHERS = ["%7", "%2$s", "%(user)s", "{name}", "{{ count }}", "${VAR}", "$HOME", "https://example.org/a?b=1", "<br/>"]
OTHERS += [
    "info@example.com",
    "/etc/hosts",
    "~/.config/app",
    r"C:\Users\me",
    "docs/index.html",
    "🎉",
    "👩🏽\u200d🚀",
    "🇩🇪",
]
OTHERS += ["26848", "404", "10²"]


@pytest.fixture(scope="module")
def translator(learned):
    return stillhouse.Translator(learned)


def with_spans(sentence, chance):
    words = sentence.split()
    for span in chance.choices(PRINTF + OTHERS, k=chance.randint(1, 4)):
        words.insert(chance.randint(0, len(words)), span)
    start, stop = 0, len(words) - 1
    for tag in chance.sample(['a href="x. Y"', "b", "i"], chance.randint(0, 3)):
        start, stop = sorted(chance.choices(range(start, stop + 1), k=2))
        words[start : stop + 1] = (f"<{tag}>" + "\0".join(words[start : stop + 1]) + f"</{tag[0]}>",)
        stop = min(stop, len(words) - 1)
    return " ".join(words).replace("\0", " ")


def assert_spans_survive(source, translation):
    assert [translation.count(span) for span in PRINTF + OTHERS] == [source.count(span) for span in PRINTF + OTHERS]
    in_order = [sorted((span for span in PRINTF if span in text), key=text.index) for text in (source, translation)]
    trees = [ElementTree.fromstring(f"<p>{text}</p>") for text in (source, translation)]
    tags = [[(one.tag, one.attrib, len(one)) for one in tree.iter()] for tree in trees]
    assert in_order[0] == in_order[1] and tags[0] == tags[1]


def test_spans_survive_a_student_that_has_never_seen_one(translator):
    chance = random.Random(0)
    sources = [with_spans(source, chance) for source in SOURCES * 10]
    for source, translation in zip(sources, translator.translate(sources), strict=True):
        assert_spans_survive(source, translation)
        assert translation != source


def test_spans_survive_whatever_the_network_writes():
    chance, find = random.Random(1), SpanFinder({}, len)
    pieces = [
        *PRINTF,
        *(f" {span} " for span in OTHERS[:-3]),
        "<b>",
        "</i>",
        "dog",
        "狗",
        "7",
        ".",
        ",",
        "%",
        "/",
        "{",
        "}",
        "s",
        *" " * 30,
    ]
    for _ in range(3000):
        source = with_spans(chance.choice(SOURCES), chance)
        sentence, written = Sentence(source, find, lambda text, _: text), chance.choices(pieces, k=chance.randrange(20))
        phrases = {number: chance.choice(pieces) for number in sentence.tagged_phrases()}
        assert_spans_survive(source, sentence.restore("".join(written).strip(), phrases))


@pytest.mark.parametrize(
    ("source", "written", "expected"),
    [
        ("Zeile %2 von %1", "%1, line %2", "%1, line %2"),
        ("%s hat %d Fehler", "%d errors in %s %s", "%s errors in %d"),
        ("Es kostet 26.848 Euro.", "It costs 26,848 euros.", "It costs 26,848 euros."),
        ("Es kostet 26848 Euro.", "It costs 20848 euros.", "It costs 26848 euros."),
        ("Es sind 1,5 Meter.", "It is 15 metres.", "It is 1,5 metres."),
        ("यह २० है", "It is 20", "It is 20"),
        ("Es ist 10², nicht 102.", "It is 102, not 102.", "It is 10², not 102."),
        ("Siehe www.example.org.", "See %s.", "See www.example.org."),
        ("Siehe www.example.org.", "见%s了。", "见 www.example.org 了。"),
        ("Gut gemacht 🎉!", "Well done!", "Well done 🎉!"),
        ("DATEI %s FEHLT", "File %s is missing", "FILE %s IS MISSING"),
        ("Eine 20%ige und/oder starke Lösung", "A 20% and/or strong one", "A 20% and/or strong one"),
        ("Die <b>Datei</b> jetzt löschen", "Now delete the file", "Now delete the <b>file</b>"),
    ],
)
def test_what_the_network_wrote_is_mended(source, written, expected):
    sentence = Sentence(source, SpanFinder({}, len), lambda text, _: text)
    assert sentence.restore(written, dict.fromkeys(sentence.tagged_phrases(), "A file.")) == expected


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("de", ["Er kam z. B. am 3. Mai.", "Siehe www.example.org.", "Es fehlt %s.", "Gut!"]),
        ("zh-TW", ["你好。", "是嗎？"]),
        ("hi", ["यह घर है।", "वह गाड़ी है।"]),
    ],
)
def test_sentences_are_split(language, sentences):
    assert split_sentences(("" if language == "zh-TW" else " ").join(sentences), language)[1::2] == sentences


def test_a_paragraph_keeps_its_sentences_and_its_spacing(translator):
    layout = "  <p>{} {}</p>\r\n\n{}\t{}  {} 🎉 "
    assert translator.translate(layout.format(*SOURCES)) == layout.format(*translator.translate(SOURCES[:5]))
    nothing = ["", " ", "---", "%1 (%2)", "https://example.org/a?b=1", "<br/> 12:30"]
    assert translator.translate(nothing) == nothing


def test_unusual_capitals_translate_like_ordinary_text(translator):
    ordinary = translator.translate(SOURCES)
    for change, expected in ((str.upper, list(map(str.upper, ordinary))), (str.title, ordinary), (str.lower, ordinary)):
        assert sum(map(str.__eq__, translator.translate(list(map(change, SOURCES))), expected, strict=True)) > 50


def test_a_glossary_fixes_terms(learned, tmp_path):
    terms = [("Hund", "Doggo™"), ("großer Hund", "hound")]
    options = ("--glossary", write_tsv(tmp_path / "terms.tsv", terms))
    output = run("nmt", "translate", learned, *options, stdin="Der HUND.\nEin großer Hund.\nHunde\nHund:".encode())
    found = [[target for _, target in terms if target in line] for line in output.splitlines()]
    assert found == [["Doggo™"], ["hound"], [], ["Doggo™"]] and output.endswith("\nDoggo™:\n")
    write_tsv(tmp_path / "terms.tsv", [*terms, ("hund", "dog")])
    with pytest.raises(UserError, match="line 3: 'hund' has a second translation"):
        run("nmt", "translate", learned, *options)


def test_lost_numbers_and_placeholders_are_counted(tmp_path):
    corpus = write_tsv(tmp_path / "p.tsv", [("%s hat 1.200 von 7", "%s has 1,200 of 7"), ("<b>{a}</b>", "<b>{a}</b>")])
    (tmp_path / "theirs.en").write_text("%d has 1200 of 1\n<b>{a}\n")
    scores = json.loads(run("nmt", "evaluate", tmp_path / "theirs.en", corpus, *DE_EN, "--json"))
    assert [scores[key] for key in ("lost_numbers", "numbers", "lost_placeholders", "placeholders")] == [1, 2, 2, 4]


def test_int8_changes_the_scores_a_little_and_the_translations_hardly(learned):
    lines = "\n".join(source for source, _ in SAMPLE_PAIRS[-100:]).encode()
    exact, rounded = (
        [line.split("\t") for line in run("nmt", "translate", learned, "--n-best", 2, *more, stdin=lines).splitlines()]
        for more in ([], ["--int8"])
    )
    assert (
        exact != rounded and sum(one[2] == other[2] for one, other in zip(exact[::2], rounded[::2], strict=True)) > 85
    )


def test_several_cores_translate_alike(learned):
    lines = "\n".join(source for source, _ in SAMPLE_PAIRS[-150:])
    on_three = shell("nmt", "translate", learned, input=lines, env=os.environ | {"OMP_NUM_THREADS": "3"})
    assert on_three.stdout == run("nmt", "translate", learned, stdin=lines.encode())


def test_decoding_leaves_torch_its_threads(learned):
    torch.set_num_threads(3)
    try:
        open_translator(learned).translate([SAMPLE_PAIRS[0][0]])
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(1)


def test_one_line_out_for_each_line_in(learned):
    source = SAMPLE_PAIRS[0][0]
    lines = [f"\ufeff{source}\r", "", "Ein\rHund\x85bellt\u2028laut.", " ", f"{source} " * 150, source]
    output = run("nmt", "translate", learned, stdin="\n".join(lines).encode()).splitlines()
    assert [bool(line) for line in output] == [True, False, True, True, True, True] and output[0] == output[-1]
    ranked = [
        line.split("\t") for line in run("nmt", "translate", learned, "--n-best", 3, stdin=source.encode()).splitlines()
    ]
    assert ranked[0][2] == output[0] and len({text for _, _, text in ranked}) == 3
    assert sorted(ranked, key=lambda row: -float(row[1])) == ranked
