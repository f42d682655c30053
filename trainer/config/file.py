"""A config from its YAML file and the command line's key=value overrides."""

import os
from collections.abc import Hashable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from cache_tools.errors import UserError
from trainer.config.schema import Data, Distill, Section, Stage1, spelled_out

_SPECIAL_VALUES = {"": None, "~": None, "null": None, ".inf": "inf"}
_DATA_KEYS = ("data", "corpus", "valid", "test", "to_pivot", "from_pivot", "direct")


class _TextLoader(yaml.BaseLoader):
    """Refuses a repeated key, whose first value PyYAML would drop."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if key.value in seen:
                problem = f"the key {key.value} is given twice (give several caches as one list)"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


def file_and_overrides(words: Sequence[str]) -> tuple[Path | None, Sequence[str]]:
    """A command line's config file, which may be left out, and the key=value words after it."""
    return (None, words) if "=" in words[0] and not os.path.isfile(words[0]) else (Path(words[0]), words[1:])


def load_config[Config: Section](kind: type[Config], path: Path | None, overrides: Sequence[str] = ()) -> Config:
    return checked_config(kind, read_settings(path, overrides), path)


def read_settings(path: Path | None, overrides: Sequence[str]) -> dict[str, Any]:
    if path and (path.is_dir() or not path.exists()):
        raise UserError(f"{path} is not a file. Expected a YAML config, or settings such as cache=cache.zarr out=run.")
    settings = (_parse(path.read_bytes(), str(path)) if path else None) or {}
    if not isinstance(settings, dict):
        raise UserError(f"{path} is not a config. Expected lines of `key: value`.")
    # A key's parts come after the key itself, which would replace them.
    for override in sorted(overrides, key=lambda override: override.partition("=")[0].count(".")):
        dotted, equals, value = override.partition("=")
        if not equals:
            raise UserError(
                f"{override!r} is not an override. Expected key=value, such as epochs=9 or 'valid=[a.de, a.en]'."
            )
        set_key(settings, dotted, _parse(value, override))
    return settings


def set_key(settings: dict[str, Any], dotted: str, value: Any) -> None:
    *parents, key = dotted.split(".")
    for parent in parents:
        inner = settings.get(parent) or {}
        if parent == "cache" and isinstance(inner, str):
            inner = {"cache": inner}
        elif parent in _DATA_KEYS:
            inner = spelled_out(inner)
        if not isinstance(inner, dict):
            raise UserError(f"{dotted} cannot be set, because {parent} is not a mapping.")
        settings[parent] = inner
        settings = inner
    settings[key] = value


def checked_config[Config: Section](
    kind: type[Config], settings: Mapping[str, Any], origin: Path | str | None
) -> Config:
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        problems = "; ".join(_explain(kind, problem) for problem in error.errors())
        raise UserError(f"{origin or 'the settings'}: {problems}.") from None


def _parse(text: str | bytes, name: str) -> Any:
    """Scalars stay text until the config gives them a type, so that Norwegian (`no`) does not become false."""

    def with_special_values(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: with_special_values(value) for key, value in node.items()}
        if isinstance(node, list):
            return list(map(with_special_values, node))
        return _SPECIAL_VALUES.get(node, os.path.expanduser(node) if node else None)

    try:
        return with_special_values(yaml.load(text, _TextLoader))
    except yaml.YAMLError as error:
        raise UserError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from None


def _explain(kind: type[Section], problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        known = [name for section in (kind, Data, Distill, Stage1) for name in section.model_fields]
        similar = [name for name in get_close_matches(problem["loc"][-1], known, 1) if name != problem["loc"][-1]]
        return f"unknown key {key}" + (f" (did you mean {similar[0]}?)" if similar else "")
    if problem["type"] == "missing":
        return f"{key} is required"
    message = str(problem["msg"]).removeprefix("Value error, ")
    return f"{key} is {problem['input']!r}: {message}" if key else message
