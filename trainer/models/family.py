"""What the training loop needs from a kind of model, besides the network itself."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from cache_tools.cache.reader import Cache
from cache_tools.corpus.pairs import Pair
from trainer.data.augmentation import Pieces
from trainer.data.encoded import Encoded
from trainer.data.sources import Direction
from trainer.distill.teacher_map import TeacherMap
from trainer.models.transformer import Transformer


class Framing(NamedTuple):
    source_prefix: list[str]
    source_suffix: list[str]
    target_prefix: list[str]


class Trainable(Protocol):
    def new_model(self) -> Transformer:
        """The weights that training starts from."""

    def encode(self, pairs: Sequence[Pair], direction: Direction) -> Encoded:
        """The encoder's inputs, and the ids that the decoder is to predict."""

    def pieces(self) -> Pieces | None:
        """What augmentation needs. None if this kind of model trains on its pairs as they are."""

    def start_id(self, direction: Direction) -> int:
        """The decoder's first input."""


class Family(Trainable, Protocol):
    """A kind of model that translates."""

    def framing(self, direction: Direction) -> Framing:
        """The same tags and ends, as CTranslate2 is to be given them."""

    def teacher_map(self, cache: Cache, direction: Direction) -> TeacherMap: ...

    def write_translator(self, model: Transformer, folder: Path, direction: Direction) -> None:
        """A CTranslate2 model with its tokenizers."""

    def write_model(self, model: Transformer, folder: Path, direction: Direction, beam: int) -> Path:
        """All that a finished run keeps. Returns the folder that holds its CTranslate2 model."""
