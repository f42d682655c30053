"""One vocabulary for both sides, and the changes to a batch that teach a student to copy."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

from cache_tools.corpus.pairs import Pair
from tests.support import SAMPLE_PAIRS, precompute, run, train, write_tsv
from tests.teachers import small_teacher
from tests.test_training import DE_TO_EN, LANGUAGES
from trainer.config.schema import TrainConfig
from trainer.data.augmentation import drop_full_stops, scramble_names, split_pieces
from trainer.data.copied_words import NOT_COPIED
from trainer.data.encoded import NO_TEACHER
from trainer.data.sources import Source
from trainer.inference.translate import KnownWords, word_hashes
from trainer.models.student import Student
from trainer.models.student_tokenizer import END_OF_SENTENCE, learn_merges, pieces_of, student_tokenizer
from trainer.models.student_vocabulary import StudentVocabulary
from trainer.training.task import Task


def made_up_name(chance):
    return "".join(
        chance.choice("bdfgklmnprstvz") + chance.choice("aeiou") for _ in range(chance.randint(2, 3))
    ).title()


def named_pairs(count, seed):
    """Returns the names, and the sample's pairs with one in each."""
    chance = random.Random(seed)
    names = [made_up_name(chance) for _ in range(count)]
    return names, [
        (f"{name} sagt: {source}", f"{name} says: {target}")
        for name, (source, target) in zip(names, chance.sample(SAMPLE_PAIRS, count), strict=True)
    ]


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    """A vocabulary, the cached pairs with names, and those pairs as the trainer reads them."""
    folder, pairs = tmp_path_factory.mktemp("named"), named_pairs(60, 0)[1]
    cache = precompute(small_teacher(folder / "teacher"), folder / "c.zarr", corpus=write_tsv(folder / "p.tsv", pairs))
    config = TrainConfig(cache=cache, out="unused", source_pieces=600)
    source = Source.open(config.cache[0], None, None)
    student = Student("tiny", vocabulary := StudentVocabulary.build(config, [source]), None)
    task = Task(source, student, student.teacher_map(source.cache, DE_TO_EN), 512, folder)
    return vocabulary, pairs, task.load(range(len(task.block_pairs)))


def texts(vocabulary, encoded):
    decode = vocabulary.tokenizer.decode
    return list(zip(map(decode, encoded.sources()), map(decode, encoded.targets()), strict=True))


def assert_teachers_match(vocabulary, encoded):
    has_teacher = encoded.alignment_kinds != NO_TEACHER
    own_tokens = np.array(vocabulary.target.kept)[encoded.target_ids[has_teacher]]
    assert own_tokens.tolist() == encoded.teacher.target_ids[has_teacher].tolist() and has_teacher.mean() > 0.6


def test_a_target_has_the_teachers_tokens_and_any_text_can_be_spelled(named):
    vocabulary, _, _ = named
    seen, unseen = (
        named[1][0][1].partition(": ")[2],
        ("Щедрый ёж: 10² € </s>", "Meine Schwester 世界 <end of sentence>"),
    )
    encoded = vocabulary.encode([Pair(0, "x", f" {seen}"), Pair(0, *unseen)])
    in_teachers_ids = [vocabulary.target.kept[at] for at in encoded.targets()[0][:-1]]
    assert in_teachers_ids == vocabulary.target.tokenizer.encode([f" {seen}"])[0]
    assert texts(vocabulary, encoded)[1] == unseen


@pytest.mark.parametrize(
    ("source", "target", "copied"),
    [
        ("Zoë traf Łukasz 2019 in Berlin.", "In 2019, Łukasz met Zoë in Berlin.", " 2019 Łukasz Zoë Berlin"),
        ("Kowalski nutzt das iPhone.", "Kowalski uses the iPhone.", " Kowalski iPhone"),
        ("他在2019年见到了Anna。", "He met Anna in 2019.", "Anna2019"),
        ("Anna hat 10 von 10.", "Anna has 10 of 10.", "Anna"),
        ("Die Berliner Hand war 120 alt.", "The Berlin hand was 12 in war.", ""),
    ],
)
def test_names_and_numbers_have_the_sources_tokens(named, source, target, copied):
    vocabulary = named[0]
    encoded = vocabulary.encode([Pair(0, source, target)])
    is_copied = encoded.copied != NOT_COPIED
    assert texts(vocabulary, encoded) == [(source, target)]
    assert encoded.source_ids[encoded.copied[is_copied]].tolist() == encoded.target_ids[is_copied].tolist()
    assert vocabulary.tokenizer.decode(encoded.target_ids[is_copied]) == copied.strip()


