"""A trained student's files: a Hugging Face folder, with a CTranslate2 model inside it.

transformers' Blenderbot class has a student's layers, under the same names.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import safetensors.torch
from safetensors import SafetensorError

from cache_tools.errors import UserError
from cache_tools.storage import durable
from cache_tools.text.tokens import TextTokenizer
from trainer.inference.translate import CTRANSLATE2_SUBFOLDER, TOKENIZER, KnownWords
from trainer.models.conversion import write_ctranslate2
from trainer.models.student_tokenizer import END_OF_SENTENCE
from trainer.models.transformer import Shape, Transformer
from trainer.runs.run_folder import read_json

_MODEL_TYPE, _WEIGHTS = "blenderbot", "model.safetensors"
_SIZES = ("d_model", "encoder_attention_heads", "encoder_ffn_dim", "encoder_layers", "decoder_layers", "vocab_size")


@dataclass(frozen=True)
class StudentCheckpoint:
    model: Transformer
    tokenizer: TextTokenizer
    words: KnownWords
    targets_start_with_space: bool  # as those of a SentencePiece teacher do

    @property
    def eos_id(self) -> int:
        return self.tokenizer.names.index(END_OF_SENTENCE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        config = read_json(folder / "config.json") if (folder / _WEIGHTS).exists() else {}
        if config.get("model_type") != _MODEL_TYPE:
            raise UserError(
                f"{folder} has no student's weights to start from. Expected a student that is newer than release "
                "0.1.0, and not an int8 export. Give an mBART model as model."
            )
        model = Transformer(Shape(*(config[key] for key in _SIZES), source_tokens=None))  # type: ignore[misc]
        try:
            weights = safetensors.torch.load_file(folder / _WEIGHTS)
        except SafetensorError as error:
            raise UserError(f"{folder / _WEIGHTS} is damaged: {error}") from None
        model.load_state_dict({name: weights[_exported_name(name)] for name in model.state_dict()})
        tokenizer = TextTokenizer((folder / TOKENIZER).read_text(encoding="utf-8"))
        return cls(
            model, tokenizer, KnownWords.load(folder / CTRANSLATE2_SUBFOLDER), config["targets_start_with_space"]
        )

    def write_translator(self, folder: Path) -> None:
        names = self.tokenizer.names
        write_ctranslate2(
            self.model,
            folder,
            names,
            names,
            add_source_eos=True,
            eos_token=END_OF_SENTENCE,
            decoder_start_token=END_OF_SENTENCE,
        )
        (folder / TOKENIZER).write_text(self.tokenizer.definition, encoding="utf-8")
        self.words.save(folder)

    def save(self, folder: Path, beam: int) -> None:
        """Writes the configs itself, because transformers takes seconds to import."""
        model, shape = self.model, self.model.shape
        weights = {_exported_name(name): tensor for name, tensor in model.state_dict().items()}
        weights |= {
            f"model.{name}.embed_positions.weight": model.get_buffer(f"{name}.sinusoids")
            for name in ("encoder", "decoder")
        }
        weights["final_logits_bias"] = model.target_embedding.weight.new_zeros(1, shape.target_tokens)
        on_host = {name: tensor.cpu() for name, tensor in weights.items()}
        durable.write_file(folder / _WEIGHTS, safetensors.torch.save(on_host, {"format": "pt"}))
        ids = {f"{role}_token_id": self.eos_id for role in ("bos", "eos", "pad", "decoder_start", "forced_eos")}
        sizes = (shape.width, shape.heads, shape.feed_forward, shape.encoder_layers, shape.decoder_layers)
        config = dict(zip(_SIZES, (*sizes, shape.target_tokens), strict=True)) | {
            "model_type": _MODEL_TYPE,
            "architectures": ["BlenderbotForConditionalGeneration"],
            "decoder_attention_heads": shape.heads,
            "decoder_ffn_dim": shape.feed_forward,
            "activation_function": shape.activation,
            "scale_embedding": shape.scale_embeddings,
            "max_position_embeddings": shape.positions,
            "targets_start_with_space": self.targets_start_with_space,
        }
        tokenizer_config = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": END_OF_SENTENCE,
            "pad_token": END_OF_SENTENCE,
            "model_max_length": shape.positions,
            "split_special_tokens": True,
        }
        durable.write_json(folder / "config.json", config | ids)
        durable.write_json(folder / "generation_config.json", ids | {"num_beams": beam, "max_length": shape.positions})
        durable.write_json(folder / "tokenizer_config.json", tokenizer_config)
        (folder / TOKENIZER).write_text(self.tokenizer.definition, encoding="utf-8")
        (folder / CTRANSLATE2_SUBFOLDER).mkdir()
        self.write_translator(folder / CTRANSLATE2_SUBFOLDER)


def _exported_name(name: str) -> str:
    return f"model.{name.replace('target_embedding', 'shared')}"
