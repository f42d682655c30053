"""`teacher expand` with a real teacher, and the shots that it retrieves."""

import secrets

import pytest

from cache_tools import UserError
from cache_tools.corpus.pairs import Corpus, Pair
from teacher_server import api
from teacher_server.prompting.retrieval import ShotIndex
from teacher_server.translating.local_writer import LocalWriter
from tests.serving import Server
from tests.support import DE_EN, SAMPLE_PAIRS, json_lines, run, shell, write_tsv
from tests.teachers import SMOL

TRAIN, VALID = SAMPLE_PAIRS[:60], SAMPLE_PAIRS[60:70]
GERMAN = [source for source, _ in SAMPLE_PAIRS[100:106]]
ENGLISH = [target for _, target in SAMPLE_PAIRS[200:206]]


def shots(pairs, sentence, count):
    index = ShotIndex(Corpus((Pair(0, source, "-") for source in pairs), "pairs"))
    return [shot.source for shot in index.shots_for(sentence, count)]


def test_shots_cover_the_sentences_words_and_never_give_its_answer_away():
    sentence = "Der rote Hund jagt heute einen Igel"
    copies = ["der rote Hund jagt heute einen Igel!", "Der rote Hund jagt morgen einen Igel"]
    others = ["Der rote Hund jagt gern", "Der rote Hund jagt nie viel", "Igel schlafen lange", "Es regnet"]
    assert shots(copies + others, sentence, 2) == ["Igel schlafen lange", "Der rote Hund jagt gern"]
    assert shots(["我喜欢猫", "今天下雨", "他在看书"], "猫在哪里", 3)[0] == "今天下雨"


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """Both texts also have a held-out sentence, a near copy of one, and a sentence of the corpus."""
    folder = tmp_path_factory.mktemp("texts")
    for side, (name, lines) in enumerate((("mono.de", GERMAN), ("mono.en", ENGLISH))):
        (folder / name).write_text("\n".join([*lines, VALID[0][side], VALID[1][side].upper(), TRAIN[0][side]]))
    data = [write_tsv(folder / "p.tsv", TRAIN), "--valid", write_tsv(folder / "v.tsv", VALID), *DE_EN]
    return ["teacher", "expand", *data, "--source-text", folder / "mono.de", "--target-text", folder / "mono.en"]


LOCAL = ("--teacher", SMOL, "--dtype", "float32", "--shots", 2)


@pytest.fixture(scope="module")
def expanded(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("expanded") / "more.jsonl"
    return run(*command, *LOCAL, "--out", out), json_lines(out)


def test_text_is_translated_both_ways_and_marked_and_held_out_sentences_stay_out(expanded):
    printed, rows = expanded
    forward, backward = ([row for row in rows if row["origin"] == f"teacher-{side}"] for side in ("target", "source"))
    assert len(forward) >= 3 and {row["source"] for row in forward} <= set(GERMAN)
    assert len(backward) >= 3 and {row["target"] for row in backward} <= set(ENGLISH)
    assert len(forward) + len(backward) == len(rows)
    assert "4  dropped: close to a held-out sentence" in printed and "2  dropped: near-duplicate" in printed


def test_it_resumes_without_asking_for_a_sentence_twice(command, expanded, tmp_path, monkeypatch):
    translate, asked = LocalWriter.translate, []

    def stop_once(writer, batch):
        asked.append(batch.sentences)
        if len(asked) == 3:
            raise InterruptedError
        return translate(writer, batch)

    monkeypatch.setitem(api._WRITING_BATCHES, "cpu", 3)
    monkeypatch.setattr(LocalWriter, "translate", stop_once)
    with pytest.raises(InterruptedError):
        run(*command, *LOCAL, "--out", out := tmp_path / "more.jsonl")
    assert not out.exists()
    assert run(*command, *LOCAL, "--out", out) == run(*command, *LOCAL, "--out", out)
    assert len(asked) == 5 and len(json_lines(out)) >= 6
    with pytest.raises(UserError, match="synthetic was"):
        run(*command, *LOCAL, "--out", out, "--synthetic", 5)


def test_a_service_and_a_cluster_write_the_same_pairs(command, expanded, tmp_path, monkeypatch):
    invent = [*command[:-4], "--synthetic", 4, "--shots", 1]
    with Server(SMOL, tmp_path / "store", "--dtype", "float32") as server:
        run(*command, "--shots", 2, "--server", server.url, "--out", tmp_path / "served.jsonl")
        run(*invent, "--server", server.url, "--out", tmp_path / "invented.jsonl")
    invented = json_lines(tmp_path / "invented.jsonl")
    assert 1 <= len(invented) <= 4 and {row["target"] for row in invented}.isdisjoint(dict(TRAIN + VALID).values())
    assert {row["origin"] for row in invented} == {"teacher-target"}
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    ended = shell(*command, *LOCAL, "--ray", "local", "--out", tmp_path / "spread.jsonl")
    assert ended.returncode == 0, ended.stderr
    assert json_lines(tmp_path / "served.jsonl") == json_lines(tmp_path / "spread.jsonl") == expanded[1]


def test_text_in_the_other_language_is_refused(command, tmp_path):
    with pytest.raises(UserError, match=r"mono\.en is not German"):
        run(*command, "--source-text", command[-1], *LOCAL, "--out", tmp_path / "more.jsonl")
