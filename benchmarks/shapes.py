"""Llama-3.2-1B and the paper's student with random weights and random data, so that nothing is downloaded."""

from dataclasses import replace

import numpy as np
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from benchmarks.synthetic import random_positions, write_synthetic_cache
from cache_tools import open_cache
from cache_tools.corpus.pairs import Pair
from teacher_server.engines.interface import Example
from trainer.config import Training
from trainer.data.batch import micro_batches
from trainer.data.encoded import Encoded
from trainer.distill.same_tokens import SameTokens
from trainer.models.student import new_student
from trainer.training.updater import MicroBatch, Updater

LLAMA_TOKENS = 128_256


def llama_1b(device, dtype):
    rope = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    config = LlamaConfig(
        vocab_size=LLAMA_TOKENS,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=131_072,
        rms_norm_eps=1e-5,
        rope_parameters=rope | {"original_max_position_embeddings": 8192},
        tie_word_embeddings=True,
    )
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def random_examples(count):
    """The shared prefix, and examples with the lengths of news sentences under the concise prompt."""
    chance = np.random.default_rng(0)

    def tokens(fewest, most):
        return chance.integers(LLAMA_TOKENS, size=chance.integers(fewest, most + 1)).tolist()

    prefix = tokens(40, 40)
    return tuple(prefix), [Example(prefix + tokens(15, 55), tokens(10, 40)) for _ in range(count)]


def student_update(device, scratch, kept_tokens, batch_tokens, distil=True):
    """A function that sends one fixed batch to the device and updates `base` on it, and that batch's target tokens."""
    chance, sentences = np.random.default_rng(0), batch_tokens // 25
    sides = (
        [chance.integers(size, size=chance.integers(10, 41)).tolist() for _ in range(sentences)]
        for size in (16_000, kept_tokens)
    )
    pairs, teacher = Encoded.of(*sides), None
    tokens = len(pairs.target_ids)
    if distil:
        write_synthetic_cache(scratch, lambda line: Pair(line, "1", "1"), np.array([2]), LLAMA_TOKENS)
        teacher = SameTokens(open_cache(scratch), range(kept_tokens), 0)
        pairs = replace(
            pairs, modes=np.zeros(tokens, np.int8), teacher=random_positions(chance, tokens, LLAMA_TOKENS, 128)
        )
    updater = Updater(new_student("base", 16_000, kept_tokens), Training(dropout=0.3, label_smoothing=0), device)

    def update(number):
        batches = [MicroBatch(batch, teacher) for batch in micro_batches(pairs, 0, 1 << 20, device)]
        return updater.update(number, batches, tokens)

    return update, tokens
