"""The teacher under vLLM, which can split it over several GPUs.

vLLM's pooling runner gives hidden states but cannot generate, and its other runner gives no hidden states. One of them
is alive at a time, so the GPUs never hold two copies of the model.
"""

import gc
import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import psutil
import torch
from safetensors import safe_open
from torch import Tensor

from cache_tools.compute.device import choose_device, describe
from cache_tools.errors import UserError
from cache_tools.reporting import log
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.engines.interface import Example, Request, Sampling
from teacher_server.model.engines.precision import teacher_dtype
from teacher_server.model.head import Head, LogitTransform, head_gpu_bytes
from teacher_server.model.options import EngineOptions
from teacher_server.model.weights import load_model

# The logits of these follow from the final hidden state, the output layer and `LogitTransform` alone.
_FAMILIES = (
    *("cohere", "cohere2", "gemma2", "gemma3", "gemma3_text", "granite", "llama", "mistral", "phi3", "qwen2", "qwen3"),
    "smollm3",
)
_MOST_GPU_SHARE = 0.9
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",  # otherwise it looks for a public address to listen on
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # this process has threads, and CUDA of its own
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}


class VllmEngine:
    def __init__(self, checkpoint: Checkpoint, options: EngineOptions) -> None:
        if checkpoint.config.model_type not in _FAMILIES:
            raise UserError(f"The vLLM engine serves only {', '.join(_FAMILIES)} models. Use --engine torch.")
        if options.device != "auto":
            raise UserError("vLLM chooses its own devices. Leave out --device, and use CUDA_VISIBLE_DEVICES.")
        if options.dtype == "int8":
            raise UserError("--dtype int8 needs --engine torch.")
        for name, value in ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        self._checkpoint, self._options = checkpoint, options
        self._device = choose_device()
        self._dtype = teacher_dtype(checkpoint, options, self._device)
        log.info("Loading %s with vLLM on %s", checkpoint.name, describe(self._device, self._dtype))
        self._folder = checkpoint.base.weights_folder()
        if checkpoint.adapter:  # vLLM's own LoRA would miss the head, which runs outside it
            self._merged = tempfile.TemporaryDirectory(prefix="stillhouse-merged-")
            self._folder = Path(self._merged.name)
            load_model(checkpoint, self._dtype).save_pretrained(self._folder)
        self.batch_tokens, self.generation_batch = (65536, 4096) if self._device.type == "cuda" else (1024, 256)
        self._runner: str | None = None
        self._llm: Any = None
        self._processes: list[psutil.Process] = []
        self._with_runner("pooling")

    @cached_property
    def head(self) -> Head:
        """The pooling runner drops the output layer, so it comes straight from the checkpoint."""
        config = self._checkpoint.config
        ending = "embed_tokens.weight" if config.get_text_config().tie_word_embeddings else "lm_head.weight"
        for path in sorted(self._folder.glob("*.safetensors")):
            with safe_open(path, "pt") as file:
                for name in (name for name in file.keys() if name.endswith(ending)):  # noqa: SIM118 (not a dict)
                    weight = file.get_tensor(name).to(self._device, self._dtype)
                    return Head(weight, None, LogitTransform.of_config(config))
        raise UserError(f"{self._checkpoint.name} has no tensor {ending}. Use --engine torch.")

    def hidden_states(self, examples: Sequence[Example], prefix: tuple[int, ...]) -> Tensor:
        states = self._encode(examples, reuse_prefixes=True)
        # Only rows that missed the prefix cache come back, and a repeated sentence hits it with its target too.
        if short := [at for at, example in enumerate(examples) if len(states[at]) < len(example.target)]:
            for at, whole in zip(
                short, self._encode([examples[at] for at in short], reuse_prefixes=False), strict=True
            ):
                states[at] = whole
        rows = [state[-len(example.target) :] for state, example in zip(states, examples, strict=True)]
        return torch.cat(rows).to(self._device, self._dtype)

    def generate(self, requests: Sequence[Request], prefix: tuple[int, ...], sampling: Sampling) -> list[list[int]]:
        from vllm import SamplingParams

        shared = {"temperature": sampling.temperature, "stop_token_ids": sampling.stop_ids, "detokenize": False}
        parameters = [
            SamplingParams(**shared, max_tokens=request.max_tokens, seed=request.seed) for request in requests
        ]
        inputs = [{"prompt_token_ids": request.prompt} for request in requests]
        outputs = self._with_runner("generate").generate(inputs, parameters, use_tqdm=False)
        return [list(output.outputs[0].token_ids) for output in outputs]

    def close(self) -> None:
        if self._llm is not None:
            self._llm.llm_engine.engine_core.shutdown()
        # vLLM returns before its workers have gone, and they hold the weights until then.
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
                while process.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.05)
        self._processes = []
        self._runner = self._llm = None
        gc.collect()
        torch.cuda.empty_cache()

    def _encode(self, examples: Sequence[Example], reuse_prefixes: bool) -> list[Tensor]:
        from vllm import PoolingParams

        parameters = PoolingParams(use_activation=False, skip_reading_prefix_cache=not reuse_prefixes)
        inputs = [{"prompt_token_ids": example.inputs} for example in examples]
        outputs = self._with_runner("pooling").encode(inputs, parameters, pooling_task="token_embed", use_tqdm=False)
        return [output.outputs.data for output in outputs]

    def _share_beside_the_head(self) -> float:
        """The head runs in this process, on vLLM's first GPU. vLLM gets the memory that it leaves free."""
        free, total = torch.cuda.mem_get_info(self._device)
        head = head_gpu_bytes(self._checkpoint.vocabulary_size, self._checkpoint.width, self._dtype)
        still_needed = max(0, head - torch.cuda.memory_reserved(self._device))
        return min(_MOST_GPU_SHARE, max(free - still_needed, free / 2) / total)

    def _with_runner(self, runner: Literal["pooling", "generate"]) -> Any:
        from vllm import LLM
        from vllm.config import PoolerConfig

        if runner != self._runner or self._llm.llm_engine.engine_core.resources.engine_dead:
            self.close()
            settings: dict[str, Any] = {"enforce_eager": self._device.type == "cpu"}
            if self._device.type == "cuda":
                settings["gpu_memory_utilization"] = self._options.gpu_memory_share or self._share_beside_the_head()
            if self._checkpoint.config.get_text_config() is not self._checkpoint.config:
                settings["language_model_only"] = True
            if runner == "pooling":
                pooler = PoolerConfig(task="token_embed", tok_pooling_type="ALL", use_activation=False)
                settings |= {"convert": "embed", "pooler_config": pooler}
            self._llm = LLM(
                str(self._folder),
                tokenizer=str(self._checkpoint.base.folder),
                runner=runner,
                dtype=str(self._dtype).removeprefix("torch."),
                tensor_parallel_size=self._options.tensor_parallel,
                max_model_len=self._checkpoint.context,
                enable_prefix_caching=True,
                generation_config="vllm",
                **settings,
            )
            self._runner = runner
            cores = [
                psutil.Process(core.pid) for core in self._llm.llm_engine.engine_core.resources.engine_manager.processes
            ]
            self._processes = cores + [worker for core in cores for worker in core.children(recursive=True)]
        return self._llm
