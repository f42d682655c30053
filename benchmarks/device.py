"""The teacher's, the student's and mBART-large's rates on this machine's best device, with no downloads.

python -m benchmarks.device
"""

import tempfile
from pathlib import Path

import torch
import typer

from benchmarks.measuring import seconds
from benchmarks.shapes import (
    LLAMA_TOKENS,
    MBART_LARGE,
    base_student,
    fixed_update,
    needed_operations,
    random_examples,
    random_llama,
)
from benchmarks.table import HEADER, Row, rates
from benchmarks.teacher_peers import sorted_loop
from cache_tools.arrays import runs_within
from cache_tools.compute.device import choose_device, choose_dtype, reuse_freed_memory
from cache_tools.compute.products import product_rate
from teacher_server.caching.basis import fit_tail
from teacher_server.caching.compression import TailCoder, compress
from teacher_server.model.engines.torch_engine import TorchEngine


@torch.no_grad()
def teacher_rows(device: torch.device, pairs: int):
    model, (prefix, examples) = random_llama(device, choose_dtype("auto", device)), random_examples(pairs)
    settings = ("sdpa", 16384) if device.type == "cuda" else ("eager", 1024)
    sorted_loop(model, examples[: pairs // 16 + 1], *settings)
    theirs = seconds(sorted_loop, model, examples, *settings)

    engine = TorchEngine(model)
    coder = TailCoder(
        engine.head, fit_tail(engine.head, engine.hidden_states(examples[:256], prefix), 32, 2.0, 128), 2.0
    )

    def packed() -> None:
        for run in runs_within([len(one.inputs) - len(prefix) for one in examples], engine.batch_tokens):
            targets = torch.tensor([token for one in examples[run] for token in one.target])
            compress(engine.head, coder, engine.hidden_states(examples[run], prefix), targets, 32, 2.0)

    ours, work = seconds(packed), "Llama-1B's shape, with the tail, without writing"
    yield rates(work, "pairs", pairs / ours, "sorted transformers loop", pairs / theirs)
    needed = needed_operations(model.config, len(prefix), examples) / ours
    yield rates(work, "GFLOP", needed / 1e9, "a large product", product_rate(device, model.dtype) / 1e9)


def trainer_rows(device: torch.device, batch_tokens: int, updates: int):
    for name, shape, tokens_wanted, distil in [
        ("`base`, 12,000 tokens", base_student(12_000), batch_tokens, False),
        ("`base`, 12,000 tokens, distilled", base_student(12_000), batch_tokens, True),
        ("`base`, 128,256 tokens, distilled", base_student(LLAMA_TOKENS), batch_tokens, True),
        ("mBART-large, unpruned", MBART_LARGE, batch_tokens // 8, False),
    ]:
        with tempfile.TemporaryDirectory() as scratch:
            update, tokens = fixed_update(device, Path(scratch), shape, tokens_wanted, distil)
        seconds(update, 0)
        yield Row(name, f"{tokens * updates / seconds(list, map(update, range(updates))):,.0f} target tokens/s")
        del update


def main(pairs: int = 4096, batch_tokens: int = 16384, updates: int = 20) -> None:
    reuse_freed_memory()
    device = choose_device()
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU", f"torch {torch.__version__}\n")
    print(HEADER)
    for part in (teacher_rows(device, pairs), trainer_rows(device, batch_tokens, updates)):
        for row in part:
            print(row, flush=True)


if __name__ == "__main__":
    typer.run(main)
