"""A student's beam search under transformers' `generate`. It imports no more than a user's script would."""

import json
import math
from pathlib import Path

import torch
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer
from torch.nn.utils.rnn import pad_sequence

from benchmarks.measuring import seconds
from cache_tools.compute.device import choose_device, choose_dtype, reuse_freed_memory
from cache_tools.corpus.pairs import batched


def generate(run: Path, saved: Path, lines: list[str], settings=None) -> tuple[float, list[str], tuple]:
    """The seconds once the model is loaded, the translations, and the precision and batch size that were fastest."""
    reuse_freed_memory()
    folder, device = run / "vocabulary", choose_device()
    pieces, tokenizer = (
        SentencePieceProcessor(f"{folder}/source.model"),
        Tokenizer.from_file(f"{folder}/tokenizer.json"),
    )
    kept = json.loads((folder / "kept_tokens.json").read_bytes())["kept"]
    ratio = json.loads((run / "model" / "translator.json").read_bytes())["length_ratio"]
    dtypes = [settings[0]] if settings else {torch.float32, choose_dtype("auto", device)}
    models = {dtype: torch.load(saved, weights_only=False).to(device, dtype) for dtype in dtypes}
    translations = {}

    def translate(chosen: list[str], dtype, sentences: int) -> None:
        ordered = sorted(zip(chosen, pieces.encode(chosen, add_eos=True), strict=True), key=lambda one: len(one[1]))
        for batch in batched(ordered, sentences):
            ids = pad_sequence([torch.tensor(own) for _, own in batch], True, -1).to(device)
            search = {
                "num_beams": 4,
                "early_stopping": True,
                "max_new_tokens": math.ceil(3 * ratio * ids.shape[1]) + 16,
            }
            outputs = models[dtype].generate(ids.clamp(min=0), attention_mask=(ids >= 0).long(), **search)
            for (line, _), own in zip(batch, outputs.tolist(), strict=True):
                translations[line] = tokenizer.decode([kept[token] for token in own]).strip()

    if not settings:
        middle = sorted(lines, key=len)[len(lines) // 2 :][:64]
        translate(middle[:8], torch.float32, 8)
        tried = [(dtype, sentences) for dtype in dtypes for sentences in (16, 64)]
        settings = min(tried, key=lambda one: seconds(translate, middle, *one))
    return seconds(translate, lines, *settings), [translations[line] for line in lines], settings
