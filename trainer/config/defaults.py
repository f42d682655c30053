"""The one place that fills in the settings that a config leaves out.

A run stores the defaults that it began with, and those take the place of today's when it resumes.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cache_tools.reporting import log
from cache_tools.text.languages import base_code
from trainer.config.keys import flatten
from trainer.config.schema import (
    STUDENT_SIZES,
    Data,
    Distill,
    LanguageModelConfig,
    PivotConfig,
    Section,
    Stage1,
    StoredRun,
    TrainConfig,
    Training,
)

Defaults = dict[str, Any]  # by dotted key

_BUDGETS = ("epochs", "max_updates")
_STAGE1_UPDATES = 20_000
# Tuned on 4,000 pairs, with and without a teacher. The weight decay matters most.
_AGAINST_OVERFITTING = {"weight_decay": 1.0, "split_pieces": 0.05, "moving_average": 300, "label_smoothing": 0.3}
_FOR_UNUSUAL_TEXT = {"scramble_names": 0.3, "drop_full_stops": 0.1}


@dataclass(frozen=True)
class Resolved[Config: StoredRun]:
    config: Config
    defaults: Defaults  # those that the user overruled too


def resolve[Config: StoredRun](
    config: Config, pairs: int, stored: Mapping[str, Any], layout: str = "paper"
) -> Resolved[Config]:
    """Fills in a config for so many training pairs.

    `stored` has the defaults of a run that has begun, and `layout` is the one that an mBART model was fine-tuned with.
    """
    model = stored.get("model", _model_for(config, pairs)) if config.model == "auto" else config.model
    defaults: Defaults = (
        _declared(type(config)) | _of_model(config, model, pairs, layout) | {"model": _model_for(config, pairs)}
    )
    smoothing: float = defaults["label_smoothing"]

    def label_smoothing(distill: Distill, *data: Data | None) -> float:
        """A teacher smooths, and better."""
        return 0.0 if distill.weight and any(one and one.cache for one in data) else smoothing

    distill = _filled(config.distill, _within("distill", defaults | dict(stored)))
    if isinstance(config, TrainConfig):
        defaults["label_smoothing"] = label_smoothing(distill, *config.all_data)
        is_mixed = len({data.cache is None for data in config.all_data}) == 2
        defaults["corpus_label_smoothing"] = (
            smoothing if is_mixed and "label_smoothing" not in config.model_fields_set else None
        )
    if isinstance(config, PivotConfig):
        first_distill = _filled(config.stage1.distill, distill.model_dump())
        defaults |= {
            "bleu_tokenizer": "char",
            "label_smoothing": label_smoothing(distill, config.direct),
            "stage1.label_smoothing": label_smoothing(first_distill, config.to_pivot, config.from_pivot),
            "stage1.max_updates": _STAGE1_UPDATES,
            "stage1.temperature": Stage1().temperature,
        }
    given = flatten(config.model_dump(exclude_unset=True))
    for key in sorted(defaults.keys() & stored.keys() - given.keys()):
        if stored[key] != defaults[key]:
            log.info("Keeping %s=%s, which the run began with", key, stored[key])
    defaults |= {key: value for key, value in stored.items() if key in defaults}
    filled = _filled(config, defaults).model_copy(update={"model": model})
    if isinstance(config, PivotConfig):
        filled = filled.model_copy(update={"stage1": _stage1(config, filled, _within("stage1", defaults))})
    return Resolved(filled, defaults)


def _stage1(given: PivotConfig, top_level: Training, own_defaults: Defaults) -> Stage1:
    """Stage 1 takes what it does not set from the top level, which is stage 2's."""
    inherited = {key: getattr(top_level, key) for key in Training.model_fields if key != "distill"}
    inherited |= {f"distill.{key}": value for key, value in top_level.distill}
    given_above = {key for key in given.model_fields_set if getattr(given, key) is not None}
    return _filled(given.stage1, inherited | {key: own_defaults[key] for key in own_defaults.keys() - given_above})


