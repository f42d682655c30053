"""A student's tokens: SentencePiece for the source, and the teacher's own, pruned, for the target."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import sentencepiece
from tokenizers import Tokenizer, models

from cache_tools.arrays import Array
from cache_tools.errors import UserError
from trainer.config.schema import TrainConfig
from trainer.data.sources import Source
from trainer.inference.translate import SOURCE_MODEL, TOKENIZER
from trainer.models.target_tokens import END, TargetTokens, spread_sample


class StudentVocabulary:
    """`kept` lists the teacher's id of each of the student's target tokens."""

    def __init__(self, source_model: bytes, target: TargetTokens) -> None:
        self.source_model, self._target = source_model, target
        self.tokenizer, self.kept, self.teacher_eos_id = target.tokenizer, target.kept, target.eos_id
        self.source = sentencepiece.SentencePieceProcessor(model_proto=source_model)
        self._own_ids = {token: [own] for own, token in enumerate(self.kept)}
        self.eos_id = self._own_ids[target.eos_id][0]
        spelled = self.tokenizer.token_bytes
        self._by_bytes = {spelled[token]: own for own, token in enumerate(self.kept) if token < len(spelled)}

    @classmethod
    def build(cls, config: TrainConfig, sources: Sequence[Source]) -> Self:
        target = TargetTokens.choose(sources, config.target_tokenizer, config.source_pieces, config.prune)
        return cls(_train_pieces([pair.source for pair in spread_sample(sources)], config.source_pieces), target)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls((folder / SOURCE_MODEL).read_bytes(), TargetTokens.load(folder))

    def save(self, folder: Path) -> None:
        (folder / SOURCE_MODEL).write_bytes(self.source_model)
        self._target.save(folder)

    def save_tokenizers(self, folder: Path) -> None:
        """A translator only decodes target tokens, so it gets the kept ones alone, and no rules for encoding."""
        (folder / SOURCE_MODEL).write_bytes(self.source_model)
        names, spelled = self.tokenizer.names, self.tokenizer.token_bytes
        written = [names[token] for token in self.kept if token < len(spelled) and spelled[token]]
        pruned = Tokenizer(models.BPE({name: at for at, name in enumerate(written)}, []))
        pruned.decoder = self.tokenizer.backend.decoder
        (folder / TOKENIZER).write_text(pruned.to_str(), encoding="utf-8")

    def source_names(self) -> list[str]:
        return list(self.source.id_to_piece(list(range(len(self.source)))))

    def source_halves(self) -> Array:
        """Of the ways to cut a piece in two, the one whose halves were merged earliest."""
        names, source = self.source_names(), self.source
        ids = {
            name: at
            for at, name in enumerate(names)
            if not (source.is_byte(at) or source.is_control(at) or source.is_unknown(at))
        }
        halves = np.full((len(names), 2), -1, np.int32)
        for name, at in ids.items():
            cuts = [(name[:cut], name[cut:]) for cut in range(1, len(name)) if name[:cut] in ids and name[cut:] in ids]
            if cuts:
                best = min(cuts, key=lambda parts: max(ids[part] * (len(part) > 1) for part in parts))
                halves[at] = [ids[part] for part in best]
        return halves

    def target_names(self) -> list[str]:
        spelled, names = self.tokenizer.token_bytes, self.tokenizer.names
        kept = [names[token] if token < len(names) and spelled[token] else f"<control {token}>" for token in self.kept]
        kept[self.eos_id] = END
        return kept

    def encode_sources(self, sentences: list[str]) -> list[list[int]]:
        return list(self.source.encode(sentences, add_eos=True))

    def encode_targets(self, sentences: list[str]) -> list[list[int]]:
        """Tokenise as the teacher does, then split what was pruned. Dropping merges would change kept text too."""
        return [
            [*(own for token in ids for own in self._own_ids.get(token) or self._split(token)), self.eos_id]
            for ids in self.tokenizer.encode(sentences)
        ]

    def _split(self, token: int) -> list[int]:
        rest, parts = self.tokenizer.token_bytes[token], []
        while rest:
            size = next((size for size in range(len(rest), 0, -1) if rest[:size] in self._by_bytes), 0)
            parts += [self._by_bytes[rest[:size]]] if size else []
            rest = rest[max(size, 1) :]
        return parts


def _train_pieces(sentences: list[str], pieces: int) -> bytes:
    if not sentences:
        raise UserError("No pairs are left to train on, once the held-out ones are gone.")
    model = io.BytesIO()
    characters = len(set().union(*sentences))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=model,
        model_type="bpe",
        vocab_size=max(pieces, characters + 512),  # room for every character and byte, in Chinese too
        hard_vocab_limit=False,
        byte_fallback=True,
        max_sentence_length=1 << 15,
        minloglevel=2,
    )
    return model.getvalue()
