"""A student's beam search under transformers' `generate`. It imports no more than a user's script would."""

import json
import math
from pathlib import Path

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.measuring import seconds
from cache_tools.compute.device import choose_device, choose_dtype, reuse_freed_memory
from cache_tools.corpus.pairs import batched


def generate(run: Path, lines: list[str], settings=None) -> tuple[float, list[str], tuple]:
    """The seconds once the model is loaded, the translations, and the precision and batch size that were fastest."""
    reuse_freed_memory()
    folder, device = run / "model", choose_device()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ratio = json.loads((folder / "ctranslate2" / "translator.json").read_bytes())["length_ratio"]
    dtypes = [settings[0]] if settings else {torch.float32, choose_dtype("auto", device)}
    models = {dtype: AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=dtype).to(device) for dtype in dtypes}
    translations = {}

    def translate(chosen: list[str], dtype, sentences: int) -> None:
        for batch in batched(sorted(chosen, key=lambda line: len(tokenizer.tokenize(line))), sentences):
            inputs = tokenizer(batch, return_tensors="pt", padding=True).to(device)
            most = math.ceil(3 * ratio * inputs.input_ids.shape[1]) + 16
            outputs = models[dtype].generate(**inputs, early_stopping=True, max_length=most + 1)
            texts = tokenizer.batch_decode(outputs, skip_special_tokens=True)
            translations.update(zip(batch, map(str.strip, texts), strict=True))

    if not settings:
        middle = sorted(lines, key=len)[len(lines) // 2 :][:64]
        translate(middle[:8], torch.float32, 8)
        tried = [(dtype, sentences) for dtype in dtypes for sentences in (16, 64)]
        settings = min(tried, key=lambda one: seconds(translate, middle, *one))
    return seconds(translate, lines, *settings), [translations[line] for line in lines], settings
