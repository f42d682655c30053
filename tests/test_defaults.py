"""Defaults have one rule for every command, and a run keeps those that it began with."""

import json

import pytest
import yaml

from cache_tools import UserError
from tests.support import train, tree
from trainer.config import defaults
from trainer.config.defaults import resolve
from trainer.config.schema import PivotConfig, TrainConfig

PIVOT = {"out": "run", "source_lang": "de", "target_lang": "cs", "to_pivot": "a.zarr", "from_pivot": "b.tsv"}


@pytest.mark.parametrize(
    ("settings", "first", "second"),
    [
        ({"direct": "c.tsv"}, 0, 0.1),
        ({"direct": "c.zarr"}, 0, 0),
        ({"direct": "c.zarr", "stage1": {"distill": {"weight": 0}}}, 0.1, 0),
        ({"direct": "c.zarr", "distill": {"weight": 0}}, 0.1, 0.1),
        ({"direct": "c.zarr", "label_smoothing": 0.2}, 0.2, 0.2),
    ],
)
def test_a_stage_that_distils_has_no_label_smoothing(settings, first, second):
    config = resolve(PivotConfig(**PIVOT, **settings), 0, {}).config
    assert (config.stage1.label_smoothing, config.label_smoothing) == (first, second)


@pytest.mark.parametrize(
    ("settings", "budget"),
    [
        ({}, (20, 20_000)),
        ({"epochs": 3}, (3, 20_000)),
        ({"max_updates": 9}, (None, 9)),
        ({"stage1": {"epochs": 2}}, (2, None)),
    ],
)
def test_the_budget_of_stage_1(settings, budget):
    stage1 = resolve(PivotConfig(**PIVOT, **settings), 0, {}).config.stage1
    assert (stage1.epochs, stage1.max_updates) == budget


def test_a_run_outlives_changed_defaults_and_new_keys(cache, tmp_path, monkeypatch):
    settings = (f"cache={cache}", "validate_every=2")
    train(tmp_path / "straight", *settings, "max_updates=4")
    train(tmp_path / "run", *settings, "max_updates=2")
    record = json.loads((tmp_path / "run" / "run.json").read_text())
    for part in ("settings", "defaults"):
        del record[part]["average_checkpoints"]  # as if the key had been added since
    (tmp_path / "run" / "run.json").write_text(json.dumps(record))
    monkeypatch.setitem(defaults._AGAINST_OVERFITTING, "weight_decay", 0.5)
    monkeypatch.setattr(TrainConfig.model_fields["seed"], "default", 2)

    train(tmp_path / "run", *settings, "max_updates=4")
    assert tree(tmp_path / "run" / "model") == tree(tmp_path / "straight" / "model")
    train(tmp_path / "new", *settings, "max_updates=1")
    new = yaml.safe_load((tmp_path / "new" / "config.yaml").read_text())
    assert (new["weight_decay"], new["seed"]) == (0.5, 2)
    for change in ("weight_decay=0.5", "average_checkpoints=false"):
        with pytest.raises(UserError, match=f"{change.partition('=')[0]} was"):
            train(tmp_path / "run", *settings, "max_updates=4", change)


def test_leaving_out_a_setting_that_was_given_is_a_change(cache, tmp_path):
    train(tmp_path / "run", f"cache={cache}", "distill.weight=0", "max_updates=1")
    with pytest.raises(UserError, match=r"distill\.weight was 0"):
        train(tmp_path / "run", f"cache={cache}", "max_updates=1")
