"""Precompute, writing included, beside the usual transformers loop on the same prompts.

python -m benchmarks.precompute train.de train.en --source-lang de --target-lang en
"""

import statistics
import tempfile
from pathlib import Path

import torch
import typer
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

from benchmarks.timing import seconds
from cache_tools.compute.device import choose_device
from cache_tools.corpus.pairs import batched
from cache_tools.corpus.reader import read_corpus
from teacher_server.engines.precision import teacher_dtype
from teacher_server.options import CacheRequest, EngineOptions, open_teacher
from teacher_server.precompute import Precompute
from teacher_server.prompts import Prompter
from teacher_server.templates import Template


@torch.no_grad()
def padded_loop(model, examples, top_k: int = 32, temperature: float = 2.0) -> None:
    """Padded batches of 32 with logits at every position. It keeps the targets' top k, and writes nothing."""
    for batch in batched(examples, 32):
        ids = pad_sequence([torch.tensor(example.inputs) for example in batch], True, -1).to(model.device)
        logits = model(ids.clamp(min=0), attention_mask=(ids >= 0).long(), use_cache=False).logits
        for row, example in zip(logits, batch, strict=True):
            own = row[len(example.prompt) - 1 : len(example.inputs)].float()
            (own / temperature).log_softmax(dim=1).topk(top_k).values.cpu()


def main(
    corpus: list[str],
    source_lang: str = "de",
    target_lang: str = "en",
    teacher: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    prompt: str = "paper",
    pairs: int = 320,
    rounds: int = 1,
) -> None:
    sample = read_corpus(corpus, source_lang, target_lang, sample=pairs)
    with open_teacher(teacher, None, EngineOptions()) as ours:
        device = choose_device()
        dtype = teacher_dtype(ours.checkpoint, EngineOptions(), device)
        ours.load()
        peer = AutoModelForCausalLM.from_pretrained(teacher, dtype=dtype).to(device)
        examples = Prompter(ours.checkpoint, Template.parse(prompt), source_lang, target_lang).examples(list(sample))

        def precompute() -> None:
            with tempfile.TemporaryDirectory() as folder:
                list(Precompute(ours, sample, CacheRequest(source_lang, target_lang, prompt), Path(folder)).run())

        timings = [(seconds(lambda: padded_loop(peer, examples)), seconds(precompute)) for _ in range(rounds)]
    padded, packed = (statistics.median(column) for column in zip(*timings, strict=True))
    print(f"{len(sample)} pairs, {prompt} prompt, {device} {dtype}, median of {rounds}")
    print(f"padded transformers loop  {len(sample) / padded:8.2f} pairs/s")
    print(f"precompute                {len(sample) / packed:8.2f} pairs/s  ({padded / packed:.2f}x)")


if __name__ == "__main__":
    typer.run(main)
