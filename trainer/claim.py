"""Taking a run's folder for a config, as every command that trains does first."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import yaml

from cache_tools import durable
from cache_tools.compute.device import reuse_freed_memory
from cache_tools.console import log
from cache_tools.errors import UserError
from cache_tools.urls import without_secrets
from trainer import ranks
from trainer.config import StoredRun, Training
from trainer.data.sources import Source
from trainer.run_folder import BUDGET_KEYS, RunFolder, flatten


def budget_of(config: Training) -> dict[str, Any]:
    return {key: value for key, value in flatten(config.model_dump()).items() if key.rpartition(".")[2] in BUDGET_KEYS}


def prepare(config: StoredRun) -> None:
    """The checks that need no data."""
    reuse_freed_memory()
    ranks.join(config.device)
    ranks.own_device(config.device)
    ranks.by_leader(RunFolder(config.out).refuse_foreign)


@contextmanager
def claimed(config: StoredRun, inputs: Mapping[str, Sequence[Source | None]]) -> Iterator[RunFolder]:
    """Data is compared by content, so that a run continues after its files have moved."""
    settings = _shown(json.loads(json.dumps(config.model_dump(), default=str)))
    identities = {key: [source.identity for source in sources if source] for key, sources in inputs.items()}
    run = RunFolder(config.out)
    with ExitStack() as held:
        if ranks.leads():
            held.enter_context(run.claim(settings | identities))
            written = yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
            durable.write_file(run.path / "config.yaml", written.encode())
        if any(theirs != settings | identities for theirs in ranks.gathered(settings | identities)):
            raise UserError("The ranks were given different settings or data. Run the same command on every node.")
        if not all(ranks.gathered(run.exists)):
            raise UserError(f"Some ranks cannot see {run.path}. Choose an out on a file system that all nodes share.")
        yield run


def earlier_result(run: RunFolder, config: StoredRun) -> dict[str, Any] | None:
    if result := ranks.by_leader(lambda: run.result(budget_of(config))):
        log.info("%s is already done", run.path)
    return result


def finish(run: RunFolder, config: StoredRun, parts: Mapping[str, Any]) -> dict[str, Any]:
    result = {"budget": budget_of(config), **parts}
    ranks.by_leader(lambda: run.finish(result))
    return result


def _shown(settings: Any) -> Any:
    if isinstance(settings, dict):
        return {key: _shown(value) for key, value in settings.items()}
    if isinstance(settings, list):
        return list(map(_shown, settings))
    return without_secrets(settings) if isinstance(settings, str) else settings
