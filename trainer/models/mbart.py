"""mBART: loaded from a Hugging Face checkpoint, trained as our packed network, and saved as a checkpoint again."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import (
    AutoConfig,
    AutoTokenizer,
    GenerationConfig,
    MBartForConditionalGeneration,
    PreTrainedTokenizerFast,
)

from cache_tools.cache.reader import Cache
from cache_tools.compute.hub import load_description, load_pretrained, model_folder
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError
from cache_tools.reporting import format_bytes, log
from trainer.config.schema import RunConfig
from trainer.data.encoded import Encoded
from trainer.data.sources import Direction, Source
from trainer.distill.aligned_tokens import AlignedTokens
from trainer.inference.translate import CTRANSLATE2_SUBFOLDER, TOKENIZER
from trainer.models.conversion import write_ctranslate2
from trainer.models.family import Framing
from trainer.models.mbart_vocabulary import END, MbartVocabulary
from trainer.models.transformer import Shape, Transformer

_TIED = (
    "model.shared.weight",
    "model.encoder.embed_tokens.weight",
    "model.decoder.embed_tokens.weight",
    "lm_head.weight",
)
_TRAINING_BYTES = 16  # a parameter's: itself, its gradient and Adam's two moments


class Mbart:
    def __init__(self, config: RunConfig, sources: Sequence[Source], languages: Iterable[str]) -> None:
        self._name, self._layout = config.model, config.layout
        self._folder = model_folder(config.model)
        refusal = f"model is {config.model}. Expected tiny, small, base or an mBART checkpoint"
        self._config = load_description(AutoConfig, self._folder, refusal)
        tokenizer = load_description(AutoTokenizer, self._folder, refusal)
        self._shape = self._shape_of(self._config)
        if not 0 <= self._shape.target_tokens - len(tokenizer) < 1024:  # a few spare rows are common
            raise UserError(
                f"{config.model} has {self._shape.target_tokens:,} embeddings and a tokenizer of {len(tokenizer):,} "
                "tokens. Expected its own tokenizer.json or sentencepiece.bpe.model in the folder."
            )
        self.vocabulary = MbartVocabulary(tokenizer.backend_tokenizer.to_str(), config.add_languages, config.model)
        for language in languages:
            self.vocabulary.tag(language)
        pairs = (pair for source in sources for pair in source.pairs())
        used = self.vocabulary.used_by(side for pair in pairs for side in (pair.source, pair.target))
        if config.prune:
            self.vocabulary.prune(used)

    def _shape_of(self, config: Any) -> Shape:
        if not (
            config.model_type == "mbart"
            and config.tie_word_embeddings
            and config.activation_function in ("relu", "gelu")
            and (config.encoder_attention_heads, config.encoder_ffn_dim)
            == (config.decoder_attention_heads, config.decoder_ffn_dim)
        ):
            raise UserError(
                f"{self._name} is not an mBART that Stillhouse can train. Expected model_type mbart, tied embeddings, "
                "relu or gelu, and the same heads and feed-forward width in the encoder and the decoder."
            )
        sizes = (config.d_model, config.encoder_attention_heads, config.encoder_ffn_dim)
        return Shape(
            *sizes,
            config.encoder_layers,
            config.decoder_layers,
            target_tokens=config.vocab_size,
            source_tokens=None,
            activation=config.activation_function,
            scale_embeddings=config.scale_embedding,
            positions=config.max_position_embeddings,
            is_mbart=True,
        )

    def new_model(self) -> Transformer:
        # mBART's makers published some checkpoints only as .bin files, which transformers loads as tensors alone.
        for pattern in ("*.safetensors", "pytorch_model*.bin"):
            if any(model_folder(self._name, self._folder.name, [pattern]).glob(pattern)):
                break
        else:
            raise UserError(f"{self._name} has no weights. Expected model.safetensors or pytorch_model.bin.")
        loaded = load_pretrained(MBartForConditionalGeneration, self._folder, torch.float32)
        weights, rows = loaded.state_dict(), self.vocabulary.rows
        own = {
            "target_embedding.weight": weights[_TIED[0]][rows],
            "output_bias": weights.pop("final_logits_bias")[0, rows],
        }
        own |= {name.removeprefix("model."): tensor.clone() for name, tensor in weights.items() if name not in _TIED}
        with torch.device("meta"):
            model = Transformer(replace(self._shape, target_tokens=len(rows)))
        model.load_state_dict(own, assign=True)
        for label, network in (("checkpoint", loaded), ("kept", model)):
            count = sum(weight.numel() for weight in network.parameters())
            tokens = self._shape.target_tokens if network is loaded else len(rows)
            memory = format_bytes(count * _TRAINING_BYTES)
            log.info(
                "%s: %s tokens, %s parameters, %s to train before activations",
                label,
                f"{tokens:,}",
                f"{count:,}",
                memory,
            )
        return model

    def framing(self, direction: Direction) -> Framing:
        return self.vocabulary.framing(self._layout, direction)

    def encode(self, pairs: Sequence[Pair], direction: Direction) -> Encoded:
        before, after, start = (list(map(self.vocabulary.id_of, pieces)) for pieces in self.framing(direction))
        encode, end = self.vocabulary.tokenizer.encode, self.vocabulary.id_of(END)
        sources = [[*before, *ids, *after] for ids in encode([pair.source for pair in pairs])]
        return Encoded.of(sources, [[*start[1:], *ids, end] for ids in encode([pair.target for pair in pairs])])

    def pieces(self) -> None:
        return None

    def start_id(self, direction: Direction) -> int:
        return self.vocabulary.id_of(self.framing(direction).target_prefix[0])

    def teacher_map(self, cache: Cache, direction: Direction) -> AlignedTokens:
        return AlignedTokens(cache, self.vocabulary.tokenizer, self.vocabulary.unpruned, self.vocabulary.id_of(END))

    def write_translator(self, model: Transformer, folder: Path, direction: Direction) -> None:
        names = self.vocabulary.tokenizer.names
        # With no start token of its own, CTranslate2 starts from the target prefix.
        write_ctranslate2(model, folder, names, names, decoder_start_token=None)
        self.vocabulary.for_translating(self.framing(direction), direction.target).save(str(folder / TOKENIZER))

    def write_model(self, model: Transformer, folder: Path, direction: Direction, beam: int) -> Path:
        framing, id_of = self.framing(direction), self.vocabulary.id_of
        specials = {"bos_token": "<s>", "eos_token": END, "pad_token": "<pad>"}
        ids = {f"{role}_id": id_of(piece) for role, piece in specials.items()}
        ids |= {"decoder_start_token_id": id_of(framing.target_prefix[0]), "forced_eos_token_id": id_of(END)}
        config = copy.deepcopy(self._config)
        config.update(
            ids | {"vocab_size": model.shape.target_tokens, "task_specific_params": None, "tokenizer_class": None}
        )
        with torch.device("meta"):
            saved: Any = MBartForConditionalGeneration(config)
        saved.load_state_dict(_checkpoint_weights(model), assign=True)
        saved.tie_weights()
        forced = id_of(framing.target_prefix[1]) if len(framing.target_prefix) > 1 else None
        length = model.shape.positions
        saved.generation_config = GenerationConfig(**ids, forced_bos_token_id=forced, num_beams=beam, max_length=length)
        saved.save_pretrained(folder)
        tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=self.vocabulary.for_translating(framing, direction.target),
            unk_token="<unk>",
            model_max_length=length,
            split_special_tokens=True,
            **specials,
        )
        tokenizer.save_pretrained(folder)
        (folder / CTRANSLATE2_SUBFOLDER).mkdir()
        self.write_translator(model, folder / CTRANSLATE2_SUBFOLDER, direction)
        return folder / CTRANSLATE2_SUBFOLDER


def _checkpoint_weights(model: Transformer) -> dict[str, Tensor]:
    own = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    weights = dict.fromkeys(_TIED, own.pop("target_embedding.weight")) | {
        "final_logits_bias": own.pop("output_bias")[None]
    }
    return weights | {f"model.{name}": tensor for name, tensor in own.items()}
