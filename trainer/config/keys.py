"""Settings by dotted key, and the keys that may change when a run resumes."""

from collections.abc import Collection, Mapping
from typing import Any

# These change how long or where a run trains, and not what any update computes.
BUDGET_KEYS = {"epochs", "max_updates", "patience"}
MACHINE_KEYS = {"out", "device", "precision", "micro_batch_tokens", "gradient_checkpointing"}


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) and value else {prefix + key: value}
    return flat


def is_key_in(dotted: str, keys: Collection[str]) -> bool:
    return dotted.rpartition(".")[2] in keys


def budget_in(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flatten(settings).items() if is_key_in(key, BUDGET_KEYS)}
