"""Students: small Transformers that write in the teacher's tokens."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from cache_tools.arrays import Array
from cache_tools.cache.reader import Cache
from cache_tools.corpus.pairs import Pair
from trainer.data.sources import Direction
from trainer.distill.same_tokens import SameTokens
from trainer.models.conversion import write_ctranslate2
from trainer.models.family import Framing
from trainer.models.student_vocabulary import StudentVocabulary
from trainer.models.target_tokens import END
from trainer.models.transformer import Shape, Transformer

# Width, heads, feed-forward width, encoder layers, decoder layers. `base` is the paper's.
SIZES = {"tiny": (128, 4, 512, 2, 2), "small": (256, 4, 1024, 4, 4), "base": (512, 8, 2048, 6, 6)}


def new_student(size: str, source_tokens: int, target_tokens: int) -> Transformer:
    return random_model(Shape(*SIZES[size], target_tokens, source_tokens))


def random_model(shape: Shape) -> Transformer:
    model = Transformer(shape)
    for module in model.modules():
        if isinstance(module, nn.Embedding):
            nn.init.normal_(module.weight, std=model.shape.width**-0.5)
        elif isinstance(module, nn.Linear):
            nn.init.zeros_(module.bias)
    return model


class Student:
    def __init__(self, size: str, vocabulary: StudentVocabulary, embeddings_from: Cache | None) -> None:
        self._size, self._vocabulary, self._embeddings_from = size, vocabulary, embeddings_from

    def new_model(self) -> Transformer:
        model = new_student(self._size, len(self._vocabulary.source), len(self._vocabulary.kept))
        if self._embeddings_from and self._embeddings_from.manifest.settings.tail_rank:
            # The tail's basis is the teacher's output embeddings, in their most telling directions.
            rows = torch.from_numpy(self._embeddings_from.basis.basis[self._vocabulary.kept, : model.shape.width])
            rows -= rows.mean(dim=0)
            model.target_embedding.weight.data[:, : rows.shape[1]] = rows / rows.std() * model.shape.width**-0.5
        return model

    def encode(self, pairs: Sequence[Pair], direction: Direction) -> tuple[list[list[int]], list[list[int]]]:
        sources = self._vocabulary.encode_sources([pair.source for pair in pairs])
        return sources, self._vocabulary.encode_targets([pair.target for pair in pairs])

    def source_halves(self) -> Array:
        return self._vocabulary.source_halves()

    def start_id(self, direction: Direction) -> int:
        return self._vocabulary.eos_id

    def framing(self, direction: Direction) -> Framing:
        return Framing([], [], [])

    def teacher_map(self, cache: Cache, direction: Direction) -> SameTokens:
        return SameTokens(cache, self._vocabulary.kept, self._vocabulary.teacher_eos_id)

    def write_translator(self, model: Transformer, folder: Path, direction: Direction) -> None:
        names = self._vocabulary.source_names(), self._vocabulary.target_names()
        write_ctranslate2(model, folder, *names, add_source_eos=True, decoder_start_token=END)
        self._vocabulary.save_tokenizers(folder)

    def write_model(self, model: Transformer, folder: Path, direction: Direction, beam: int) -> Path:
        self.write_translator(model, folder, direction)
        return folder
