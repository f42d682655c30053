"""One step of each kind of work, at its real shape. Each is run twice, and the second run is watched."""

import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch

from benchmarks import shapes
from cache_tools.cache.tail import Positions
from teacher_server.adapting import lora_model
from teacher_server.caching.basis import fit_tail
from teacher_server.caching.compression import TailCoder, compress
from teacher_server.model.engines.interface import Example, Request, Sampling
from teacher_server.model.engines.torch_engine import TorchEngine
from teacher_server.model.head import Head
from teacher_server.model.options import EngineOptions
from tests.fake_cuda.watching import GPU, fake_gpu
from trainer.config.defaults import mbart_defaults
from trainer.models.student import random_model

AMPERE, T4 = (8, 0), (7, 5)


def _update(shape, tokens, distil):
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch("benchmarks.shapes.random_model", _on_gpu(random_model)),
    ):
        update, _ = shapes.fixed_update(GPU, Path(scratch), shape, tokens, distil)
    return lambda: update(0)


def _on_gpu(build):
    def built(*arguments):
        with GPU:
            return build(*arguments)

    return built


def student():
    return _update(shapes.base_student(30_001), 8192, distil=True)


def mbart():
    return _update(shapes.MBART_LARGE, mbart_defaults("paper")["micro_batch_tokens"], distil=False)


def caching():
    engine, (prefix, examples) = TorchEngine(shapes.random_llama(GPU, torch.bfloat16)), shapes.random_examples(160)
    coder = TailCoder(engine.head, fit_tail(engine.head, torch.zeros(16384, 2048), 32, 2.0, 128), 2.0)
    targets = torch.from_numpy(np.concatenate([example.target for example in examples]))

    @torch.no_grad()
    @patch.object(Positions, "map", lambda positions, _: positions)  # there are no values to fetch
    def step():
        compress(engine.head, coder, engine.hidden_states(examples, prefix), targets, 32, 2.0)

    return step


def head_beside_vllm():
    with GPU:
        head = Head(torch.empty(shapes.LLAMA_TOKENS, 3072, dtype=torch.bfloat16), None)

    @torch.no_grad()
    @patch.object(Positions, "map", lambda positions, _: positions)
    def step():
        coder = TailCoder(head, fit_tail(head, torch.zeros(16384, 3072), 32, 2.0, 128), 2.0)
        compress(head, coder, torch.zeros(4096, 3072, device=GPU), torch.zeros(4096, dtype=torch.int64), 32, 2.0)

    return step


def generating():
    engine, (prefix, examples) = TorchEngine(shapes.random_llama(GPU, torch.bfloat16)), shapes.random_examples(128)
    requests = [Request(example.prompt, 1 + at % 2) for at, example in enumerate(examples)]

    @torch.no_grad()
    @patch("torch._subclasses.FakeTensor.tolist", lambda tokens: [0 * len(tokens.cpu())] * len(tokens))
    def two_steps():
        engine.generate(requests, prefix, Sampling([], 0))

    return two_steps


def adapting():
    checkpoint = SimpleNamespace(name="3B", tokenizer=SimpleNamespace(encode=lambda texts: [list(range(16))]))
    with patch.multiple(
        lora_model,
        choose_device=lambda name: GPU,
        load_model=lambda _, dtype: shapes.random_llama(GPU, dtype, **shapes.LLAMA_3B),
    ):
        model = _on_gpu(lora_model.LoraModel)(checkpoint, EngineOptions(), 16)
    return lambda: model.loss([Example([1, 2], [3] * (lora_model.MAX_TOKENS - 3))], (1,))


def watched(prepare, capability):
    with fake_gpu(capability) as watch:
        step = prepare()
        step()
        watch.restart()
        step()
        return watch.found


def watch_all():
    found = {prepare.__name__: watched(prepare, AMPERE) for prepare in (student, mbart, caching, generating, adapting)}
    return found | {"student on a T4": watched(student, T4), "head": watched(head_beside_vllm, AMPERE)}
