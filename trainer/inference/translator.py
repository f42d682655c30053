"""Raw text in and out of a CTranslate2 model: exactly one translation for each sentence."""

import ctypes
import math
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Self

import ctranslate2
import sentencepiece

from cache_tools import durable
from cache_tools.console import log
from cache_tools.corpus.pairs import batched
from cache_tools.device_names import parse_device
from cache_tools.errors import UserError
from cache_tools.languages import base_code
from cache_tools.tokens import TextTokenizer
from trainer.run_folder import finished_model, read_json

SETTINGS, SOURCE_MODEL, TOKENIZER = "translator.json", "source.model", "tokenizer.json"
CTRANSLATE2_SUBFOLDER = "ctranslate2"
_BATCH_SENTENCES = 64
_SENTENCE_END = re.compile(r"[.!?。！？।]$")


class Framing(NamedTuple):
    source_prefix: list[str]
    source_suffix: list[str]
    target_prefix: list[str]


@dataclass(frozen=True)
class TranslatorSettings:
    source_lang: str
    target_lang: str
    source_prefix: list[str]
    source_suffix: list[str]
    target_prefix: list[str]
    beam: int
    bleu_tokenizer: str | None
    length_ratio: float  # target tokens for each source token, in training
    max_tokens: int  # the longest side that training allowed
    positions: int  # the longest that the model can write

    def save(self, folder: Path) -> None:
        durable.write_json(folder / SETTINGS, asdict(self))


class Hypothesis(NamedTuple):
    text: str
    score: float  # mean log-probability of its tokens


class Translator:
    def __init__(self, folder: Path, device: str = "auto", settings: TranslatorSettings | None = None) -> None:
        self.settings = settings or TranslatorSettings(**read_json(folder / SETTINGS))
        self._tokenizer = TextTokenizer((folder / TOKENIZER).read_text(encoding="utf-8")).backend
        pieces = folder / SOURCE_MODEL
        self._pieces = sentencepiece.SentencePieceProcessor(str(pieces)) if pieces.exists() else None
        try:
            self._engine = ctranslate2.Translator(str(folder), **_placement(device))
        except (RuntimeError, ValueError) as error:
            raise UserError(f"The model in {folder} cannot be loaded on {device}: {error}") from None

    @classmethod
    def of_run(cls, path: Path, device: str = "auto") -> Self:
        model = finished_model(path)
        return cls(model if (model / SETTINGS).exists() else model / CTRANSLATE2_SUBFOLDER, device)

    def translate(self, sentences: Sequence[str], beam: int | None = None) -> list[str]:
        return [hypotheses[0].text for hypotheses in self.n_best(sentences, 1, beam)]

    def n_best(self, sentences: Sequence[str], count: int, beam: int | None = None) -> list[list[Hypothesis]]:
        parts = [(owner, part) for owner, tokens in enumerate(self._tokenise(sentences)) for part in self._cut(tokens)]
        decoded: dict[int, list[Hypothesis]] = {}
        for batch in batched(sorted(range(len(parts)), key=lambda at: len(parts[at][1])), _BATCH_SENTENCES):
            results = self._search([parts[at][1] for at in batch], count, max(beam or self.settings.beam, count))
            decoded.update(zip(batch, results, strict=True))
        by_sentence: list[list[list[Hypothesis]]] = [[] for _ in sentences]
        for at, (owner, _) in enumerate(parts):
            by_sentence[owner].append(decoded[at])
        return [list(map(self._join, zip(*own, strict=False))) or [Hypothesis("", 0.0)] for own in by_sentence]

    def _tokenise(self, sentences: Sequence[str]) -> list[list[str]]:
        stripped = [sentence.strip() for sentence in sentences]
        if self._pieces:
            return list(self._pieces.encode(stripped, out_type=str))
        return [encoding.tokens for encoding in self._tokenizer.encode_batch(stripped, add_special_tokens=False)]

    def _cut(self, tokens: list[str]) -> list[list[str]]:
        """An overlong line is translated in parts, cut after a sentence where there is one, and never truncated."""
        settings = self.settings
        framing = max(1, len(settings.source_prefix) + len(settings.source_suffix))
        most = max(1, min(settings.max_tokens - framing, int(settings.positions / (1.5 * settings.length_ratio))))
        parts, start = [], 0
        while len(tokens) - start > most:
            ends = (at for at in range(start + most, start, -1) if _SENTENCE_END.search(tokens[at - 1]))
            stop = next(ends, start + most)
            parts.append(tokens[start:stop])
            start = stop
        return [*parts, tokens[start:]] if tokens else []

    def _search(self, sources: list[list[str]], count: int, beam: int) -> list[list[Hypothesis]]:
        settings = self.settings
        # Far beyond any real translation, but it ends a model that repeats itself.
        longest = math.ceil(3 * settings.length_ratio * len(sources[-1])) + 16
        results = self._engine.translate_batch(
            [settings.source_prefix + source + settings.source_suffix for source in sources],
            [settings.target_prefix] * len(sources) if settings.target_prefix else None,
            beam_size=beam,
            num_hypotheses=count,
            return_scores=count > 1,
            disable_unk=self._pieces is None,
            max_input_length=0,
            max_decoding_length=min(longest, settings.positions - 1),
        )
        return [list(map(Hypothesis, map(self._text, result.hypotheses), result.scores or [0.0])) for result in results]

    def _text(self, tokens: list[str]) -> str:
        ids = [token for token in map(self._tokenizer.token_to_id, tokens) if token is not None]
        return " ".join(self._tokenizer.decode(ids).splitlines()).strip()

    def _join(self, parts: Sequence[Hypothesis]) -> Hypothesis:
        space = "" if len(parts) == 1 or base_code(self.settings.target_lang) in ("zh", "ja") else " "
        return Hypothesis(space.join(part.text for part in parts), sum(part.score for part in parts) / len(parts))


def _placement(device: str) -> dict[str, Any]:
    kind, number = parse_device(device)
    if kind == "cuda" and number >= ctranslate2.get_cuda_device_count():
        raise UserError(f"The device is {device}, but there is no such GPU. Use auto or cpu.")
    if kind != "cpu" and ctranslate2.get_cuda_device_count() and _has_cublas():
        return {"device": "cuda", "device_index": number}
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return {"device": "cpu", "intra_threads": 0 if "OMP_NUM_THREADS" in os.environ else min(cores, 8)}


@cache
def _has_cublas() -> bool:
    """CTranslate2's wheels need CUDA 12's cuBLAS, and fail only once they decode. Torch's wheels bring CUDA 13's."""
    packages = getattr(find_spec("nvidia"), "submodule_search_locations", None) or []
    installed = [path for folder in packages for path in Path(folder).glob("cublas/lib/libcublas.so.12")]
    try:
        ctypes.CDLL(str(installed[0]) if installed else "libcublas.so.12")
    except OSError:
        log.warning("Decoding on the CPU, since the GPU needs CUDA 12's cuBLAS: install Stillhouse's cuda extra.")
        return False
    return True
