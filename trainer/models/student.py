"""Students: small Transformers that write in the teacher's tokens."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from cache_tools.cache.reader import Cache
from cache_tools.corpus.pairs import Pair
from cache_tools.text.tokens import TextTokenizer
from trainer.data.augmentation import Pieces
from trainer.data.encoded import Encoded
from trainer.data.sources import Direction
from trainer.distill.same_tokens import SameTokens
from trainer.inference.translate import CTRANSLATE2_SUBFOLDER
from trainer.models.family import Framing
from trainer.models.student_checkpoint import StudentCheckpoint
from trainer.models.student_vocabulary import StudentVocabulary, longest_matches
from trainer.models.transformer import Shape, Transformer

# Width, heads, feed-forward width, encoder layers, decoder layers. `base` is the paper's.
SIZES = {"tiny": (128, 4, 512, 2, 2), "small": (256, 4, 1024, 4, 4), "base": (512, 8, 2048, 6, 6)}


def random_model(shape: Shape) -> Transformer:
    model = Transformer(shape)
    for module in model.modules():
        if isinstance(module, nn.Embedding):
            nn.init.normal_(module.weight, std=model.shape.width**-0.5)
        elif isinstance(module, nn.Linear):
            nn.init.zeros_(module.bias)
    return model


class Student:
    def __init__(self, size: str, vocabulary: StudentVocabulary, start: StudentCheckpoint | Cache | None) -> None:
        """It starts from an earlier student's weights, from the teacher's embeddings in a cache, or at random."""
        self._size, self._vocabulary, self._start = size, vocabulary, start

    def new_model(self) -> Transformer:
        model = random_model(Shape(*SIZES[self._size], len(self._vocabulary), None))
        start, width = self._start, model.shape.width
        if isinstance(start, StudentCheckpoint):
            embeddings = self._embeddings_from(start.tokenizer, start.model.target_embedding.weight.data)
            embeddings[self._vocabulary.eos_id] = start.model.target_embedding.weight.data[start.eos_id]
            model.load_state_dict(start.model.state_dict() | {"target_embedding.weight": embeddings})
        elif start and start.manifest.settings.tail_rank:
            # The tail's basis is the teacher's output embeddings, in their most telling directions.
            basis, kept = torch.from_numpy(start.basis.basis[:, :width]), self._vocabulary.target.kept
            basis = basis - basis[kept].mean(dim=0)
            rows = self._embeddings_from(start.tokenizer, basis)
            rows[: len(kept)] = basis[kept]
            model.target_embedding.weight.data[:, : rows.shape[1]] = rows / basis[kept].std() * width**-0.5
        return model

    def _embeddings_from(self, tokenizer: TextTokenizer, table: Tensor) -> Tensor:
        """Gives each token the mean of the rows that spell it in another tokenizer's table."""
        spellings = [longest_matches(own, tokenizer.ids_by_bytes) for own in self._vocabulary.tokenizer.token_bytes]
        ids = torch.tensor([token for spelling in spellings for token in spelling])
        offsets = torch.tensor([0, *map(len, spellings[:-1])]).cumsum(0)
        return nn.functional.embedding_bag(ids, table, offsets, mode="mean")

    def encode(self, pairs: Sequence[Pair], direction: Direction) -> Encoded:
        return self._vocabulary.encode(pairs)

    def pieces(self) -> Pieces:
        return self._vocabulary.pieces()

    def start_id(self, direction: Direction) -> int:
        return self._vocabulary.eos_id

    def framing(self, direction: Direction) -> Framing:
        return Framing([], [], [])

    def teacher_map(self, cache: Cache, direction: Direction) -> SameTokens:
        target = self._vocabulary.target
        return SameTokens(cache, target.kept, target.eos_id, self._vocabulary.tokenizer.token_bytes[len(target.kept) :])

    def write_translator(self, model: Transformer, folder: Path, direction: Direction) -> None:
        self._checkpoint(model).write_translator(folder)

    def write_model(self, model: Transformer, folder: Path, direction: Direction, beam: int) -> Path:
        self._checkpoint(model).save(folder, beam)
        return folder / CTRANSLATE2_SUBFOLDER

    def _checkpoint(self, model: Transformer) -> StudentCheckpoint:
        vocabulary = self._vocabulary
        return StudentCheckpoint(model, vocabulary.tokenizer, vocabulary.words, vocabulary.target.tokenizer.adds_space)
