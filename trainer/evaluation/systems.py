"""From the paths that a user names to systems: runs that differ in their seed alone, or files of translations."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cache_tools.arrays import common_length
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError
from trainer.evaluation.scoring import read_translations
from trainer.runs.run_folder import RunFolder, finished_model, read_json


@dataclass(frozen=True)
class Output:
    """One run's translations of the held-out set, or one file's."""

    path: Path
    translations: list[str]
    settings: dict[str, Any] = field(default_factory=dict)
    valid_bleu: float = 0.0
    curve: list[dict[str, Any]] = field(default_factory=list)  # its validations
    overlap: int = 0  # the held-out pairs that share a sentence with its training data


@dataclass(frozen=True)
class System:
    name: str
    outputs: list[Output]

    @property
    def typical(self) -> Output:
        """The median seed by validation BLEU, so that the test set chooses nothing."""
        return sorted(self.outputs, key=lambda output: output.valid_bleu)[(len(self.outputs) - 1) // 2]


@dataclass(frozen=True)
class Experiment:
    held_out: str  # valid or test
    pairs: list[Pair]
    target_lang: str
    bleu_tokenizer: str | None
    systems: list[System]  # the first is the baseline


def read_experiment(arguments: Sequence[str], held_out: str) -> Experiment:
    return experiment_of(list(dict.fromkeys(one for argument in arguments for one in _expand(argument))), held_out)


def experiment_of(named: Sequence[tuple[str | None, Path]], held_out: str) -> Experiment:
    runs = [path for _, path in named if path.is_dir()]
    if not runs:
        raise UserError("Only files were given. Expected at least one run, whose held-out pairs they translate.")
    pairs = _held_out(runs[0], held_out)[0]
    groups: defaultdict[tuple[str | None, str], dict[Any, Output]] = defaultdict(dict)
    for name, path in named:
        if path.is_dir():
            output = _read_run(path, held_out, pairs, runs[0])
            # Runs of format 1 lack `exclude_overlap`, and where it made a difference the overlap shows that.
            ignored = dict.fromkeys(("seed", "stage1.seed", "exclude_overlap"))
            recipe = json.dumps([output.settings | ignored, output.overlap], sort_keys=True)
        else:
            output, recipe = Output(path, read_translations(str(path), pairs)), name or str(path)
        seed = output.settings.get("seed", path)
        if twin := groups[name, recipe].get(seed):
            raise UserError(f"{twin.path} and {path} have the same settings and seed. Leave one out, or name them.")
        groups[name, recipe][seed] = output
    systems = _with_names([(name, list(outputs.values())) for (name, _), outputs in groups.items()])
    settings = RunFolder(runs[0]).record()["settings"]
    tokenizers = {RunFolder(run).record()["settings"]["bleu_tokenizer"] for run in runs}
    return Experiment(
        held_out, pairs, settings["target_lang"], tokenizers.pop() if len(tokenizers) == 1 else None, systems
    )


def _expand(argument: str) -> Iterator[tuple[str | None, Path]]:
    """PATH or NAME=PATH. A folder of runs, such as a sweep's, stands for them all."""
    name, equals, location = argument.partition("=")
    path = Path(location if equals and not os.path.exists(argument) else argument)
    if not path.exists():
        raise UserError(f"{path} does not exist. Expected a run, a folder of runs, or a file of translations.")
    found = [path] if not path.is_dir() or RunFolder(path).exists else sorted(path.glob("*/run.json"))
    if not found:
        raise UserError(f"{path} is not a run, and holds none.")
    for one in found:
        yield None if os.path.exists(argument) else name, one if one == path else one.parent


def _held_out(run: Path, name: str) -> tuple[list[Pair], list[str]]:
    finished_model(run)
    if not (run / f"{name}.jsonl").exists():
        raise UserError(f"{run} has no {name} set. Give --set valid, or train with {name}.")
    rows = _json_lines(run / f"{name}.jsonl")
    return [Pair(line, row["source"], row["target"]) for line, row in enumerate(rows, 1)], [
        row["hypothesis"] for row in rows
    ]


def _read_run(run: Path, held_out: str, pairs: list[Pair], first: Path) -> Output:
    own_pairs, translations = _held_out(run, held_out)
    if own_pairs != pairs:
        raise UserError(f"{first} and {run} have different {held_out} sets, so their scores cannot be compared.")
    result = read_json(run / "result.json")
    logs = [path for path in (run / stage / "metrics.jsonl" for stage in ("", "stage2", "stage1")) if path.exists()]
    settings = RunFolder(run).record()["settings"] | result["budget"]
    valid_bleu = result["scores"].get("valid", {}).get("bleu", 0.0)
    curve = _json_lines(logs[0]) if logs else []
    return Output(run, translations, settings, valid_bleu, curve, result["overlap"][held_out])


def _json_lines(path: Path) -> list[dict[str, Any]]:
    try:
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from None


def _with_names(groups: Sequence[tuple[str | None, list[Output]]]) -> list[System]:
    """A system without a name takes what its paths start with. One whose name is not its own alone takes a path."""

    def from_paths(outputs: list[Output]) -> str:
        paths = [os.path.relpath(output.path, base) for output in outputs]
        if len(paths) == 1:
            return paths[0]
        return re.sub(r"[-_,./]*(seed[-_=]?)?\d*$", "", paths[0][: min(common_length(paths[0], one) for one in paths)])

    base = os.path.commonpath([output.path.absolute().parent for _, outputs in groups for output in outputs])
    names = [name or from_paths(outputs) for name, outputs in groups]
    return [
        System(name if name and names.count(name) == 1 else os.path.relpath(outputs[0].path, base), outputs)
        for name, (_, outputs) in zip(names, groups, strict=True)
    ]
