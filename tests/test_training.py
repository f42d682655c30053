"""Training, translating and exporting through the real commands."""

import json
import os
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
import sacrebleu
import torch
import yaml
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cache_tools import UserError
from tests.support import SAMPLE, SAMPLE_PAIRS, precompute, run, shell, train, tree, write_tsv
from tests.teachers import small_teacher
from trainer.config.file import load_config
from trainer.config.schema import Data, TrainConfig, Training
from trainer.data.batch import micro_batches
from trainer.data.encoded import NO_TEACHER, Encoded
from trainer.data.sources import Direction, Source
from trainer.evaluation.scoring import bleu_metric
from trainer.models.student import SIZES, Student
from trainer.models.student_vocabulary import StudentVocabulary
from trainer.models.transformer import Shape, Transformer, dropout
from trainer.training import stream
from trainer.training.task import Task
from trainer.training.updater import MicroBatch, Updater

CPU, DE_TO_EN = torch.device("cpu"), Direction("de", "en")
LANGUAGES = ("source_lang=de", "target_lang=en")


def rebuilt(run_folder):
    vocabulary = StudentVocabulary.load(run_folder / "vocabulary")
    student = Student("tiny", vocabulary, None)
    model = student.new_model()
    model.load_state_dict(load_file(run_folder / "weights.safetensors"))
    return vocabulary, student, model


def test_a_small_task_is_learned(learned, tmp_path):
    unseen = SAMPLE_PAIRS[-100:]
    translations = run(
        "nmt", "translate", learned, stdin="\n".join(source for source, _ in unseen).encode()
    ).splitlines()
    expected = sacrebleu.corpus_bleu(translations, [[target for _, target in unseen]]).score
    scores = json.loads(run("nmt", "evaluate", learned, write_tsv(tmp_path / "test.tsv", unseen), "--json"))
    assert scores["bleu"] == pytest.approx(expected) and expected > 60
    assert "tok:13a" in scores["bleu_signature"] and scores["chrf"] > 70


