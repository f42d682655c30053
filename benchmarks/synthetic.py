"""Caches of random numbers, written through the real writer, for measuring and testing without a teacher."""

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

from cache_tools.cache import writer
from cache_tools.cache.manifest import Manifest, Settings
from cache_tools.cache.plan import Plan
from cache_tools.cache.tail import Positions
from cache_tools.corpus.pairs import Corpus, Pair
from cache_tools.storage.locations import open_folder

TOP_K = 32


def random_positions(chance, rows, vocabulary, rank):
    # Evenly spaced ids are distinct, as a real top k's are.
    top_ids = (chance.integers(vocabulary, size=(rows, 1)) + np.arange(TOP_K) * (vocabulary // TOP_K)) % vocabulary
    return Positions(
        target_ids=top_ids[:, 0].astype(np.int32),
        gold_log_prob=-chance.random(rows, np.float32),
        top_ids=top_ids.astype(np.int32),
        top_log_probs=-3 - 3 * np.sort(chance.random((rows, TOP_K), np.float32)),
        tail_code=chance.integers(-127, 128, (rows, rank), np.int8),
        tail_scale=chance.random(rows, np.float32) / 127,
        tail_shift=np.full(rows, -np.log(vocabulary), np.float32),
    )


def write_synthetic_cache(root, pair_at, lengths, vocabulary, rank=128, on_block=lambda positions: None):
    """`pair_at` gives the pair at an index. The tokenizer's tokens are the numbers below 1,000, and 0 is the end."""
    chance, plan = np.random.default_rng(0), Plan.for_lengths(lengths)
    tokenizer = Tokenizer(models.WordLevel({str(token): token for token in range(1000)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    settings = Settings("random", "0", "de", "en", "concise", 0, TOP_K, 2.0, rank, "0")
    sizes = (vocabulary, len(lengths), int(lengths.sum()), plan.block_rows, plan.shard_blocks, plan.shards)
    manifest = Manifest(settings, "none", "", [], "", 0, [0], *sizes)
    basis = (chance.standard_normal((vocabulary, rank), np.float32) / 10).astype(np.float16)
    tail = {"basis": basis, "bias": np.zeros(vocabulary, np.float32)}
    ledger = writer.commit_setup(open_folder(root), manifest, writer.encode_setup(plan, tail, tokenizer.to_str(), [0]))
    for shard in range(plan.shards):
        blocks = []
        for indices in map(plan.pairs_of, plan.blocks_of(shard)):
            own = lengths[indices.start : indices.stop].astype(np.int64)
            positions = random_positions(chance, int(own.sum()), vocabulary, rank)
            on_block(positions)
            blocks.append((list(map(pair_at, indices)), own, positions))
        writer.commit_shard(ledger, shard, writer.encode_shard(blocks, plan.block_rows))


def write_random_corpus_cache(root, pairs):
    """Targets of 15 tokens on average, in a vocabulary of Llama 3's size."""
    lengths = np.random.default_rng(0).integers(5, 26, pairs, np.uint32)
    texts = (" ".join([str(line % 999 + 1)] * (length - 1)) for line, length in enumerate(lengths))
    corpus = Corpus((Pair(line, text, text) for line, text in enumerate(texts)), "synthetic")
    write_synthetic_cache(root, corpus.__getitem__, lengths, 128_256)
