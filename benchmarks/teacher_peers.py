"""Other ways to get a teacher's top 32. They are given token ids, and write nothing."""

import itertools
import os

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

from benchmarks.measuring import seconds
from cache_tools.arrays import runs_within
from cache_tools.compute.device import choose_device, choose_dtype, reuse_freed_memory
from cache_tools.corpus.pairs import batched

TOP_K = 32


def load(teacher: str):
    reuse_freed_memory()
    device = choose_device()
    return AutoModelForCausalLM.from_pretrained(teacher, dtype=choose_dtype("auto", device)).to(device)


@torch.inference_mode()
def target_log_probs(model, batch):
    """Padding on the right needs no mask, and the head runs on target positions only."""
    ids = pad_sequence([torch.tensor(example.inputs) for example in batch], batch_first=True).to(model.device)
    hidden = model.base_model(ids, use_cache=False).last_hidden_state
    rows = [own[len(example.prompt) - 1 : len(example.inputs)] for own, example in zip(hidden, batch, strict=True)]
    return (model.lm_head(torch.cat(rows)).float() / 2).log_softmax(dim=1)


def sorted_loop(model, examples, attention: str, batch_tokens: int) -> None:
    model.set_attn_implementation(attention)
    ordered = sorted(examples, key=lambda example: len(example.inputs))
    for run in runs_within([len(example.inputs) for example in ordered], batch_tokens):
        target_log_probs(model, ordered[run]).topk(TOP_K).values.cpu()


def best_loop_settings(teacher: str, examples) -> tuple[str, int]:
    model = load(teacher)
    sizes = (8192, 32768) if model.device.type == "cuda" else (512, 1024, 2048)
    middle = sorted(examples, key=lambda example: len(example.inputs))[len(examples) // 2 :][: sizes[-1] // 40]
    sorted_loop(model, middle, "sdpa", sizes[-1])
    return min(itertools.product(("sdpa", "eager"), sizes), key=lambda one: seconds(sorted_loop, model, middle, *one))


def sorted_loop_seconds(teacher: str, examples, settings: tuple[str, int]) -> float:
    return seconds(sorted_loop, load(teacher), examples, *settings)


def live_seconds(teacher: str, examples, sentences: int) -> tuple[float, float]:
    """A teacher beside a student: on the student's random batches, and on sorted ones, which hardly need padding."""
    model = load(teacher)
    model.set_attn_implementation("sdpa" if model.device.type == "cuda" else "eager")
    target_log_probs(model, examples[: sentences // 4])
    padded = sum(seconds(target_log_probs, model, batch) for batch in batched(examples, sentences))
    ordered = sorted(examples, key=lambda example: len(example.inputs))
    return padded, sum(seconds(target_log_probs, model, batch) for batch in batched(ordered, sentences // 4))


def vllm_seconds(teacher: str, examples) -> float:
    """The better of two rounds. `prompt_logprobs` bypasses the prefix cache, so the second repeats the work."""
    from teacher_server.model.engines.vllm_engine import ENVIRONMENT

    os.environ |= ENVIRONMENT | {"VLLM_CPU_NUM_OF_RESERVED_CPU": "0", "VLLM_CPU_KVCACHE_SPACE": "4"}
    from vllm import LLM, SamplingParams

    device = choose_device()
    dtype = str(choose_dtype("auto", device)).removeprefix("torch.")
    llm = LLM(teacher, dtype=dtype, max_logprobs=TOP_K, max_model_len=2048, enforce_eager=device.type == "cpu")
    parameters = SamplingParams(
        prompt_logprobs=TOP_K, max_tokens=1, temperature=0, detokenize=False, flat_logprobs=True
    )
    prompts = [{"prompt_token_ids": example.prompt + example.target} for example in examples]
    taken = min(seconds(lambda: llm.generate(prompts, parameters, use_tqdm=False)) for _ in range(2))
    llm.llm_engine.engine_core.shutdown()
    return taken


def generate_seconds(teacher: str, prompts, stop_ids, most_tokens: int) -> float:
    """Greedy translation with transformers' `generate`, in length-sorted batches."""
    model = load(teacher)

    def translate() -> None:
        for batch in batched(sorted(prompts, key=len), 32):
            ids = pad_sequence(list(map(torch.tensor, batch)), True, -1, "left").to(model.device)
            options = {"do_sample": False, "eos_token_id": stop_ids, "max_new_tokens": most_tokens}
            model.generate(ids.clamp(min=0), attention_mask=(ids >= 0).long(), **options)

    return seconds(translate)
