"""Write an mBART checkpoint with the real classes and tokenizer, random weights and small dimensions.

It has none of mBART's pre-training. It lets the pivot recipe run on a CPU, and the tests run in seconds.

    python recipes/pivot/make_small_mbart.py small-mbart
"""

import json
import shutil
from pathlib import Path

import torch
import typer
from huggingface_hub import hf_hub_download
from transformers import MBartConfig, MBartForConditionalGeneration


def make_mbart(out: Path, languages: int = 50, width: int = 128, layers: int = 2, heads: int = 4) -> None:
    """`languages` is 25 or 50, as in mBART's name. Width 1024, 12 layers and 16 heads are mBART-large."""
    config = MBartConfig(
        vocab_size={25: 250_027, 50: 250_054}[languages],
        d_model=width,
        encoder_layers=layers,
        decoder_layers=layers,
        encoder_attention_heads=heads,
        decoder_attention_heads=heads,
        encoder_ffn_dim=4 * width,
        decoder_ffn_dim=4 * width,
        scale_embedding=True,
        init_std=max(0.02, 0.64 * width**-0.5),
        decoder_start_token_id=2 if languages == 50 else None,
    )
    torch.manual_seed(0)
    model = MBartForConditionalGeneration(config)
    for stack in (model.model.encoder, model.model.decoder):  # as loud as the scaled token embeddings
        stack.embed_positions.weight.data *= width**0.5 / 2
    model.save_pretrained(out)
    # XLM-R's SentencePiece model is mBART's.
    pieces = hf_hub_download("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")
    shutil.copyfile(pieces, out / "sentencepiece.bpe.model")
    if languages == 50:
        (out / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "MBart50Tokenizer"}))


if __name__ == "__main__":
    typer.run(make_mbart)
