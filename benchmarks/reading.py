"""Shuffled reading, on one core, of a cache that is six times the trainer's buffer."""

import os
from pathlib import Path

import torch

from benchmarks.inputs import Inputs
from benchmarks.measuring import apart, seconds
from benchmarks.synthetic import write_random_corpus_cache
from benchmarks.table import Row
from cache_tools.compute.device import reuse_freed_memory
from trainer.config.schema import Data, TrainConfig
from trainer.data.batch import micro_batches
from trainer.data.sources import Source
from trainer.models.student import Student
from trainer.models.student_vocabulary import StudentVocabulary
from trainer.training.stream import Mixture
from trainer.training.task import Task


def epoch_rate(root: Path) -> float:
    """Positions a second, from files to batches. Checking the cache and tokenising come first, and are not timed."""
    reuse_freed_memory()
    config = TrainConfig(cache=root, out=root, batch_tokens=8192, source_pieces=1000)
    vocabulary = StudentVocabulary.build(config, [Source.open(Data(cache=root, limit=5000), None, None)])
    source, student = Source.open(config.cache[0], None, None), Student("tiny", vocabulary, None)
    task = Task(source, student, student.teacher_map(source.cache, source.direction), 512, root.parent)
    mixture = Mixture([task], config)

    def epoch() -> None:
        parts = (pairs for update in range(mixture.updates_per_epoch) for _, pairs in mixture.update(update))
        batches = (batch for pairs in parts for batch in micro_batches(pairs, 0, 8192, torch.device("cpu")))
        assert sum(len(batch.teacher.top_ids) for batch in batches) == source.cache.manifest.positions

    return task.tokens / seconds(epoch)


def rows(inputs: Inputs):
    write_random_corpus_cache(root := inputs.scratch / "large.zarr", 210_000)
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})  # the new process inherits it
    rate = apart(epoch_rate, root)
    os.sched_setaffinity(0, cores)
    yield Row("Shuffled reading of 3 million positions, one core", f"{rate / 1e6:.2f} million positions/s")
