"""`nmt train` without a teacher, beside Eole and JoeyNMT."""

import tempfile
from pathlib import Path

import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks import trainer_peers
from benchmarks.inputs import Inputs, Text
from benchmarks.measuring import command
from benchmarks.shapes import LLAMA_TOKENS
from benchmarks.table import rates
from benchmarks.trainer_peers import EOLE_PRECISIONS, Job
from cache_tools.compute.device import choose_device, has_bfloat16
from trainer.models.student_vocabulary import StudentVocabulary

_PAIRS = 10_000


def train(settings: dict) -> None:
    config = Path(settings["out"]).with_suffix(".yaml")
    config.write_text(yaml.safe_dump(settings))
    command("nmt", "train", config)


def last_rate(run: Path) -> float:
    return EventAccumulator(str(run / "tensorboard")).Reload().Scalars("train/tokens_per_second")[-1].value


def _ours(job: Job, text: Text, llama: str) -> tuple[float, StudentVocabulary]:
    run, few = job.folder / "run", {"corpus": list(text.files), "limit": 2}
    settings = text.as_settings(_PAIRS) | {"out": str(run), "valid": few, "target_tokenizer": llama, "beam": 1}
    settings |= {"model": job.size, "batch_tokens": job.batch_tokens, "dropout": job.dropout, "keep_checkpoints": 1}
    train(settings | {"max_updates": 2 * job.updates, "validate_every": job.updates})
    return last_rate(run), StudentVocabulary.load(run / "vocabulary")


def rows(inputs: Inputs):
    precisions = list(EOLE_PRECISIONS) if has_bfloat16(choose_device()) else ["float32"]
    best_for = {}
    for name, *settings in [
        ("captions", "base", 2048, 6, 0.3),
        ("news", "base", 2048, 6, 0.3),
        ("Hindi", "small", 2048, 12, 0.2),
        ("Chinese", "tiny", 1024, 50, 0.1),
    ]:
        text, job = inputs.text(name), Job(Path(tempfile.mkdtemp(dir=inputs.scratch)), *settings)
        ours, vocabulary = _ours(job, text, inputs.llama)
        pairs = list(text.sample(_PAIRS))
        encoded = vocabulary.encode(pairs)
        sources = encoded.sources()
        job.write(sources, encoded.targets(), len(vocabulary), len(vocabulary))
        eole = {precision: trainer_peers.eole(job, precision) for precision in best_for.get(job.size, precisions)}
        best_for[job.size] = [best := max(eole, key=eole.get)]
        work = f"`nmt train`, `{job.size}`, {name}, {len(vocabulary):,} tokens"
        yield rates(work, "tokens", ours, f"Eole, {best}", eole[best])
        yield rates(work, "tokens", ours, "JoeyNMT", trainer_peers.joeynmt(job))
        if job.size == "base":
            whole = [[*ids, 0] for ids in vocabulary.target.tokenizer.encode([pair.target for pair in pairs])]
            job.write(sources, whole, len(vocabulary), LLAMA_TOKENS)
            yield rates(work, "tokens", ours, f"Eole, all {LLAMA_TOKENS:,}", trainer_peers.eole(job, best))