def _filled[AnySection: Section](section: AnySection, defaults: Defaults) -> AnySection:
    update = {key: value for key, value in defaults.items() if "." not in key and key not in section.model_fields_set}
    if isinstance(section, Training):
        # A budget that the user gave, in either unit, is not cut short by a default in the other.
        budgets = {key: getattr(section, key) for key in _BUDGETS}
        update |= budgets if any(budgets.values()) else {key: defaults[key] for key in _BUDGETS}
        update["distill"] = _filled(section.distill, _within("distill", defaults))
    return section.model_copy(update=update)


def _within(section: str, defaults: Defaults) -> Defaults:
    return {key.partition(".")[2]: value for key, value in defaults.items() if key.startswith(f"{section}.")}


def _declared(kind: type[StoredRun]) -> Defaults:
    """Returns the defaults that the schema declares, but for those of the data, which is compared by its content."""
    declared = {name: field.default for name, field in kind.model_fields.items()}
    scalars = {name: value for name, value in declared.items() if isinstance(value, str | int | float)}
    unset = dict.fromkeys(declared.keys() & {*_BUDGETS, "batch_sentences", "validate_every", "bleu_tokenizer"})
    return scalars | unset | {f"distill.{key}": value for key, value in Distill()}


def _model_for(config: StoredRun, pairs: int) -> str:
    if isinstance(config, PivotConfig):
        has_mongolian = "mn" in map(base_code, (config.source_lang, config.target_lang))
        return "facebook/mbart-large-50" if has_mongolian else "facebook/mbart-large-cc25"
    return size_for(pairs, 100_000, 1_000_000) if isinstance(config, LanguageModelConfig) else size_for(pairs)


def size_for(pairs: int, small_from: int = 20_000, base_from: int = 150_000) -> str:
    return "tiny" if pairs < small_from else "small" if pairs < base_from else "base"


def _of_model(config: StoredRun, model: str, pairs: int, layout: str) -> Defaults:
    if isinstance(config, LanguageModelConfig):
        return language_model_defaults(model, pairs)
    return student_defaults(model, pairs) if model in STUDENT_SIZES else mbart_defaults(layout)


def student_defaults(size: str, pairs: int) -> Defaults:
    """A small corpus gets few source pieces, so that each is seen often, and small batches, for more updates."""
    by_size: dict[str, dict[str, Any]] = {
        "tiny": {"learning_rate": 4e-3, "warmup": 300, "dropout": 0.1, "epochs": 45, "patience": 5}
        | _AGAINST_OVERFITTING,
        "small": {"learning_rate": 1.5e-3, "warmup": 1000, "dropout": 0.2, "epochs": 60},
        "base": {"learning_rate": 7e-4, "warmup": 4000, "dropout": 0.3, "epochs": 50},
    }
    return by_size[size] | {
        **_FOR_UNUSUAL_TEXT,
        "source_pieces": 16_000 if size == "base" else _clamp(pairs // 2, 1000, 8000),
        "batch_tokens": _clamp(int(12 * pairs**0.5), 256, 8192),
    }


def language_model_defaults(size: str, sentences: int) -> Defaults:
    student = student_defaults(size, sentences)
    return {key: student[key] for key in ("learning_rate", "warmup", "batch_tokens")} | {
        "pieces": student["source_pieces"],
        "dropout": 0.1,
        "label_smoothing": 0.0,  # a teacher's probabilities should be its true beliefs
        "epochs": 20,
        "patience": 5,
    }


def mbart_defaults(layout: str) -> Defaults:
    """The pivot paper's. It does not give a batch size; this one is meant to fit mBART-large on a 24 GB GPU."""
    return {
        "layout": layout,
        "learning_rate": 1e-5,
        "decay": "none",
        "dropout": 0.1,
        "batch_tokens": 4096,
        "micro_batch_tokens": 2048,
        "epochs": 20,
        "patience": 5,
        "keep_checkpoints": 2,
    }


def _clamp(value: int, lowest: int, highest: int) -> int:
    return min(max(value, lowest), highest)
