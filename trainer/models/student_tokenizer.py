"""The tokenizer of a student. It cuts sources into byte-level pieces, and decodes any of the student's tokens."""

import json
from collections.abc import Iterable, Sequence

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from cache_tools.errors import UserError

# A byte-level name has no space, so no text is ever spelled like these.
END_OF_SENTENCE, CONTROL = "<end of sentence>", "<control token {}>"
# In a script that has no spaces, a space would only join the first bytes of a sentence, and break up its first word.
_SPACE = r"(?: (?![\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]))?"
# A word with its vowel signs, one digit, or a run of other signs. Each takes the space before it.
_PIECE_BOUNDS = Regex(rf"{_SPACE}[\p{{L}}\p{{M}}]+| ?\p{{N}}| ?[^ \p{{L}}\p{{M}}\p{{N}}]+")

Merges = list[tuple[str, str]]


def learn_merges(sentences: Sequence[str], pieces: int) -> Merges:
    if not sentences:
        raise UserError("No pairs are left to train on, once the held-out ones are gone.")
    tokenizer, characters = _with_steps(models.BPE()), len(set().union(*sentences))
    size = max(pieces, characters + 512)  # Chinese needs a piece for each of its common characters
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        sentences, trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    )
    return merges_of(tokenizer)


def merges_of(tokenizer: Tokenizer) -> Merges:
    return list(map(tuple, json.loads(tokenizer.to_str())["model"]["merges"]))


def pieces_of(merges: Iterable[tuple[str, str]]) -> set[str]:
    return {*pre_tokenizers.ByteLevel.alphabet(), *map("".join, merges)}


def student_tokenizer(names: Sequence[str], merges: Merges) -> Tokenizer:
    """Token i is `names[i]`. Only the pieces that `merges` make are used in a source."""
    tokenizer = _with_steps(models.BPE({name: at for at, name in enumerate(names)}, merges))
    tokenizer.add_special_tokens([name for name in names if " " in name])
    tokenizer.post_processor = processors.TemplateProcessing(
        ["$A", "end"],
        special_tokens=[{"id": "end", "ids": [names.index(END_OF_SENTENCE)], "tokens": [END_OF_SENTENCE]}],
    )
    return tokenizer


def _with_steps(model: models.BPE) -> Tokenizer:
    tokenizer = Tokenizer(model)
    # The first word gets a space too, so that a word has the same pieces wherever it stands.
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFC(), normalizers.Prepend(" "), normalizers.Replace(Regex(r"\s+"), " ")]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(_PIECE_BOUNDS, "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", left=1)])
    return tokenizer