def test_the_run_folder(learned):
    validations = [json.loads(line) for line in (learned / "metrics.jsonl").read_text().splitlines()]
    best = sorted(validations, key=lambda row: (-row["bleu"], row["loss"]))[:5]
    kept = sorted((learned / "checkpoints").glob("update-*"))
    assert len(validations) > 5 and [int(path.stem[7:]) for path in kept] == sorted(row["update"] for row in best)
    chosen = json.loads((learned / "result.json").read_text())["training"]["chosen"]
    averaged = [load_file(path)["target_embedding.weight"] for path in kept if int(path.stem[7:]) in chosen]
    final = load_file(learned / "weights.safetensors")["target_embedding.weight"]
    torch.testing.assert_close(final, torch.stack(averaged).mean(dim=0))
    board = EventAccumulator(str(learned / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("valid/de-en/bleu")] == pytest.approx(
        [v["bleu"] for v in validations]
    )
    assert load_config(TrainConfig, learned / "config.yaml").model == "tiny"


def test_base_is_the_papers_size():
    assert (
        round(sum(weight.numel() for weight in Transformer(Shape(*SIZES["base"], 128_256, 16_000)).parameters()) / 1e6)
        == 118
    )


def test_dropout_keeps_its_share_and_its_mean():
    dropped = dropout(torch.ones(999, 501), 0.3)
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


@pytest.fixture
def task(learned, tmp_path):
    source = Source.open(Data(cache=learned.parent / "cache.zarr"), None, None)
    student = rebuilt(learned)[1]
    return Task(source, student, student.teacher_map(source.cache, DE_TO_EN), 512, tmp_path)


def test_an_epoch_streams_every_pair_once_with_its_own_teacher(task, monkeypatch):
    monkeypatch.setattr(stream, "WINDOW_BLOCKS", 3)
    mixture = stream.Mixture([task], Training(batch_tokens=200))
    kept, orders = torch.tensor(task.teacher._tables["column_of"]), []
    for epoch in range(2):
        updates = range(epoch * mixture.updates_per_epoch, (epoch + 1) * mixture.updates_per_epoch)
        pairs = Encoded.concatenate([part for update in updates for _, part in mixture.update(update)])
        has_teacher = pairs.alignment_kinds != NO_TEACHER
        assert kept[pairs.teacher.target_ids[has_teacher]].tolist() == pairs.target_ids[has_teacher].tolist()
        assert has_teacher.mean() > 0.95
        orders.append([tuple(pairs.select([at]).source_ids) for at in range(len(pairs))])
        assert len(mixture.streams[0]._window.pairs) < len(pairs) / 2
    assert len(set(orders[0])) == 700 and Counter(orders[0]) == Counter(orders[1]) and orders[0] != orders[1]
    ((_, jumped),) = stream.Mixture([task], Training(batch_tokens=200)).update(updates[-1])
    assert tuple(jumped.select([len(jumped) - 1]).source_ids) == orders[1][-1]


def test_accumulation_and_checkpointing_leave_the_gradient_as_it_is(learned, task):
    ((_, pairs),) = stream.Mixture([task], Training(batch_tokens=300)).update(0)
    moments = []
    for most_tokens, recompute in [(9999, False), (60, True)]:
        updater = Updater(
            rebuilt(learned)[2], Training(dropout=0, precision="float32", gradient_checkpointing=recompute), CPU
        )
        batches = [MicroBatch(batch, task.teacher) for batch in micro_batches(pairs, task.start_id, most_tokens, CPU)]
        updater.update(0, batches, len(pairs.target_ids))
        moments.append([state["exp_avg"] for state in updater.optimiser.state.values()])
    torch.testing.assert_close(*moments, atol=1e-6, rtol=1e-3)


def test_the_moving_average_follows_the_weights(learned, task):
    ((_, pairs),) = stream.Mixture([task], Training(batch_tokens=50)).update(0)
    updater = Updater(rebuilt(learned)[2], Training(moving_average=4, learning_rate=0.1), CPU)
    before = updater.model.target_embedding.weight.clone()
    updater.update(100, [MicroBatch(batch, None) for batch in micro_batches(pairs, task.start_id, 999, CPU)], 50)
    expected = 0.75 * before + 0.25 * updater.model.target_embedding.weight
    torch.testing.assert_close(updater.averaged.target_embedding.weight, expected)
    assert (expected - before).abs().mean() > 0.01


def test_distilling_moves_the_student_towards_the_teacher(cache, tmp_path):
    def final_kl(name, weight):
        train(tmp_path / name, f"cache={cache}", f"distill.weight={weight}", "max_updates=60", "warmup=10")
        return EventAccumulator(str(tmp_path / name / "tensorboard")).Reload().Scalars("train/kl")[-1].value

    assert final_kl("strong", 5) < 0.7 * final_kl("weak", 0.001)


def test_more_epochs_continue_a_run_and_other_changes_are_refused(cache, tmp_path):
    settings = (f"cache={cache}", "validate_every=2", "keep_checkpoints=1", "batch_sentences=18")
    train(tmp_path / "straight", *settings, "epochs=2")
    first = train(tmp_path / "run", *settings, "epochs=1")
    before = tree(tmp_path / "run" / "checkpoints")
    assert train(tmp_path / "run", *settings, "epochs=1", "micro_batch_tokens=64", "device=cpu") == first
    for change in ("seed=2", "distill.weight=1", "learning_rate=0.1"):
        with pytest.raises(UserError, match=f"{change.partition('=')[0]} was"):
            train(tmp_path / "run", *settings, "epochs=2", change)
    assert tree(tmp_path / "run" / "checkpoints") == before
    train(tmp_path / "run", *settings, "epochs=2", f"cache={shutil.copytree(cache, tmp_path / 'moved.zarr')}")
    assert (tmp_path / "run" / "metrics.jsonl").read_text() == (tmp_path / "straight" / "metrics.jsonl").read_text()
    assert tree(tmp_path / "run" / "model") == tree(tmp_path / "straight" / "model")
    with pytest.raises(UserError, match="epochs"):
        train(tmp_path / "run", *settings, "epochs=1")
    shutil.rmtree(tmp_path / "run" / "checkpoints")
    with pytest.raises(UserError, match="checkpoints are gone"):
        train(tmp_path / "run", *settings, "epochs=3")
    assert "Exported" in run("nmt", "export", tmp_path / "run", tmp_path / "export")


def test_early_stopping_on_loss(cache, tmp_path):
    train(
        tmp_path / "run",
        f"cache={cache}",
        "stop_on=loss",
        "patience=2",
        "validate_every=2",
        "warmup=0",
        "learning_rate=0.03",
    )
    losses = [json.loads(line)["loss"] for line in (tmp_path / "run" / "metrics.jsonl").read_text().splitlines()]
    assert losses.index(min(losses)) == len(losses) - 3


def test_a_loss_that_is_not_finite_stops_the_run_and_spares_its_checkpoint(cache, tmp_path):
    settings = (f"cache={cache}", "learning_rate=1e38", "warmup=1" + "0" * 25, "validate_every=1")
    with pytest.raises(UserError, match="finite"):
        train(tmp_path / "run", *settings)
    saved = load_file(tmp_path / "run" / "checkpoints" / "resume.safetensors")
    assert all(tensor.isfinite().all() for tensor in saved.values())


def test_a_baseline_holds_out_the_same_pairs_and_trains_on_none_of_them(teacher, cache, tmp_path):
    twice = write_tsv(tmp_path / "twice.tsv", SAMPLE_PAIRS[:60] * 2)
    train(tmp_path / "distilled", f"cache={cache}", "epochs=1")
    train(tmp_path / "plain", f"corpus={twice}", *LANGUAGES, f"target_tokenizer={teacher}", "epochs=1")
    for name in ("valid.jsonl", "test.jsonl"):
        sets = [(tmp_path / one / name).read_text().splitlines() for one in ("distilled", "plain")]
        assert [json.loads(line)["source"] for line in sets[0]] == [json.loads(line)["source"] for line in sets[1]]
    assert json.loads((tmp_path / "plain" / "result.json").read_text())["overlap"] == {"valid": 0, "test": 0}
    kept = [(tmp_path / one / "vocabulary" / "kept_tokens.json").read_text() for one in ("distilled", "plain")]
    assert kept[0] == kept[1]


def test_several_caches_with_weights_and_a_sample(teacher, cache, tmp_path, caplog):
    more = precompute(
        teacher, tmp_path / "more.zarr", "--prompt", "paper", corpus=write_tsv(tmp_path / "p.tsv", SAMPLE_PAIRS[60:])
    )
    valid = write_tsv(tmp_path / "valid.tsv", SAMPLE_PAIRS[-3:])
    caplog.set_level("INFO")
    train(tmp_path / "run", f"cache=[{cache}, {{cache: {more}, weight: 3, sample: 20}}]", f"valid={valid}", "epochs=3")
    assert f"{more}: 20 pairs" in caplog.text
    repeats = [float(times) for times in re.findall(r"is seen (\S+) times", caplog.text)]
    assert repeats[1] / repeats[0] == pytest.approx(3, rel=0.02)
    other = small_teacher(tmp_path / "other")
    (other / "tokenizer.json").write_text((other / "tokenizer.json").read_text().replace("<turn>", "<role>"))
    with pytest.raises(UserError, match="different tokenizers"):
        train(tmp_path / "mixed", f"cache=[{cache}, {precompute(other, tmp_path / 'other.zarr', limit=9)}]")


def test_a_tag_marks_only_what_is_trained_on(cache):
    source = Source.open(Data(cache=cache, tagged=True, limit=1), None, None)
    assert [pair.source for pair in next(source.training_blocks()).pairs] == [f"^ {SAMPLE_PAIRS[0][0]}"]
    assert [pair.source for pair in source.pairs()] == [SAMPLE_PAIRS[0][0]]
    assert source.identity != Source.open(Data(cache=cache, limit=1), None, None).identity


def test_a_folder_that_is_not_a_run_is_left_alone(tmp_path):
    (tmp_path / "mine" / "model").mkdir(parents=True)
    (tmp_path / "mine" / "model" / "thesis.txt").write_text("years of work")
    with pytest.raises(UserError, match="left alone"):
        train(tmp_path / "mine", f"corpus={SAMPLE}", *LANGUAGES)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("epoch=3", r"unknown key epoch \(did you mean epochs"),
        ("distill.lambda=1", "unknown key distill.lambda"),
        ("dropout=1", "dropout is '1'"),
        ("corpus=a.tsv", "either cache"),
        ("layout=mbart-50", "no effect"),
        ("epochs", "not an override"),
    ],
)
def test_bad_configs(tmp_path, override, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path / "run", "cache=c.zarr", override)


