"""The teacher's and the student's rates on this machine's best device, at the paper's shapes, with no downloads.

python -m benchmarks.device
"""

import tempfile
from pathlib import Path

import torch
import typer

from benchmarks.precompute import padded_loop
from benchmarks.shapes import LLAMA_TOKENS, llama_1b, random_examples, student_update
from benchmarks.timing import seconds
from cache_tools.arrays import runs_within
from cache_tools.compute.device import choose_device, choose_dtype, reuse_freed_memory
from teacher_server.basis import fit_tail
from teacher_server.engines.torch_engine import TorchEngine
from teacher_server.head import compress


@torch.no_grad()
def teacher_rates(device: torch.device, pairs: int) -> None:
    model, (prefix, examples) = llama_1b(device, choose_dtype("auto", device)), random_examples(pairs)
    engine = TorchEngine(model)
    coder = fit_tail(engine.head, engine.hidden_states(examples[:256], prefix), 32, 2.0, 128)

    def packed(chosen) -> None:
        for run in runs_within([len(one.inputs) - len(prefix) for one in chosen], engine.batch_tokens):
            targets = torch.tensor([token for one in chosen[run] for token in one.target])
            compress(engine.head, coder, engine.hidden_states(chosen[run], prefix), targets, 32, 2.0)

    rates = []
    for work in (lambda chosen: padded_loop(model, chosen), packed):
        work(examples[: max(1, pairs // 16)])
        rates.append(pairs / seconds(lambda work=work: work(examples)))
    print(f"teacher, padded loop          {rates[0]:12,.2f} pairs/s")
    print(
        f"teacher, packed with tail     {rates[1]:12,.2f} pairs/s  ({rates[1] / rates[0]:.2f}x, writing not included)"
    )


def student_rates(device: torch.device, batch_tokens: int, updates: int) -> None:
    for kept in (12_000, LLAMA_TOKENS):
        for distil in (False, True):
            with tempfile.TemporaryDirectory() as scratch:
                update, tokens = student_update(device, Path(scratch), kept, batch_tokens, distil)
            seconds(lambda update=update: update(0))
            rate = tokens * updates / seconds(lambda update=update: list(map(update, range(updates))))
            print(f"base, {kept:>7,} tokens, {'cache' if distil else 'plain'}   {rate:12,.0f} target tokens/s")


def main(pairs: int = 4096, batch_tokens: int = 16384, updates: int = 20) -> None:
    reuse_freed_memory()
    device = choose_device()
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU", f"torch {torch.__version__}")
    teacher_rates(device, pairs)
    student_rates(device, batch_tokens, updates)


if __name__ == "__main__":
    typer.run(main)