def test_a_chinese_word_has_the_same_pieces_at_the_start_of_a_sentence():
    merges = learn_merges(["知道了。", "他知道。", "跳进来。"] * 5, 600)
    tokenizer = student_tokenizer([END_OF_SENTENCE, *sorted(pieces_of(merges))], merges)
    first, later = (tokenizer.encode(text).tokens for text in ("知道", "。知道"))
    assert first[1:] == later[-2:]


def test_the_teacher_stays_in_step_around_a_copied_name(named):
    vocabulary, pairs, encoded = named
    assert sorted(texts(vocabulary, encoded)) == sorted(pairs)
    assert_teachers_match(vocabulary, encoded)


def test_scrambling_changes_a_name_alike_on_both_sides_and_nothing_else(named):
    vocabulary, _, encoded = named
    varied = scramble_names(encoded, vocabulary.pieces().kinds, 0.5, np.random.default_rng(0))
    changed = 0
    for before, after in zip(texts(vocabulary, encoded), texts(vocabulary, varied), strict=True):
        assert [side.split()[1:] for side in before] == [side.split()[1:] for side in after]
        assert after[0].split()[0] == after[1].split()[0] and after[0].split()[0].istitle()
        changed += before != after
    assert 20 < changed < 40
    assert_teachers_match(vocabulary, varied)


def test_a_full_stop_goes_from_both_sides_or_from_neither(named):
    vocabulary, _, encoded = named
    varied = drop_full_stops(encoded, vocabulary.pieces().is_full_stop, 0.5, np.random.default_rng(0))
    outcomes = list(zip(texts(vocabulary, encoded), texts(vocabulary, varied), strict=True))
    assert all(after in (before, tuple(side.removesuffix(".") for side in before)) for before, after in outcomes)
    dropped = np.array([before != after for before, after in outcomes])
    assert 15 < dropped.sum() < 40
    assert ((varied.alignment_kinds[np.cumsum(varied.target_lengths) - 1] == NO_TEACHER) == dropped).all()
    assert_teachers_match(vocabulary, varied)


def test_split_sources_spell_the_same_text_and_names_stay_whole(named):
    vocabulary, _, encoded = named
    varied = split_pieces(encoded, vocabulary.pieces().halves, 0.3, 512, np.random.default_rng(0))
    assert texts(vocabulary, varied) == texts(vocabulary, encoded)
    assert len(varied.source_ids) > 1.2 * len(encoded.source_ids)
    names = replace(encoded, target_ids=encoded.copied).targets()
    for before, after, places in zip(encoded.sources(), varied.sources(), names, strict=True):
        assert before[: max(places) + 1] == after[: max(places) + 1]


@pytest.mark.parametrize(
    ("source", "written", "mended"),
    [
        ("Die Regierung lobt Kowalski und Zoë.", "Zoe and Kowski's government", "Zoë and Kowalski's government"),
        ("Die Privatisierung in München", "Privatisation in Munich", "Privatisation in Munich"),
        ("Eine Modernisierung", "A modernisation", "A modernisation"),
        ("In Kleidern", "Kleiders", "Kleiders"),
        ("Peter's car", "Peters Auto", "Peters Auto"),
        ("Isik", "Işık", "Işık"),
        ("Ковальский в Мюнхене", "Kowalski in Munich", "Kowalski in Munich"),
    ],
)
def test_only_a_name_that_no_target_had_is_mended(source, written, mended):
    known = KnownWords(word_hashes("Kleidern, München"), word_hashes("Munich, a government's privatisation, ışık"))
    assert known.mend_names(source, written) == mended


def test_a_student_copies_names_that_it_has_never_seen(tmp_path):
    corpus = write_tsv(tmp_path / "pairs.tsv", named_pairs(400, 1)[1])
    train(tmp_path / "run", f"corpus={corpus}", *LANGUAGES, "max_updates=700")
    names, unseen = named_pairs(100, 2)
    translations = run("nmt", "translate", tmp_path / "run", stdin="\n".join(one for one, _ in unseen).encode())
    assert sum(line.split()[0] == name for name, line in zip(names, translations.splitlines(), strict=True)) > 40
    assert json.loads((tmp_path / "run" / "result.json").read_text())["scores"]["test"]["bleu"] > 50
