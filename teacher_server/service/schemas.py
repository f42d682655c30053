"""The service's requests, responses and limits."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from cache_tools.corpus.pairs import Origin
from cache_tools.corpus.reader import MAX_CHARACTERS
from teacher_server.caching.request import MAX_TEMPERATURE, MAX_TOP_K, CacheRequest
from teacher_server.prompting.templates import BUILT_IN, MAX_SHOTS, MAX_TEMPLATE_CHARACTERS, TRANSLATING_PROMPT

MAX_BODY_BYTES = 16 << 20
MAX_CORPUS_BYTES = 16 << 30
MAX_QUEUED_JOBS = 32
MAX_WAITING_REQUESTS = 64
MAX_SENTENCES = 64  # in one request to score or to translate
ID_PATTERN = "^[0-9a-f]{32}$"


def _text(value: str) -> str:
    if "\0" in value:
        raise ValueError("a NUL is not text")
    return value


Sentence = Annotated[str, Field(max_length=MAX_CHARACTERS), AfterValidator(_text)]
Id = Annotated[str, Field(pattern=ID_PATTERN)]
Temperature = Annotated[float, Field(ge=1 / MAX_TEMPERATURE, le=MAX_TEMPERATURE)]
PromptText = Annotated[
    str,
    Field(
        max_length=MAX_TEMPLATE_CHARACTERS, description=f"{', '.join(BUILT_IN)}, or a template's text. Never a file."
    ),
    AfterValidator(_text),
]
JobState = Literal["queued", "running", "done", "failed", "cancelled"]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class TextPair(Request):
    source: Sentence
    target: Sentence


class CorpusLine(TextPair):
    line: Annotated[int, Field(ge=1, lt=1 << 63)] | None = Field(None, description="Its line in the original file.")
    origin: Origin = Field("real", description="The side that a teacher wrote, if any.")


class Prompted(Request):
    source_lang: str = Field(max_length=35, examples=["de"])
    target_lang: str = Field(max_length=35, examples=["en"])
    prompt: PromptText = CacheRequest.prompt


class JobRequest(Prompted):
    pairs: list[CorpusLine] | None = Field(None, description="The corpus itself, if it is small.")
    corpus: Id | None = Field(None, description="In place of pairs: the id that PUT /v1/corpora returned.")
    shots: int = Field(CacheRequest.shots, ge=0, le=MAX_SHOTS)
    top_k: int = Field(CacheRequest.top_k, ge=1, le=MAX_TOP_K)
    temperature: Temperature = CacheRequest.temperature
    tail_rank: Annotated[int, Field(ge=0)] | Literal["full"] = CacheRequest.tail_rank

    def cache_request(self) -> CacheRequest:
        return CacheRequest(**self.model_dump(exclude={"pairs", "corpus"}))


class ScoreRequest(Prompted):
    pairs: list[TextPair] = Field(min_length=1, max_length=MAX_SENTENCES)
    top_k: int = Field(5, ge=1, le=64)
    temperature: Temperature = 1.0


class TranslateRequest(Prompted):
    prompt: PromptText = TRANSLATING_PROMPT
    sentences: list[Sentence] = Field(min_length=1, max_length=MAX_SENTENCES)
    shots: list[Annotated[list[TextPair], Field(max_length=MAX_SHOTS)]] = Field(
        default_factory=list, description="For each sentence, the example pairs that its prompt shows."
    )


class ContinueRequest(Request):
    lines: list[Sentence] = Field(min_length=1, max_length=MAX_SENTENCES)
    count: int = Field(1, ge=1, le=MAX_SENTENCES)
    seed: int = Field(0, ge=0, lt=1 << 32)


class Continuations(BaseModel):
    sentences: list[str]


class StoredCorpus(BaseModel):
    corpus: Id
    pairs: int
    skipped: list[str]


class CorpusSize(BaseModel):
    corpus: Id
    bytes: int


class Job(BaseModel):
    id: Id = Field(description="Also the id of its cache.")
    state: JobState
    order: int
    corpus: Id
    request: CacheRequest
    positions_done: int = 0
    positions: int | None = None
    projected_bytes: int | None = None
    skipped: list[str] = Field(default_factory=list)
    error: str | None = None
    fruitless_starts: int = Field(default=0, description="Starts since it last stored a shard.")


class PairScores(BaseModel):
    target_ids: list[int]
    tokens: list[str]
    gold_log_probs: list[float] = Field(description="At temperature 1.")
    top_ids: list[list[int]]
    top_log_probs: list[list[float]] = Field(description="At the request's temperature.")


class Scores(BaseModel):
    pairs: list[PairScores]


class Translations(BaseModel):
    translations: list[str]
    faults: list[str | None] = Field(description="For each sentence, why its translation was left empty, if it was.")


class CacheSummary(BaseModel):
    """What `logit-cache info --json` prints."""

    model_config = ConfigDict(extra="allow")
    id: Id
    complete: bool
    pairs: int
    positions: int
    bytes: int
    bytes_per_position: float | None


class Health(BaseModel):
    model_loaded: bool


class Problem(BaseModel):
    detail: str
