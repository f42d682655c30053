"""Llama-3.2-1B, the paper's student and mBART-large with random weights and data, so that nothing is downloaded."""

from dataclasses import replace

import numpy as np
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from benchmarks.synthetic import random_positions, write_synthetic_cache
from cache_tools import open_cache
from cache_tools.corpus.pairs import Pair
from teacher_server.model.engines.interface import Example
from trainer.config.schema import Training
from trainer.data.batch import micro_batches
from trainer.data.encoded import Encoded
from trainer.distill.same_tokens import SameTokens
from trainer.models.student import SIZES, random_model
from trainer.models.transformer import Shape
from trainer.training.updater import MicroBatch, Updater

LLAMA_TOKENS = 128_256
LLAMA_1B = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "initializer_range": 0.02}
LLAMA_1B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131_072}
LLAMA_3B = {"hidden_size": 3072, "num_hidden_layers": 28, "num_attention_heads": 24}
MBART_LARGE = Shape(1024, 16, 4096, 12, 12, 250_027, None, activation="gelu", is_mbart=True)


def base_student(kept_tokens):
    return Shape(*SIZES["base"], kept_tokens, 16_000)


def random_llama(device, dtype, **other_shape):
    rope = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    rope["original_max_position_embeddings"] = 8192
    config = LlamaConfig(
        vocab_size=LLAMA_TOKENS, rope_parameters=rope, tie_word_embeddings=True, **LLAMA_1B | other_shape
    )
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def needed_operations(config, prefix_tokens, examples, rank=128):
    """The floating-point operations of the products that a cache of these examples cannot do without."""
    width, layers, heads = config.hidden_size, config.num_hidden_layers, config.num_attention_heads * config.head_dim
    layer = 2 * width * (config.num_key_value_heads * config.head_dim + heads) + 3 * width * config.intermediate_size
    multiplications = 0
    for example in examples:
        shared, length = min(prefix_tokens, len(example.prompt) - 1), len(example.inputs)
        multiplications += (length - shared) * layers * layer
        multiplications -= (length - shared - len(example.target)) * 3 * width * config.intermediate_size  # last MLP
        multiplications += layers * heads * (length**2 - shared**2)  # each query with half of the keys and values
        multiplications += len(example.target) * config.vocab_size * (width + rank)
    return 2 * multiplications


def random_examples(count):
    """The shared prefix, and examples with the lengths of news sentences under the concise prompt."""
    chance = np.random.default_rng(0)

    def tokens(fewest, most):
        return chance.integers(LLAMA_TOKENS, size=chance.integers(fewest, most + 1)).tolist()

    prefix = tokens(40, 40)
    return tuple(prefix), [Example(prefix + tokens(15, 55), tokens(10, 40)) for _ in range(count)]


def fixed_update(device, scratch, shape, batch_tokens, distil, **settings):
    """A function that sends one fixed batch to the device and updates a model on it, and that batch's target tokens."""
    chance, sentences = np.random.default_rng(0), batch_tokens // 25
    sides = (
        [chance.integers(size, size=chance.integers(10, 41)).tolist() for _ in range(sentences)]
        for size in (shape.source_tokens or shape.target_tokens, shape.target_tokens)
    )
    pairs, teacher = Encoded.of(*sides), None
    tokens = len(pairs.target_ids)
    if distil:
        write_synthetic_cache(scratch, lambda line: Pair(line, "1", "1"), np.array([2]), LLAMA_TOKENS)
        teacher = SameTokens(open_cache(scratch), range(shape.target_tokens), 0)
        pairs = replace(
            pairs,
            alignment_kinds=np.zeros(tokens, np.int8),
            teacher=random_positions(chance, tokens, LLAMA_TOKENS, 128),
        )
    updater = Updater(random_model(shape), Training(label_smoothing=0, **settings), device)

    def update(number):
        batches = [MicroBatch(batch, teacher) for batch in micro_batches(pairs, 0, 1 << 20, device)]
        return updater.update(number, batches, tokens)

    return update, tokens