@pytest.mark.parametrize(
    ("command", "settings", "message"),
    [
        ("train", "cache: absent.zarr", "absent.zarr does not exist"),
        ("train", f"corpus: {SAMPLE}, source_lang: de, target_lang: en, test: [a, b]", "a cannot be read"),
        ("train-lm", f"text: {SAMPLE}, device: gpu", "The device is 'gpu'"),
        (
            "pivot",
            f"source_lang: de, target_lang: cs, to_pivot: {SAMPLE}, from_pivot: {{corpus: {SAMPLE}, valid: v}}",
            "v cannot",
        ),
    ],
)
def test_a_missing_input_is_refused_without_importing_torch(tmp_path, command, settings, message):
    (tmp_path / "c.yaml").write_text(f"{{out: run, {settings}}}")
    ended = shell("nmt", command, "c.yaml", cwd=tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert message in ended.stderr and " pydantic\n" in ended.stderr and " torch\n" not in ended.stderr


def test_yaml_as_people_write_it(tmp_path):
    (tmp_path / "c.yaml").write_bytes(
        "\ufeffcorpus: [a, b]\r\nsource_lang: no\r\ntarget_lang: en\r\nout: 2024\r\n".encode()
    )
    config = load_config(TrainConfig, tmp_path / "c.yaml", ["learning_rate=5e-4", "distill.tail=false"])
    assert (config.source_lang, config.out, config.learning_rate, config.distill.tail) == (
        "no",
        Path("2024"),
        5e-4,
        False,
    )
    assert yaml.safe_load("no") is False  # the trap


@pytest.mark.parametrize(("language", "tokenizer"), [("de", "13a"), ("zh-TW", "zh"), ("cmn", "zh"), ("ja", "char")])
def test_bleu_uses_the_languages_tokeniser(language, tokenizer):
    assert f"tok:{tokenizer}|" in str(bleu_metric(language, None, ["a"]).get_signature())
