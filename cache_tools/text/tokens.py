"""The teacher's tokenizer as both the teacher and the trainer use it: plain text in, bytes out."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer

_BYTE_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level BPE writes the bytes that do not print as the characters from U+0100 up, in order.
_STAND_INS = {byte: 0x100 + rank for rank, byte in enumerate([*range(0x21), *range(0x7F, 0xA1), 0xAD])}
_NO_LEADING_SPACE = {"prepend_scheme": "never", "add_prefix_space": False}


class TextTokenizer:
    """Treats all text as text: a sentence that spells a control token never becomes one."""

    def __init__(self, definition: str) -> None:
        self.definition = definition
        self.backend = Tokenizer.from_str(definition)
        self.backend.no_truncation()
        self.backend.no_padding()
        self.backend.encode_special_tokens = True

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.backend.encode_batch_fast(list(texts), add_special_tokens=False)]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.backend.decode(list(ids), skip_special_tokens=True))

    @property
    def adds_space(self) -> bool:
        """Whether a text's first token starts with a space, as SentencePiece's does."""
        return self.token_bytes[self.encode(["a"])[0][0]].startswith(b" ")

    def with_leading_space(self, is_wanted: bool) -> TextTokenizer:
        """Returns a tokenizer with the same tokens, that puts a space before every text or before none."""
        if self.adds_space == is_wanted:
            return self
        definition = json.loads(self.definition)
        normalizers = [step for step in _steps(definition["normalizer"], "normalizers") if step["type"] != "Prepend"]
        prepending = [{"type": "Prepend", "prepend": " "}] if is_wanted else []
        definition["normalizer"] = {"type": "Sequence", "normalizers": prepending + normalizers}
        for step in _steps(definition["pre_tokenizer"], "pretokenizers"):
            step |= {key: off for key, off in _NO_LEADING_SPACE.items() if key in step}
        return TextTokenizer(json.dumps(definition, ensure_ascii=False))

    @cached_property
    def names(self) -> list[str]:
        """Each id's entry in the vocabulary. Ids that the tokenizer skips have an empty one."""
        vocabulary: dict[str, int] = self.backend.get_vocab()
        names = [""] * (max(vocabulary.values()) + 1)
        for name, token in vocabulary.items():
            names[token] = name
        return names

    @cached_property
    def token_bytes(self) -> list[bytes]:
        """The text that each id stands for, which need not be whole characters. Control tokens have none."""
        if is_byte_level := '"ByteLevel"' in json.dumps(json.loads(self.definition)["decoder"]):
            alphabet = {stand_in: byte for byte, stand_in in _STAND_INS.items()}
            spelled = [name.translate(alphabet).encode("latin-1", "replace") for name in self.names]
        else:
            spelled = [_sentencepiece_bytes(name) for name in self.names]
        for token, entry in self.backend.get_added_tokens_decoder().items():
            own = entry.content.encode() if is_byte_level else _sentencepiece_bytes(entry.content)
            spelled[token] = b"" if entry.special else own
        return spelled

    @cached_property
    def ids_by_bytes(self) -> dict[bytes, int]:
        """Of two tokens with the same bytes, the later one counts: SentencePiece's fallback bytes come first."""
        return {spelled: token for token, spelled in enumerate(self.token_bytes) if spelled}

    def label(self, token: int) -> str:
        """A token as a person reads it."""
        if token >= len(self.names):
            return f"<unused {token}>"
        return self.token_bytes[token].decode(errors="backslashreplace") or self.names[token]


def _steps(stage: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    """Returns the steps of a normalizer or a pre-tokenizer, which may be a sequence of them."""
    if stage and stage["type"] == "Sequence":
        return [step for inner in stage[key] for step in _steps(inner, key)]
    return [stage] if stage else []


def byte_level_name(spelled: bytes) -> str:
    """Returns the entry that these bytes have in a byte-level vocabulary."""
    return spelled.decode("latin-1").translate(_STAND_INS)


def _sentencepiece_bytes(name: str) -> bytes:
    fallback = _BYTE_FALLBACK.fullmatch(name)
    return bytes.fromhex(fallback[1]) if fallback else name.replace("▁", " ").encode()
