"""One function for each of the teacher's commands. Each imports what it needs, so that a mistake is refused at once."""

import importlib.util
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cache_tools import open_cache
from cache_tools.corpus.request import CorpusRequest, TrainingData
from cache_tools.errors import UserError
from teacher_server.adapting.request import AdaptRequest
from teacher_server.caching.progress import show_progress
from teacher_server.caching.request import CacheRequest, check_temperature
from teacher_server.expanding.request import ExpandRequest
from teacher_server.model.opening import open_teacher
from teacher_server.model.options import DEFAULT_TEACHER, EngineOptions, TeacherIdentity, TeacherRequest
from teacher_server.prompting.templates import TRANSLATING_PROMPT, Template

if TYPE_CHECKING:
    from cache_tools.storage.locations import Location
    from teacher_server.adapting.adaptation import Adapted
    from teacher_server.expanding.expansion import Expanded
    from teacher_server.inspecting.audit import Audit
    from teacher_server.inspecting.probe_report import PromptReport
    from teacher_server.service.client import Service


# Sentences. A batch keeps the device busy, and is all that a kill can cost.
_WRITING_BATCHES = {"cpu": 256, "cuda": 4096, "ray": 1024}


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
        if self.ray == "local":
            # Ray reads this at import. Despite its name, it keeps a cluster on loopback on Linux too.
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


def identify(teacher: TeacherRequest, placement: Placement) -> TeacherIdentity:
    """Finds the teacher, without loading its weights."""
    if placement.server:
        return placement.service().identify(teacher)
    with open_teacher(teacher) as model:
        return model.identity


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
            from teacher_server.caching.cluster import WorkerSetup, open_cluster
            from teacher_server.caching.shard_maker import ShardMaker

            new_maker = partial(ShardMaker, settings=job.maker.settings, prompt=job.maker.prompter.prompt)
            with open_cluster(
                placement.ray, WorkerSetup(model.identity, teacher.options, new_maker), placement.workers
            ) as cluster:
                show_progress(job.run(cluster))
        else:
            show_progress(job.run())
    return summarise(Ledger(folder))


def translate(text: str | None, request: TranslateRequest, out: Path | None, teacher: TeacherRequest) -> None:
    """Writes one line for each line of `text`. None stands for standard input or output."""
    from cache_tools.corpus.reader import read_sentences

    template, languages = Template.parse(request.prompt), (request.source_lang, request.target_lang)
    shot_corpus = TrainingData(request.examples).read()[0] if request.examples else None
    lines = read_sentences(text)
    with open_teacher(teacher) as model:
        from teacher_server.prompting.prompts import Prompt, Prompter
        from teacher_server.translating.translate_file import Examples, translate_lines

        examples = Examples(shot_corpus, request.shots) if shot_corpus else None
        prompter = Prompter(model.checkpoint, Prompt(template, languages))
        translate_lines(model, prompter, lines, out, request.temperature, examples)


def adapt(data: TrainingData, request: AdaptRequest, out: Path, teacher: TeacherRequest) -> Adapted:
    """Trains the teacher on a corpus with LoRA, and saves it at `out` as a folder that any engine loads."""
    from teacher_server.model.checkpoint import Checkpoint

    corpus, held_out = data.read()
    checkpoint = Checkpoint(teacher.name or DEFAULT_TEACHER, teacher.revision)

    from cache_tools.compute.device import release_freed_memory, reuse_freed_memory
    from teacher_server.adapting.adaptation import adapt_teacher

    reuse_freed_memory()
    try:
        return adapt_teacher(checkpoint, teacher.options, corpus, held_out, data.corpus.languages, request, out)
    finally:
        release_freed_memory()


def expand(
    data: TrainingData, request: ExpandRequest, out: Path, teacher: TeacherRequest, placement: Placement
) -> Expanded:
    """Writes synthetic pairs to `out`, each marked with its origin."""
    placement.prepare(teacher.options)

    from teacher_server.caching.workers import ThisProcess
    from teacher_server.expanding.expansion import Expansion

    expansion = Expansion(data, request, out)
    if placement.server:
        from teacher_server.service.remote_writer import RemoteWriter
        from teacher_server.service.schemas import MAX_SENTENCES

        service = placement.service()
        return expansion.run(ThisProcess(RemoteWriter(service)), service.identify(teacher), MAX_SENTENCES)
    with open_teacher(teacher) as model:
        from cache_tools.compute.device import choose_device
        from teacher_server.translating.local_writer import LocalWriter

        if not placement.ray:
            batch_size = _WRITING_BATCHES[choose_device(teacher.options.device).type]
            return expansion.run(ThisProcess(LocalWriter(model)), model.identity, batch_size)
        from teacher_server.caching.cluster import WorkerSetup, open_cluster

        with open_cluster(
            placement.ray, WorkerSetup(model.identity, teacher.options, LocalWriter), placement.workers
        ) as cluster:
            return expansion.run(cluster, model.identity, _WRITING_BATCHES["ray"])


def probe(
    corpus: CorpusRequest, request: CacheRequest, prompts: Sequence[str], pairs: int, teacher: TeacherRequest
) -> list[PromptReport]:
    """Measures the teacher on so many pairs: under each prompt, without the source, and with retrieved shots."""
    whole = corpus.read()
    with open_teacher(teacher) as model:
        from teacher_server.inspecting.probe import probe_prompt
        from teacher_server.prompting.retrieval import ShotIndex

        has_chat = model.checkpoint.chat.template
        reports = [
            probe_prompt(model, whole, replace(request, prompt=prompt), pairs)
            for prompt in dict.fromkeys(
                [*(prompts or (["concise", "paper"] if has_chat else ["plain"])), "target-only"]
            )
        ]
        if not prompts:
            writing = replace(request, prompt=TRANSLATING_PROMPT if has_chat else "plain", shots=0)
            reports.append(probe_prompt(model, whole, writing, pairs, ShotIndex(whole)))
        return reports


def audit(cache: str, pairs: int, temperature: float | None, moved_to: str | None, options: EngineOptions) -> Audit:
    """Compares so many pairs of a cache with its teacher. `moved_to` names the teacher if the cache's name is stale."""
    opened = open_cache(cache)
    settings = opened.manifest.settings
    temperature = settings.temperature if temperature is None else temperature
    check_temperature(temperature)
    with open_teacher(TeacherRequest(moved_to or settings.teacher, settings.revision, options)) as model:
        from teacher_server.inspecting.audit import audit_cache

        return audit_cache(opened, model, pairs, temperature)
