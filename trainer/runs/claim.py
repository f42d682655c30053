"""Taking a run's folder for a config, as every command that trains does first."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import yaml

from cache_tools.compute.device import reuse_freed_memory
from cache_tools.errors import UserError
from cache_tools.reporting import log
from cache_tools.storage import durable
from cache_tools.storage.urls import without_secrets
from trainer import ranks
from trainer.config.defaults import Resolved
from trainer.config.keys import budget_in
from trainer.config.schema import StoredRun
from trainer.runs.run_folder import CannotContinueError, RunFolder, Start


class Identified(Protocol):
    @property
    def identity(self) -> str:
        """Stands for the content of some data, and for how it is used."""


def prepare(config: StoredRun) -> Start:
    """Does the checks that need no data, and returns what the run began with."""
    reuse_freed_memory()
    ranks.join(config.device)
    ranks.own_device(config.device)
    run = RunFolder(config.out)
    ranks.by_leader(run.refuse_foreign)
    return ranks.by_leader(run.start)


@contextmanager
def claimed(resolved: Resolved[Any], inputs: Mapping[str, Sequence[Identified | None]]) -> Iterator[RunFolder]:
    """Data is compared by content, so that a run continues after its files have moved."""
    settings = _shown(json.loads(json.dumps(resolved.config.model_dump(), default=str)))
    identities = {key: [source.identity for source in sources if source] for key, sources in inputs.items()}
    run = RunFolder(resolved.config.out)
    with ExitStack() as held:
        if ranks.leads():
            held.enter_context(run.claim(settings | identities, resolved.defaults))
            held.enter_context(_recording_config(run, settings))
        if any(theirs != settings | identities for theirs in ranks.gathered(settings | identities)):
            raise UserError("The ranks were given different settings or data. Run the same command on every node.")
        if not all(ranks.gathered(run.exists)):
            raise UserError(f"Some ranks cannot see {run.path}. Choose an out on a file system that all nodes share.")
        yield run


@contextmanager
def _recording_config(run: RunFolder, settings: Mapping[str, Any]) -> Iterator[None]:
    """A budget that is refused must not stay there, or the run would look unfinished."""
    earlier = run.config.read_bytes() if run.config.exists() else None
    durable.write_file(run.config, yaml.safe_dump(settings, allow_unicode=True, sort_keys=False).encode())
    try:
        yield
    except CannotContinueError:
        if earlier:
            durable.write_file(run.config, earlier)
        raise


def earlier_result(run: RunFolder, config: StoredRun) -> dict[str, Any] | None:
    if result := ranks.by_leader(lambda: run.result(budget_in(config.model_dump()))):
        log.info("%s is already done", run.path)
    return result


def finish(run: RunFolder, config: StoredRun, parts: Mapping[str, Any]) -> dict[str, Any]:
    result = {"budget": budget_in(config.model_dump()), **parts}
    ranks.by_leader(lambda: run.finish(result))
    return result


def _shown(settings: Any) -> Any:
    if isinstance(settings, dict):
        return {key: _shown(value) for key, value in settings.items()}
    if isinstance(settings, list):
        return list(map(_shown, settings))
    return without_secrets(settings) if isinstance(settings, str) else settings
