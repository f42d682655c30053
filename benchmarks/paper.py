"""The paper's 50 epochs from timed batches, and what the teacher's term adds to a step."""

from functools import partial

from benchmarks import precompute, teacher_peers
from benchmarks.inputs import Inputs, Text
from benchmarks.measuring import ROOT, apart, seconds
from benchmarks.table import Row
from cache_tools.compute.device import choose_device, reuse_freed_memory
from trainer.config.file import load_config
from trainer.config.schema import Data, TrainConfig
from trainer.data.batch import micro_batches
from trainer.data.sources import Source
from trainer.models.student import Student
from trainer.models.student_vocabulary import StudentVocabulary
from trainer.training.stream import Mixture
from trainer.training.task import Task
from trainer.training.updater import MicroBatch, Updater

PAIRS, EPOCHS, SENTENCES = 10_000, 50, 32  # the paper's
_TIMED_PAIRS = 2 * SENTENCES


def step_seconds(text: Text, llama: str, cache, prune: bool, steps: int) -> tuple[float, float]:
    """The mean step of the paper's student with the cache, and without a teacher. The two take turns."""
    reuse_freed_memory()
    config = load_config(TrainConfig, ROOT / "recipes/llm-prior/student.yaml", [f"cache={cache}", "out=unused"])
    config = config.model_copy(update={"prune": prune, "target_tokenizer": llama})
    corpus = Source.open(Data(corpus=list(text.files), sample=PAIRS), *text.languages)
    cached = Source.open(config.cache[0], None, None)
    student, device = Student("base", StudentVocabulary.build(config, [cached, corpus]), None), choose_device()
    task = Task(cached, student, student.teacher_map(cached.cache, cached.direction), 512, cache.parent)
    mixture, updater = Mixture([task], config), Updater(student.new_model(), config, device)

    def step(teacher, number: int) -> None:
        [(_, pairs)] = mixture.update(number)
        batches = micro_batches(pairs, task.start_id, config.micro_batch_tokens, device)
        updater.update(number, [MicroBatch(batch, teacher) for batch in batches], len(pairs.target_ids))

    step(task.teacher, 0)
    # Whoever goes first meets a batch's shapes first, and pays for compiling them.
    totals = {task.teacher: 0.0, None: 0.0}
    for number in range(steps):
        for teacher in list(totals)[:: 1 if number % 4 < 2 else -1]:
            totals[teacher] += seconds(partial(step, teacher, number)) / steps
    return totals[task.teacher], totals[None]


def rows(inputs: Inputs):
    for text in map(inputs.text, ("captions", "news")):
        ours = apart(precompute.timed, inputs.llama, text, _TIMED_PAIRS, inputs.scratch, "paper")
        live = apart(teacher_peers.live_seconds, inputs.llama, ours.examples, SENTENCES)
        pruned, plain = apart(step_seconds, text, inputs.llama, ours.cache, True, 20)
        full, full_plain = apart(step_seconds, text, inputs.llama, ours.cache, False, 4)

        steps = EPOCHS * PAIRS / SENTENCES
        caching = (ours.seconds - ours.fit_seconds) * PAIRS / _TIMED_PAIRS + ours.fit_seconds
        ours_hours, unpruned_hours = ((caching + steps * step) / 3600 for step in (pruned, full))
        padded, unpadded = (steps * (taken * SENTENCES / _TIMED_PAIRS + full_plain) / 3600 for taken in live)
        work = f"50 epochs of 10,000 {text.name} with Llama-1B"
        shares = f"caching {padded / unpruned_hours:.1f}×, pruning {unpruned_hours / ours_hours:.1f}×"
        yield Row(
            work, f"{ours_hours:.2f} h", "a live teacher", f"{padded:.1f}", f"{padded / ours_hours:.1f}× ({shares})"
        )
        yield Row(work, f"{ours_hours:.2f} h", "the same, sorted", f"{unpadded:.1f}", f"{unpadded / ours_hours:.1f}×")
        work = f"A distilled step of pruned `base`, 32 {text.name}"
        yield Row(work, f"{pruned:.3f} s", "ours with no teacher", f"{plain:.3f}", f"{pruned / plain:.2f}× the time")
        yield ours.share_row(f"Precompute, Llama-1B, {_TIMED_PAIRS} {text.name}, `paper`")
