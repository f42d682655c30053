"""Raw text in and out of a CTranslate2 model: exactly one translation for each sentence."""

import math
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import ctranslate2
import sentencepiece

from cache_tools.corpus.pairs import batched
from cache_tools.errors import UserError
from cache_tools.reporting import log
from cache_tools.storage import durable
from cache_tools.text.languages import base_code
from cache_tools.text.tokens import TextTokenizer
from trainer.inference.placement import placement
from trainer.runs.run_folder import finished_model, read_json

SETTINGS, SOURCE_MODEL, TOKENIZER = "translator.json", "source.model", "tokenizer.json"
CTRANSLATE2_SUBFOLDER = "ctranslate2"
_BATCH_SENTENCES = {"cpu": 32, "cuda": 64}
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
    def __init__(
        self, folder: Path, device: str = "auto", settings: TranslatorSettings | None = None, int8: bool = False
    ) -> None:
        self.settings = settings or TranslatorSettings(**read_json(folder / SETTINGS))
        self._tokenizer_definition = (folder / TOKENIZER).read_text(encoding="utf-8")
        pieces = folder / SOURCE_MODEL
        self._pieces = sentencepiece.SentencePieceProcessor(str(pieces)) if pieces.exists() else None
        options = placement(device) | {"compute_type": "int8" if int8 else "default"}
        try:
            # CTranslate2 sets the OpenMP thread count of the thread that loads it, which torch would train with.
            with ThreadPoolExecutor(1) as loader:
                self._engine = loader.submit(ctranslate2.Translator, str(folder), **options).result()
        except (RuntimeError, ValueError) as error:
            raise UserError(f"The model in {folder} cannot be loaded on {device}: {error}") from None

    @classmethod
    def of_run(cls, path: Path, device: str = "auto", int8: bool = False) -> Self:
        model = finished_model(path)
        translator = cls(model if (model / SETTINGS).exists() else model / CTRANSLATE2_SUBFOLDER, device, int8=int8)
        log.info("Translating on %s", translator.placement)
        return translator

    @property
    def placement(self) -> str:
        """The device and the precision."""
        return f"{'the CPU' if self._engine.device == 'cpu' else 'the GPU'} in {self._engine.compute_type}"

    @cached_property
    def _tokenizer(self) -> Any:
        """It is slow to load, and a student needs it only once its searches are under way."""
        return TextTokenizer(self._tokenizer_definition).backend

    def translate(self, sentences: Sequence[str], beam: int | None = None) -> list[str]:
        return [hypotheses[0].text for hypotheses in self.n_best(sentences, 1, beam)]

    def n_best(self, sentences: Sequence[str], count: int, beam: int | None = None) -> list[list[Hypothesis]]:
        parts = [(owner, part) for owner, tokens in enumerate(self._tokenise(sentences)) for part in self._cut(tokens)]
        longest_first = sorted(range(len(parts)), key=lambda at: -len(parts[at][1]))
        size = min(_BATCH_SENTENCES[self._engine.device], len(parts) // self._engine.num_translators + 1)
        searches: dict[int, Any] = {}
        for batch in batched(longest_first, size):
            started = self._search([parts[at][1] for at in batch], count, max(beam or self.settings.beam, count))
            searches.update(zip(batch, started, strict=True))
        by_sentence: list[list[list[Hypothesis]]] = [[] for _ in sentences]
        for at, (owner, _) in enumerate(parts):
            by_sentence[owner].append(self._hypotheses(searches[at]))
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

    def _search(self, sources: list[list[str]], count: int, beam: int) -> Any:
        """Queues the batch, and waits only if the queue is full."""
        settings = self.settings
        # Far beyond any real translation, but it ends a model that repeats itself.
        longest = math.ceil(3 * settings.length_ratio * max(map(len, sources))) + 16
        return self._engine.translate_batch(
            [settings.source_prefix + source + settings.source_suffix for source in sources],
            [settings.target_prefix] * len(sources) if settings.target_prefix else None,
            beam_size=beam,
            num_hypotheses=count,
            return_scores=count > 1,
            disable_unk=self._pieces is None,
            max_input_length=0,
            max_decoding_length=min(longest, settings.positions - 1),
            asynchronous=True,
        )

    def _hypotheses(self, search: Any) -> list[Hypothesis]:
        tokenizer, result = self._tokenizer, search.result()

        def text(tokens: list[str]) -> str:
            ids = [token for token in map(tokenizer.token_to_id, tokens) if token is not None]
            return " ".join(tokenizer.decode(ids).splitlines()).strip()

        return list(map(Hypothesis, map(text, result.hypotheses), result.scores or [0.0]))

    def _join(self, parts: Sequence[Hypothesis]) -> Hypothesis:
        space = "" if len(parts) == 1 or base_code(self.settings.target_lang) in ("zh", "ja") else " "
        return Hypothesis(space.join(part.text for part in parts), sum(part.score for part in parts) / len(parts))
