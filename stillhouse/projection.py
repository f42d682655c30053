"""A run's plan: the time and disk that each stage is likely to take, from its arithmetic and this machine's speed."""

from dataclasses import dataclass
from statistics import fmean

from tabulate import tabulate

from cache_tools.compute.device import choose_dtype
from cache_tools.compute.products import product_rate
from cache_tools.corpus.reader import seeded_sample
from cache_tools.reporting import format_bytes, format_seconds, printable
from stillhouse.pipeline import Pipeline
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.weights import parameter_count
from trainer.config.defaults import student_defaults
from trainer.models.student import SIZES

# The share of a large matrix product's rate that each kind of work reaches. A GPU's shares are estimates.
_EFFICIENCY = {
    "cpu": {"adapt": 0.4, "expand": 0.45, "cache": 0.7, "train": 0.2},
    "cuda": {"adapt": 0.02, "expand": 0.05, "cache": 0.2, "train": 0.003},
}
_STARTING_SECONDS = 5
_PROMPT_TOKENS = 12  # after the start that all prompts share
_BYTES_A_TOKEN = 4  # of text, where the tokenizer is in a service
_STUDENT_TOKENS = 6000  # about as many as a small corpus uses, on each side
_CHECKPOINT_COPIES = 12  # of a student's weights: the optimiser's state, the kept checkpoints and the export


@dataclass(frozen=True)
class Cost:
    work: str
    seconds: float | None  # None where another machine does the work, or for a model that is not a student
    disk_bytes: float | None


class Projection:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, request, train = pipeline, pipeline.request, pipeline.inputs.train
        checkpoint = None if request.placement.server else Checkpoint(pipeline.teacher.name, pipeline.teacher.revision)
        self._parameters = parameter_count(checkpoint) if checkpoint else 0
        self._is_local = not (request.placement.server or request.placement.ray)
        self._rate = product_rate(pipeline.device, choose_dtype("auto", pipeline.device), cpu_size=1024)

        def mean_tokens(sentences: list[str]) -> float:
            if checkpoint:
                return fmean(map(len, checkpoint.tokenizer.encode(sentences))) + 1
            return fmean(len(sentence.encode()) for sentence in sentences) / _BYTES_A_TOKEN + 1

        sample = [train[at] for at in seeded_sample(len(train), 500)]
        self._target_tokens = mean_tokens([pair.target for pair in sample])
        self._pair_tokens = mean_tokens([pair.source for pair in sample]) + self._target_tokens

    def costs(self) -> dict[str, Cost]:
        pipeline, inputs = self._pipeline, self._pipeline.inputs
        real, synthetic = len(inputs.train), 0
        if "expand" in pipeline.stages:
            most, lines = pipeline.expanding.most_pairs(real), sum(len(text) for text in inputs.texts if text)
            synthetic = min(most, lines or most)
        held_out = len(inputs.valid) + len(inputs.test)
        cleaning = f"drop {len(inputs.cleaned.dropped):,} pairs, keep {real:,} to train on and {held_out:,} to score"
        costs = {
            "clean": Cost(cleaning, 0, self._text_bytes(real + held_out)),
            "adapt": self._adapting(real),
            "expand": self._expanding(synthetic),
            "cache": self._caching(real),
            "synthetic-cache": self._caching(synthetic),
            "baseline": self._training(real),
            "student": self._training(real + synthetic),
        }
        return {name: costs[name] for name in pipeline.stages}

    def __str__(self) -> str:
        pipeline, costs = self._pipeline, self.costs()
        left = {name: cost for name, cost in costs.items() if not pipeline.stages[name].is_done}
        seconds, sizes = [cost.seconds for cost in left.values()], [cost.disk_bytes for cost in left.values()]
        total = Cost("", *(None if None in parts else sum(filter(None, parts)) for parts in (seconds, sizes)))
        rows = [
            (name, cost.work, *(_shown(cost) if name in left or cost is total else ("done", "")))
            for name, cost in (costs | {"total": total}).items()
        ]
        table = tabulate(rows, ("stage", "work", "time", "disk"), "plain", colalign=("left", "left", "right", "right"))
        return f"The plan, with {printable(pipeline.teacher.name)} on {pipeline.device}. Times are rough.\n\n{table}"

    def _adapting(self, pairs: int) -> Cost:
        request = self._pipeline.adapting
        pairs = min(pairs, request.max_pairs)
        tokens = pairs * request.epochs * (1 + request.both_directions) * (self._pair_tokens + _PROMPT_TOKENS)
        # Frozen weights need no gradient, so the backward pass costs as much as the forward one.
        seconds = self._seconds("adapt", 4 * self._parameters * tokens)
        return Cost(f"adapt the teacher to {pairs:,} pairs", seconds, 2 * self._parameters)

    def _expanding(self, pairs: int) -> Cost:
        pipeline, request = self._pipeline, self._pipeline.expanding
        shots = request.shots_for("adapt" in pipeline.stages or pipeline.teacher.adapted)
        tokens = (1 + shots) * (self._pair_tokens + _PROMPT_TOKENS) + request.invents * 2 * self._target_tokens
        seconds = self._seconds("expand", 2 * self._parameters * pairs * tokens) if self._is_local else None
        verb = "invent and translate" if request.invents else "translate"
        return Cost(f"{verb} up to {pairs:,} sentences", seconds, self._text_bytes(pairs))

    def _caching(self, pairs: int) -> Cost:
        teacher, request = self._pipeline.teacher, self._pipeline.request.settings.cache
        operations = 2 * self._parameters * pairs * (self._pair_tokens + _PROMPT_TOKENS)
        rank = teacher.width if request.tail_rank == "full" else min(request.tail_rank, teacher.width)
        size = pairs * self._target_tokens * (4 * request.top_k + rank) + 2 * teacher.vocabulary_size * rank
        return Cost(f"cache {pairs:,} pairs", self._seconds("cache", operations) if self._is_local else None, size)

    def _training(self, pairs: int) -> Cost:
        settings = self._pipeline.training
        work = f"train {printable(str(settings['model']))} on {pairs:,} pairs"
        if settings["model"] not in SIZES:
            return Cost(work, None, None)
        width, _, feed_forward, encoder_layers, decoder_layers = SIZES[settings["model"]]
        layers = (encoder_layers + decoder_layers) * (6 * width + 2 * feed_forward) * width
        settings = student_defaults(settings["model"], pairs) | settings
        tokens, length = int(settings["epochs"]) * pairs * self._target_tokens, f"{settings['epochs']} epochs"
        if updates := settings.get("max_updates"):
            tokens, length = int(updates) * int(settings["batch_tokens"]), f"{updates} updates"
        seconds = self._seconds("train", 6 * (layers + _STUDENT_TOKENS * width) * tokens)
        size = 4 * (layers + 2 * _STUDENT_TOKENS * width) * _CHECKPOINT_COPIES
        return Cost(f"{work}, for up to {length}", seconds, size)

    def _seconds(self, kind: str, operations: float) -> float:
        return _STARTING_SECONDS + operations / self._rate / _EFFICIENCY[self._pipeline.device.type][kind]

    def _text_bytes(self, pairs: int) -> float:
        return pairs * self._pair_tokens * _BYTES_A_TOKEN


def _shown(cost: Cost) -> tuple[str, str]:
    return (
        "unknown" if cost.seconds is None else format_seconds(cost.seconds),
        "unknown" if cost.disk_bytes is None else format_bytes(cost.disk_bytes),
    )
