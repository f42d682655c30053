"""Precompute, writing included: beside vLLM and a transformers loop, and against the machine's own arithmetic."""

import json
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import teacher_peers
from benchmarks.inputs import SMOL, Inputs, Text
from benchmarks.measuring import ROOT, apart, command, seconds
from benchmarks.shapes import needed_operations
from benchmarks.table import Row, rates, times
from cache_tools.compute.device import choose_device, choose_dtype
from cache_tools.compute.products import product_rate
from teacher_server.caching.precompute import Precompute
from teacher_server.caching.request import CacheRequest
from teacher_server.caching.shard_maker import ShardMaker
from teacher_server.caching.workers import ThisProcess
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.engines.int8 import has_int8
from teacher_server.model.engines.interface import Example
from teacher_server.model.opening import open_teacher
from teacher_server.model.options import EngineOptions, TeacherRequest
from teacher_server.prompting.prompts import Prompt, Prompter
from teacher_server.prompting.templates import Template

VLLM_PYTHON = ROOT / ".venv-vllm/bin/python"
LOOP = "sorted transformers loop"


@dataclass(frozen=True)
class Timed:
    cache: Path
    examples: list[Example]
    seconds: float  # all but loading the model
    fit_seconds: float  # the basis, which costs about the same for any corpus
    operations: float  # that the job needs
    product_rate: float

    @property
    def positions(self) -> int:
        return sum(len(example.target) for example in self.examples)

    @property
    def rate(self) -> float:
        return self.positions / self.seconds

    def share_row(self, work: str) -> Row:
        rate = self.operations / (self.seconds - self.fit_seconds)
        ours = f"{self.positions / (self.seconds - self.fit_seconds):,.0f} positions/s, {rate / 1e9:,.0f} GFLOP/s"
        return Row(
            f"{work}, but for the fit",
            ours,
            "a large product",
            f"{self.product_rate / 1e9:,.0f}",
            f"{rate / self.product_rate:.0%}",
        )


class _TimesTheFit(ThisProcess):
    fit_seconds = 0.0

    def do(self, items):
        for item in items:
            start = time.perf_counter()
            yield from super().do([item])
            self.fit_seconds += (time.perf_counter() - start) * (item.work is ShardMaker.fit)


def timed(teacher: str, text: Text, pairs: int, scratch: Path, prompt="concise", shots=0, dtype="auto") -> Timed:
    """What `precompute-logits` does once it has loaded the model."""
    out, corpus, device = Path(tempfile.mkdtemp(dir=scratch)), text.sample(pairs), choose_device()
    with open_teacher(TeacherRequest(teacher, None, EngineOptions(dtype=dtype))) as model:
        model.load()
        model.identity  # noqa: B018 (digesting a folder's weights is part of loading them)
        start = time.perf_counter()
        job = Precompute(model, corpus, CacheRequest(*text.languages, prompt, shots), out)
        list(job.run(worker := _TimesTheFit(job.maker)))
        taken = time.perf_counter() - start
    examples = job.maker.prompter.examples(list(corpus))
    operations = needed_operations(model.checkpoint.config, len(job.maker.prompter.prefix), examples)
    rate = product_rate(device, choose_dtype("auto", device))
    return Timed(out, examples, taken, worker.fit_seconds, operations, rate)


def rows(inputs: Inputs):
    yield from _beside_peers(inputs)
    for teacher, name, pairs, prompt, shots in [
        ("135M", "captions", 300, "paper", 0),
        ("135M", "captions", 300, "concise", 4),
        ("135M", "captions", 800, "target-only", 0),
        ("135M", "news", 250, "concise", 0),
        ("135M", "Chinese", 600, "concise", 0),
        ("135M", "Hindi", 80, "concise", 0),
        ("Llama-1B", "captions", 200, "concise", 0),
        ("Llama-1B", "news", 100, "concise", 0),
        ("Llama-1B", "Hindi", 60, "concise", 0),
    ]:
        model = SMOL if teacher == "135M" else inputs.llama
        ours = apart(timed, model, inputs.text(name), pairs, inputs.scratch, prompt, shots)
        yield ours.share_row(f"Precompute, {teacher}, {pairs} {name}, `{prompt}`{f', {shots} shots' * bool(shots)}")


def _beside_peers(inputs: Inputs, large: int = 1000, small: int = 100):
    text, work = inputs.text("captions"), f"Precompute, 135M, {large:,} captions, `concise`"
    first = apart(timed, SMOL, text, large, inputs.scratch)
    settings = apart(teacher_peers.best_loop_settings, SMOL, first.examples)
    loop = partial(apart, teacher_peers.sorted_loop_seconds, SMOL, first.examples, settings)
    loop_seconds = loop()
    vllm_seconds = apart(teacher_peers.vllm_seconds, SMOL, first.examples, python=VLLM_PYTHON)
    ours = min(first, apart(timed, SMOL, text, large, inputs.scratch), key=lambda one: one.seconds)
    loop_rate = ours.positions / min(loop_seconds, loop())
    yield rates(work, "positions", ours.rate, "vLLM `prompt_logprobs`", ours.positions / vllm_seconds)
    yield rates(work, "positions", ours.rate, LOOP, loop_rate)
    yield ours.share_row(work)

    options = ("--teacher", SMOL, "--sample", small, "--out", inputs.scratch / "small.zarr")
    prompter = Prompter(Checkpoint(SMOL), Prompt(Template.parse("concise"), text.languages))
    examples = prompter.examples(list(text.sample(small)))
    whole = seconds(command, "precompute-logits", *text.as_arguments(), *options)
    peer = seconds(apart, teacher_peers.sorted_loop_seconds, SMOL, examples, settings)
    yield times(f"`precompute-logits`, 135M, {small} captions, start to exit", whole, LOOP, peer)
    if not has_int8(choose_device()):
        return

    rounded = apart(timed, SMOL, text, large, inputs.scratch, "concise", 0, "int8")
    yield rates(f"{work}, int8", "positions", rounded.rate, LOOP, loop_rate)
    usual, int8 = (_total_variation(one.cache) for one in (ours, rounded))
    yield Row(
        "Its total variation in `teacher audit`", f"{int8:.3f}", "the default", f"{usual:.3f}", f"{int8 - usual:+.3f}"
    )
    rounded = apart(timed, inputs.llama, text, 2 * small, inputs.scratch, "concise", 0, "int8")
    settings = apart(teacher_peers.best_loop_settings, inputs.llama, rounded.examples[:40])
    loop_rate = rounded.positions / apart(teacher_peers.sorted_loop_seconds, inputs.llama, rounded.examples, settings)
    yield rates(
        f"Precompute, Llama-1B, {2 * small} captions, `concise`, int8", "positions", rounded.rate, LOOP, loop_rate
    )


def _total_variation(cache: Path) -> float:
    return json.loads(command("teacher", "audit", cache, "--dtype", "float32", "--json"))["total_variation"]
