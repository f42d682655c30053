"""Defaults for the settings that a config leaves out."""

from typing import Any

from trainer.provenance import Provenance

# Tuned on 4,000 pairs, with and without a teacher. The weight decay matters most.
_AGAINST_OVERFITTING = {"weight_decay": 1.0, "split_pieces": 0.05, "moving_average": 300, "label_smoothing": 0.3}


def student_size(pairs: int) -> str:
    return "tiny" if pairs < 20_000 else "small" if pairs < 150_000 else "base"


def student_defaults(size: str, pairs: int) -> dict[str, Any]:
    """A small corpus gets few source pieces, so that each is seen often, and small batches, for more updates."""
    by_size: dict[str, dict[str, Any]] = {
        "tiny": {"learning_rate": 4e-3, "warmup": 300, "dropout": 0.1, "epochs": 45, "patience": 5}
        | _AGAINST_OVERFITTING,
        "small": {"learning_rate": 1.5e-3, "warmup": 1000, "dropout": 0.2, "epochs": 60},
        "base": {"learning_rate": 7e-4, "warmup": 4000, "dropout": 0.3, "epochs": 50},
    }
    return by_size[size] | {
        "source_pieces": 16_000 if size == "base" else _clamp(pairs // 2, 1000, 8000),
        "batch_tokens": _clamp(int(12 * pairs**0.5), 256, 8192),
    }


def language_model_size(sentences: int) -> str:
    return "tiny" if sentences < 100_000 else "small" if sentences < 1_000_000 else "base"


def language_model_defaults(size: str, sentences: int) -> dict[str, Any]:
    student = student_defaults(size, sentences)
    return {key: student[key] for key in ("learning_rate", "warmup", "batch_tokens")} | {
        "pieces": student["source_pieces"],
        "dropout": 0.1,
        "label_smoothing": 0.0,  # a teacher's probabilities should be its true beliefs
        "epochs": 20,
        "patience": 5,
    }


def mbart_checkpoint(languages: set[str]) -> str:
    return "facebook/mbart-large-50" if "mn" in languages else "facebook/mbart-large-cc25"


def mbart_defaults(model: str) -> dict[str, Any]:
    """The pivot paper's. It does not give a batch size; this one is meant to fit mBART-large on a 24 GB GPU."""
    return {
        "layout": Provenance.of_checkpoint(model).layout,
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
