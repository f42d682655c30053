"""A student's tokens: SentencePiece for the source, and the teacher's own, pruned, for the target."""

import io
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
import sentencepiece
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from cache_tools.corpus.pairs import Pair, batched
from cache_tools.errors import UserError
from cache_tools.hub import model_folder
from cache_tools.tokens import TextTokenizer
from trainer.config import TrainConfig
from trainer.data.sources import Source
from trainer.inference.translator import SOURCE_MODEL, TOKENIZER

END = "</s>"
_KEPT = "kept_tokens.json"
_MOST_SENTENCES = 500_000  # to learn pieces from


class StudentVocabulary:
    """`kept` lists the teacher's id of each of the student's target tokens."""

    def __init__(self, source_model: bytes, tokenizer: TextTokenizer, kept: list[int], eos_id: int) -> None:
        self.source_model, self.tokenizer, self.kept, self.teacher_eos_id = source_model, tokenizer, kept, eos_id
        self.source = sentencepiece.SentencePieceProcessor(model_proto=source_model)
        self._own_ids = {token: [own] for own, token in enumerate(kept)}
        self.eos_id = self._own_ids[eos_id][0]
        spelled = tokenizer.token_bytes
        self._by_bytes = {spelled[token]: own for own, token in enumerate(kept) if token < len(spelled)}

    @classmethod
    def build(cls, config: TrainConfig, sources: Sequence[Source]) -> Self:
        tokenizer, eos_id, size = _target_tokenizer(config, sources)
        kept = set(range(size))
        if config.prune:
            kept = {eos_id} | {token for token, spelled in enumerate(tokenizer.token_bytes) if len(spelled) == 1}
            for pairs in batched((pair for source in sources for pair in source.pairs()), 4096):
                kept.update(*tokenizer.encode([pair.target for pair in pairs]))
        source_model = _train_pieces([pair.source for pair in _spread_sample(sources)], config.source_pieces)
        return cls(source_model, tokenizer, sorted(kept), eos_id)

    @classmethod
    def load(cls, folder: Path) -> Self:
        tokenizer = TextTokenizer((folder / TOKENIZER).read_text(encoding="utf-8"))
        return cls((folder / SOURCE_MODEL).read_bytes(), tokenizer, **json.loads((folder / _KEPT).read_bytes()))

    def save(self, folder: Path) -> None:
        self.save_tokenizers(folder)
        (folder / _KEPT).write_text(json.dumps({"eos_id": self.teacher_eos_id, "kept": self.kept}))

    def save_tokenizers(self, folder: Path) -> None:
        (folder / SOURCE_MODEL).write_bytes(self.source_model)
        (folder / TOKENIZER).write_text(self.tokenizer.definition, encoding="utf-8")

    def source_names(self) -> list[str]:
        return list(self.source.id_to_piece(list(range(len(self.source)))))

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


def _spread_sample(sources: Sequence[Source]) -> Iterator[Pair]:
    step = int(np.ceil(sum(source.size for source in sources) / _MOST_SENTENCES))
    return islice((pair for source in sources for pair in source.pairs()), 0, None, step)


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


def _target_tokenizer(config: TrainConfig, sources: Sequence[Source]) -> tuple[TextTokenizer, int, int]:
    """The tokenizer, its end of sentence, and the size of the unpruned vocabulary."""
    if caches := [source.cache for source in sources if source.cache]:
        first = caches[0]
        for cache in caches[1:]:
            if cache.tokenizer.definition != first.tokenizer.definition:
                raise UserError(f"{first.ledger.root} and {cache.ledger.root} have different tokenizers. Expected one.")
        return first.tokenizer, first.manifest.eos_id, first.manifest.vocabulary_size
    if config.target_tokenizer:
        from transformers import AutoTokenizer

        try:
            loaded = AutoTokenizer.from_pretrained(model_folder(config.target_tokenizer), trust_remote_code=False)
        except (OSError, ValueError):
            raise UserError(f"target_tokenizer {config.target_tokenizer} holds no Hugging Face tokenizer.") from None
        if loaded.eos_token_id is None:
            raise UserError(f"target_tokenizer {config.target_tokenizer} has no end-of-sentence token.")
        return TextTokenizer(loaded.backend_tokenizer.to_str()), loaded.eos_token_id, len(loaded)

    learned = Tokenizer(models.BPE())
    learned.pre_tokenizer, learned.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=config.source_pieces, special_tokens=[END], initial_alphabet=alphabet, show_progress=False
    )
    learned.train_from_iterator((pair.target for pair in _spread_sample(sources)), trainer)
    return TextTokenizer(learned.to_str()), learned.token_to_id(END), learned.get_vocab_size()
