"""A target-side language model: a student's decoder alone, which is GPT-2's architecture and is saved as one."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from cache_tools.corpus.pairs import Pair
from trainer.data.encoded import Encoded
from trainer.data.sources import Direction
from trainer.models.student import random_model
from trainer.models.target_tokens import TargetTokens
from trainer.models.transformer import Shape, Transformer

# Width, heads, feed-forward width, no encoder, decoder layers. `base` has the paper's width, heads and depth.
SIZES = {"tiny": (128, 4, 512, 0, 2), "small": (256, 4, 1024, 0, 4), "base": (1024, 16, 4096, 0, 6)}


class LanguageModel:
    """A teacher must score every token, so the pruned ones stay, and share one embedding after the kept ones."""

    def __init__(self, size: str, tokens: TargetTokens) -> None:
        self._size, self._tokens = size, tokens
        self._own_ids = np.full(max(len(tokens.tokenizer.names), tokens.kept[-1] + 1), len(tokens.kept))
        self._own_ids[tokens.kept] = np.arange(len(tokens.kept))
        self._sharing = np.bincount(self._own_ids)

    def new_model(self) -> Transformer:
        model = random_model(Shape(*SIZES[self._size], target_tokens=len(self._sharing), source_tokens=None))
        model.output_bias = torch.from_numpy(self._sharing).float().log()  # the shared row counts once for each token
        return model

    def encode(self, pairs: Sequence[Pair], direction: Direction) -> Encoded:
        """Nothing reads the source, which is one token."""
        targets = self._tokens.tokenizer.encode([pair.target for pair in pairs])
        return Encoded.of([[0]] * len(pairs), [self._own_ids[[*ids, self._tokens.eos_id]].tolist() for ids in targets])

    def pieces(self) -> None:
        return None

    def start_id(self, direction: Direction) -> int:
        return int(self._own_ids[self._tokens.eos_id])

    def write_model(self, model: Transformer, folder: Path) -> None:
        from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

        shape, end = model.shape, self._tokens.eos_id
        config = GPT2Config(
            vocab_size=len(self._own_ids),
            n_positions=shape.positions,
            n_embd=shape.width,
            n_layer=shape.decoder_layers,
            n_head=shape.heads,
            n_inner=shape.feed_forward,
            activation_function=shape.activation,
            tie_word_embeddings=False,  # the input's are scaled
            bos_token_id=end,
            eos_token_id=end,
        )
        with torch.device("meta"):
            exported = GPT2LMHeadModel(config)
        weights = {name: tensor.detach().cpu().contiguous() for name, tensor in self._as_gpt2(model).items()}
        exported.load_state_dict(weights, assign=True)
        exported.save_pretrained(folder)
        backend, name = Tokenizer.from_str(self._tokens.tokenizer.definition), self._tokens.tokenizer.names[end]
        backend.post_processor = None  # it would add the start token of the model that the tokenizer came from
        PreTrainedTokenizerFast(tokenizer_object=backend, bos_token=name, eos_token=name).save_pretrained(folder)

    def _as_gpt2(self, model: Transformer) -> dict[str, Tensor]:
        embeddings = model.target_embedding.weight[torch.from_numpy(self._own_ids)]
        weights = {"wte.weight": embeddings * math.sqrt(model.shape.width), "wpe.weight": model.decoder.position_table}
        parts: dict[str, list[Any]] = {"ln_f": [model.decoder.layer_norm]}
        layer: Any
        for number, layer in enumerate(model.decoder.layers):
            attention = layer.self_attn
            own = {
                "ln_1": [layer.self_attn_layer_norm],
                "attn.c_attn": [attention.q_proj, attention.k_proj, attention.v_proj],
                "attn.c_proj": [attention.out_proj],
                "ln_2": [layer.final_layer_norm],
                "mlp.c_fc": [layer.fc1],
                "mlp.c_proj": [layer.fc2],
            }
            parts |= {f"h.{number}.{name}": modules for name, modules in own.items()}
        for name, modules in parts.items():
            weight = torch.cat([module.weight for module in modules])
            weights[f"{name}.weight"] = weight.T if isinstance(modules[0], nn.Linear) else weight
            weights[f"{name}.bias"] = torch.cat([module.bias for module in modules])
        return {f"transformer.{name}": tensor for name, tensor in weights.items()} | {"lm_head.weight": embeddings}
