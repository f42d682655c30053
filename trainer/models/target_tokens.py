"""The tokens that a student or a language model writes in: a teacher's or newly learned ones, and those it keeps."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers

from cache_tools.compute.hub import load_description, model_folder
from cache_tools.corpus.pairs import Pair, batched
from cache_tools.errors import UserError
from cache_tools.text.tokens import TextTokenizer, byte_level_name
from trainer.data.sources import Source
from trainer.inference.translate import TOKENIZER

END = "</s>"
_KEPT = "kept_tokens.json"
_MOST_SENTENCES = 500_000  # to learn pieces from


@dataclass(frozen=True)
class TargetTokens:
    """All ids are the tokenizer's. A model's token i is `kept[i]`."""

    tokenizer: TextTokenizer
    eos_id: int
    kept: list[int]

    @classmethod
    def choose(
        cls, sources: Sequence[Source], name: str | None, pieces: int, prune: bool, earlier: Tokenizer | None = None
    ) -> Self:
        """Takes the caches' tokenizer, or the named one, or an earlier student's, or else learns `pieces`."""
        tokenizer, eos_id, size = _teachers_tokenizer(sources, name) or _own_tokenizer(
            earlier or _learned_tokenizer(sources, pieces)
        )
        kept = set(range(size))
        if prune:
            kept = {eos_id} | {token for token, spelled in enumerate(tokenizer.token_bytes) if len(spelled) == 1}
            for pairs in batched((pair for source in sources for pair in source.pairs()), 4096):
                kept.update(*tokenizer.encode([pair.target for pair in pairs]))
        return cls(tokenizer, eos_id, sorted(kept))

    @classmethod
    def load(cls, folder: Path) -> Self:
        tokenizer = TextTokenizer((folder / TOKENIZER).read_text(encoding="utf-8"))
        return cls(tokenizer, **json.loads((folder / _KEPT).read_bytes()))

    def save(self, folder: Path) -> None:
        (folder / TOKENIZER).write_text(self.tokenizer.definition, encoding="utf-8")
        (folder / _KEPT).write_text(json.dumps({"eos_id": self.eos_id, "kept": self.kept}))


def spread_sample(sources: Sequence[Source]) -> Iterator[Pair]:
    step = -(-sum(source.size for source in sources) // _MOST_SENTENCES)
    return islice((pair for source in sources for pair in source.pairs()), 0, None, step)


def _teachers_tokenizer(sources: Sequence[Source], name: str | None) -> tuple[TextTokenizer, int, int] | None:
    """The tokenizer, its end of sentence, and the size of the unpruned vocabulary."""
    if caches := [source.cache for source in sources if source.cache]:
        first = caches[0]
        for cache in caches[1:]:
            if cache.tokenizer.names != first.tokenizer.names:
                raise UserError(f"{first.ledger.root} and {cache.ledger.root} have different tokenizers. Expected one.")
        return first.tokenizer, first.manifest.eos_id, first.manifest.vocabulary_size
    if name:
        from transformers import AutoTokenizer

        loaded = load_description(AutoTokenizer, model_folder(name), f"target_tokenizer {name} holds no tokenizer")
        if loaded.eos_token_id is None:
            raise UserError(f"target_tokenizer {name} has no end-of-sentence token.")
        return TextTokenizer(loaded.backend_tokenizer.to_str()), loaded.eos_token_id, len(loaded)
    return None


def _own_tokenizer(tokenizer: Tokenizer) -> tuple[TextTokenizer, int, int]:
    return TextTokenizer(tokenizer.to_str()), tokenizer.token_to_id(END), tokenizer.get_vocab_size()


def _learned_tokenizer(sources: Sequence[Source], pieces: int) -> Tokenizer:
    learned = Tokenizer(models.BPE())
    learned.pre_tokenizer, learned.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=pieces, special_tokens=[END], initial_alphabet=alphabet, show_progress=False
    )
    learned.train_from_iterator((pair.target for pair in spread_sample(sources)), trainer)
    return learned


def longest_match_tokenizer(student: TextTokenizer, adds_space: bool) -> Tokenizer:
    """An export has no rules for cutting targets. Taking the longest of its tokens that fit comes closest to them."""
    ids = {name: at for at, name in enumerate([END, *map(byte_level_name, student.ids_by_bytes)])}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token=END, continuing_subword_prefix=""))
    # Text with no spaces is cut short, because WordPiece gives up on a word of over 100 bytes.
    short = pre_tokenizers.Split(Regex(".{1,100}"), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.ByteLevel(add_prefix_space=adds_space), short])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([END])
    return tokenizer
