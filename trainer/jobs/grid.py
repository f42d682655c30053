"""A grid of configs, from the `sweep` section of one."""

import json
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import xxhash

from cache_tools.errors import UserError
from cache_tools.storage.urls import without_secrets
from trainer.config.early_checks import check_early
from trainer.config.file import checked_config, read_settings, set_key
from trainer.config.schema import TrainConfig

MAX_RUNS = 1000
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Point:
    values: dict[str, str]  # of the swept keys, as the user wrote them but for a URL's secrets
    config: TrainConfig

    @property
    def system(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.values.items() if key != "seed") or "all seeds"


@dataclass(frozen=True)
class Sweep:
    out: Path
    points: list[Point]

    @classmethod
    def load(cls, path: Path | None, overrides: Sequence[str]) -> Self:
        """Every config is checked before any run starts."""
        settings = read_settings(path, overrides)
        name = str(path or "the settings")
        axes = _axes(settings.pop("sweep", None), name)
        if (count := prod(map(len, axes.values()))) > MAX_RUNS:
            raise UserError(f"{name}: {count:,} runs are over the limit of {MAX_RUNS:,}.")
        # A seed at a time, so that a sweep cut short has covered the whole grid.
        keys = sorted(axes, key=lambda key: key != "seed")
        points = []
        for chosen in product(*(axes[key] for key in keys)):
            own = deepcopy(settings)
            for key, value in zip(keys, chosen, strict=True):
                set_key(own, key, deepcopy(value))
            config, values = checked_config(TrainConfig, own, path), dict(zip(keys, map(_label, chosen), strict=True))
            check_early(config)
            shown = {key: " ".join(map(without_secrets, value.split())) for key, value in values.items()}
            points.append(Point(shown, config.model_copy(update={"out": config.out / _folder_name(values)})))
        return cls(points[0].config.out.parent, points)


def _axes(section: Any, name: str, prefix: str = "") -> dict[str, list[Any]]:
    if not section or not isinstance(section, dict):
        where = f"sweep.{prefix}".rstrip(".")
        example = "sweep: {distill.weight: [0.25, 0.5], seed: [1, 2]}"
        raise UserError(
            f"{name}: {where} is {section or 'missing'}. Expected keys with lists of values, as in {example}."
        )
    axes: dict[str, list[Any]] = {}
    for key, values in section.items():
        if key == "out":
            raise UserError(f"{name}: out cannot be swept. Each run gets a folder under it.")
        if isinstance(values, list) and values:
            axes[prefix + key] = list({_label(value): value for value in values}.values())
        else:
            axes |= _axes(values, name, f"{prefix}{key}.")
    return axes


def _label(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _folder_name(values: dict[str, str]) -> str:
    """The seed comes last, so that `nmt compare` can name a system after what its folders start with."""
    name = ",".join(f"{key}={_in_a_name(values[key])}" for key in sorted(values.keys() - {"seed"}))
    if len(name) > _LONGEST_NAME:
        name = name[: _LONGEST_NAME - 16] + xxhash.xxh3_64_hexdigest(name.encode())
    return f"{name},seed={values['seed']}".lstrip(",") if "seed" in values else name


def _in_a_name(value: str) -> str:
    """A URL may hold a password."""
    return xxhash.xxh3_64_hexdigest(value.encode()) if "://" in value else quote(value, safe="")
