"""A student that release 0.1.0 began, so that its run resumes. Its source has a SentencePiece vocabulary of its own."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import sentencepiece

from cache_tools.cache.reader import Cache
from cache_tools.corpus.pairs import Pair
from trainer.data.augmentation import Pieces
from trainer.data.encoded import Encoded
from trainer.data.sources import Direction
from trainer.distill.same_tokens import SameTokens
from trainer.inference.translate import SOURCE_MODEL, TOKENIZER
from trainer.models.conversion import write_ctranslate2
from trainer.models.family import Framing
from trainer.models.student import SIZES, random_model
from trainer.models.student_vocabulary import longest_matches
from trainer.models.target_tokens import END, TargetTokens
from trainer.models.transformer import Shape, Transformer


class ReleasedStudent:
    def __init__(self, size: str, vocabulary: Path) -> None:
        self._size, self._target = size, TargetTokens.load(vocabulary)
        self._source = sentencepiece.SentencePieceProcessor(model_proto=(vocabulary / SOURCE_MODEL).read_bytes())
        self._source_names = list(self._source.id_to_piece(list(range(len(self._source)))))
        kept, spelled = self._target.kept, self._target.tokenizer.token_bytes
        self._own_ids = {token: [own] for own, token in enumerate(kept)}
        self._by_bytes = {spelled[token]: own for own, token in enumerate(kept) if token < len(spelled)}
        self._eos_id = kept.index(self._target.eos_id)

    def new_model(self) -> Transformer:
        """The run's checkpoint replaces these weights."""
        return random_model(Shape(*SIZES[self._size], len(self._target.kept), len(self._source)))

    def encode(self, pairs: Sequence[Pair], direction: Direction) -> Encoded:
        tokenizer = self._target.tokenizer

        def own_ids(token: int) -> list[int]:
            return self._own_ids.get(token) or longest_matches(tokenizer.token_bytes[token], self._by_bytes)

        return Encoded.of(
            self._source.encode([pair.source for pair in pairs], add_eos=True),
            [
                [*(own for token in ids for own in own_ids(token)), self._eos_id]
                for ids in tokenizer.encode([pair.target for pair in pairs])
            ],
        )

    def pieces(self) -> Pieces:
        """Of the ways to cut a piece in two, it takes the one whose halves were merged earliest."""
        source = self._source
        ids = {
            name: at
            for at, name in enumerate(self._source_names)
            if not (source.is_byte(at) or source.is_control(at) or source.is_unknown(at))
        }
        halves = np.full((len(source), 2), -1, np.int32)
        for name, at in ids.items():
            cuts = [(name[:cut], name[cut:]) for cut in range(1, len(name)) if name[:cut] in ids and name[cut:] in ids]
            if cuts:
                best = min(cuts, key=lambda parts: max(ids[part] * (len(part) > 1) for part in parts))
                halves[at] = [ids[part] for part in best]
        return Pieces.of([], halves)

    def start_id(self, direction: Direction) -> int:
        return self._eos_id

    def framing(self, direction: Direction) -> Framing:
        return Framing([], [], [])

    def teacher_map(self, cache: Cache, direction: Direction) -> SameTokens:
        return SameTokens(cache, self._target.kept, self._target.eos_id)

    def write_translator(self, model: Transformer, folder: Path, direction: Direction) -> None:
        tokenizer = self._target.tokenizer
        names = [
            tokenizer.names[token] if token < len(tokenizer.names) and tokenizer.token_bytes[token] else f"<{token} >"
            for token in self._target.kept
        ]
        names[self._eos_id] = END
        write_ctranslate2(model, folder, self._source_names, names, add_source_eos=True, decoder_start_token=END)
        (folder / SOURCE_MODEL).write_bytes(self._source.serialized_model_proto())
        (folder / TOKENIZER).write_text(tokenizer.definition, encoding="utf-8")

    def write_model(self, model: Transformer, folder: Path, direction: Direction, beam: int) -> Path:
        self.write_translator(model, folder, direction)
        return folder
