"""One function for each of the teacher's commands. Each imports what it needs, so that a mistake is refused at once."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cache_tools import open_cache
from cache_tools.corpus.request import CorpusRequest
from cache_tools.errors import UserError
from teacher_server.caching.progress import show_progress
from teacher_server.caching.request import CacheRequest, check_temperature
from teacher_server.model.opening import open_teacher
from teacher_server.model.options import EngineOptions, TeacherRequest
from teacher_server.prompting.templates import TRANSLATING_PROMPT, Template

if TYPE_CHECKING:
    from cache_tools.storage.locations import Location
    from teacher_server.inspecting.audit import Audit
    from teacher_server.inspecting.probe_report import PromptReport
    from teacher_server.service.client import Service


@dataclass(frozen=True)
class Placement:
    """Where the teacher runs: in this process, in a service or on a Ray cluster."""

    server: str | None = None
    token_file: Path | None = None
    ray: str | None = None
    workers: int | None = None

    def prepare(self, options: EngineOptions) -> None:
        """Refuses options that do not go together, and sets Ray up."""
        if self.workers and not self.ray:
            raise UserError("--workers needs --ray.")
        if self.ray and self.server:
            raise UserError("Both --ray and --server were given. Use one of them.")
        if self.server and options != EngineOptions():
            raise UserError("The service chooses its own engine, device and dtype. Give those to teacher serve.")
        if self.ray and ":" in options.device:
            raise UserError(f"--device is {options.device}, but Ray gives each worker its GPU. Leave it out.")
        if self.ray and importlib.util.find_spec("ray") is None:
            raise UserError("Ray is not installed. Install Stillhouse with its ray extra.")
        if (
            self.ray == "local"
        ):  # Ray reads this at import. Despite its name, it keeps a cluster on loopback on Linux too
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")

    def service(self) -> Service:
        from teacher_server.service.access import read_token
        from teacher_server.service.client import Service

        assert self.server
        return Service(self.server, read_token(self.token_file))


@dataclass(frozen=True)
class TranslateRequest:
    source_lang: str
    target_lang: str
    prompt: str = TRANSLATING_PROMPT  # a built-in prompt's name, or a template's text
    shots: int = 0
    examples: CorpusRequest | None = None  # where the shots come from
    temperature: float = 0

    def __post_init__(self) -> None:
        if bool(self.shots) != bool(self.examples):
            raise UserError("--shots and --examples go together.")


def precompute(
    corpus: CorpusRequest, request: CacheRequest, out: Location, teacher: TeacherRequest, placement: Placement
) -> dict[str, Any]:
    """Fills, continues or repairs the cache at `out`. Returns what `logit-cache info` shows."""
    placement.prepare(teacher.options)

    from cache_tools.cache.records import Ledger
    from cache_tools.cache.verify import summarise
    from cache_tools.cache.writer import refuse_foreign_folder
    from cache_tools.storage.locations import open_folder

    folder = open_folder(out)
    refuse_foreign_folder(folder)
    pairs = corpus.read()
    if placement.server:
        from teacher_server.service.client import precompute_remotely

        show_progress(precompute_remotely(placement.service(), pairs, request, folder, teacher))
        return summarise(Ledger(folder))
    with open_teacher(teacher) as model:
        from teacher_server.caching.precompute import Precompute

        job = Precompute(model, pairs, request, folder)
        job.skipped.warn(pairs.name)
        if placement.ray:
            from teacher_server.caching.cluster import open_cluster

            with open_cluster(placement.ray, job.maker, teacher.options, placement.workers) as cluster:
                show_progress(job.run(cluster))
        else:
            show_progress(job.run())
    return summarise(Ledger(folder))


def translate(text: str | None, request: TranslateRequest, out: Path | None, teacher: TeacherRequest) -> None:
    """Writes one line for each line of `text`. None stands for standard input or output."""
    from cache_tools.corpus.reader import read_sentences

    template, languages = Template.parse(request.prompt), (request.source_lang, request.target_lang)
    examples = request.examples.read() if request.examples else None
    lines = read_sentences(text)
    with open_teacher(teacher) as model:
        from teacher_server.prompting.prompts import Prompt, Prompter
        from teacher_server.prompting.shots import choose_shots
        from teacher_server.translating.translate_file import translate_lines

        shot_pool = tuple(choose_shots(examples, request.shots)) if examples else ()
        prompter = Prompter(model.checkpoint, Prompt(template, languages, request.shots, shot_pool))
        translate_lines(model, prompter, lines, out, request.temperature)


def probe(
    corpus: CorpusRequest, request: CacheRequest, prompts: Sequence[str], pairs: int, teacher: TeacherRequest
) -> list[PromptReport]:
    """Measures the teacher on so many pairs under each prompt, and then without the source."""
    whole = corpus.read()
    with open_teacher(teacher) as model:
        from teacher_server.inspecting.probe import probe_prompt

        prompts = prompts or (["concise", "paper"] if model.checkpoint.chat.template else ["plain"])
        return [
            probe_prompt(model, whole, replace(request, prompt=prompt), pairs)
            for prompt in dict.fromkeys([*prompts, "target-only"])
        ]


def audit(cache: str, pairs: int, temperature: float | None, moved_to: str | None, options: EngineOptions) -> Audit:
    """Compares so many pairs of a cache with its teacher. `moved_to` names the teacher if the cache's name is stale."""
    opened = open_cache(cache)
    settings = opened.manifest.settings
    temperature = settings.temperature if temperature is None else temperature
    check_temperature(temperature)
    with open_teacher(TeacherRequest(moved_to or settings.teacher, settings.revision, options)) as model:
        from teacher_server.inspecting.audit import audit_cache

        return audit_cache(opened, model, pairs, temperature)
