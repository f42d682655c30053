"""`nmt translate` and `teacher translate`, each beside transformers' `generate` with the same weights."""

from pathlib import Path

from benchmarks import teacher_peers
from benchmarks.inputs import SMOL, Inputs, Text
from benchmarks.measuring import apart, command, seconds
from benchmarks.student_peer import generate
from benchmarks.table import times
from benchmarks.training import train
from cache_tools.corpus.pairs import Pair
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.prompting.prompts import Prompt, Prompter
from teacher_server.prompting.templates import TRANSLATING_PROMPT, Template

GENERATE = "transformers `generate`"


def _student(inputs: Inputs, text: Text, size: str, updates: int) -> Path:
    """It is trained until it writes sentences, so that both sides search as they would in use."""
    run, valid = inputs.kept / f"{size}-{text.name}", {"corpus": list(text.files), "limit": 8}
    settings = {"out": str(run), "valid": valid, "target_tokenizer": inputs.llama, "model": size}
    schedule = {"max_updates": updates, "validate_every": updates, "warmup": updates // 4, "batch_tokens": 512}
    train(text.as_settings(10_000) | settings | schedule | {"dropout": 0, "keep_checkpoints": 1})
    return run


def _beside_generate(inputs: Inputs, name: str, size: str, updates: int, count: int, few: int = 0):
    run, lines = _student(inputs, inputs.text(name), size, updates), _sources(inputs.text(name), count)
    printed = []

    def ours(chosen: list[str], *options: str) -> None:
        printed[:] = command("nmt", "translate", run, *options, input="\n".join(chosen).encode()).decode().splitlines()

    rounded, taken = seconds(ours, lines, "--int8"), seconds(ours, lines)
    theirs, translations, settings = apart(generate, run, lines)
    alike = sum(own == other for own, other in zip(printed, translations, strict=True)) / count
    work = f"`nmt translate`, `{size}`, {count:,} {name} ({len(' '.join(printed).split()) / count:.0f} words out)"
    against = f"{GENERATE}, {str(settings[0]).removeprefix('torch.')} ({alike:.0%} alike)"
    yield times(work, taken, against, theirs)
    yield times("The same with `--int8`", rounded, "the same", theirs)
    if few:
        taken, theirs = seconds(ours, lines[:few]), seconds(apart, generate, run, lines[:few], settings)
        yield times(f"`nmt translate`, `{size}`, {few} {name}, start to exit", taken, GENERATE, theirs)


def _teacher_beside_generate(inputs: Inputs, count: int):
    text, checkpoint = inputs.text("captions"), Checkpoint(SMOL)
    lines, prompter = (
        _sources(text, count),
        Prompter(checkpoint, Prompt(Template.parse(TRANSLATING_PROMPT), text.languages)),
    )
    words = ("teacher", "translate", "--teacher", SMOL, *text.as_arguments()[2:])
    ours = seconds(lambda: command(*words, input="\n".join(lines).encode()))
    line_ends = [token for token, spelled in enumerate(checkpoint.tokenizer.token_bytes) if b"\n" in spelled]
    limits = (prompter.stop_ids + line_ends, 32 + 3 * max(len(line.encode()) for line in lines))
    theirs = seconds(
        apart, teacher_peers.generate_seconds, SMOL, prompter.prompts([Pair(0, line, "") for line in lines]), *limits
    )
    yield times(f"`teacher translate`, 135M, {count} captions, start to exit", ours, GENERATE, theirs)


def _sources(text: Text, count: int) -> list[str]:
    return [" ".join(pair.source.split()) for pair in text.sample(count)]


def rows(inputs: Inputs):
    yield from _beside_generate(inputs, "captions", "base", 240, 1000, few=20)
    yield from _beside_generate(inputs, "news", "small", 400, 300)
    yield from _beside_generate(inputs, "Chinese", "tiny", 800, 5000)
    yield from _teacher_beside_generate(inputs, 64)
