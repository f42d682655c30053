"""The settings of a run. docs/training.md explains each; `defaults.py` adapts the unset ones to the data."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

STUDENT_SIZES = ("tiny", "small", "base")
MAX_POSITIONS = 1024
_STUDENT_KEYS = {"init", "target_tokenizer", "source_pieces", "embeddings"}

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, lt=1)]
Files = Annotated[
    list[str],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(min_length=1, max_length=2),
]
BleuTokenizer = Literal["13a", "intl", "zh", "char", "none"]
Layout = Literal["paper", "mbart-25", "mbart-50"]


def _as_text(value: Any) -> Any:
    """A cache is named by text, because a Path would spoil a URL."""
    return str(value) if isinstance(value, Path) else value


def spelled_out(data: Any) -> Any:
    """A bare folder is a cache, and one or two bare files are a corpus."""
    if isinstance(data, str) and (Path(data).is_dir() or data.rstrip("/").endswith(".zarr")):
        return {"cache": data}
    return {"corpus": data} if isinstance(data, str | list) else data


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Data(Section):
    """One cache or corpus."""

    cache: Annotated[str, BeforeValidator(_as_text)] | None = None
    corpus: Files | None = None
    columns: str | None = None
    limit: PositiveInt | None = None
    sample: PositiveInt | None = None
    weight: Positive = 1.0
    tagged: bool | None = None
    drop_unlikely: Share = 0.0
    local_copy_gb: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0

    @model_validator(mode="before")
    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return spelled_out(value)

    @model_validator(mode="after")
    def check(self) -> Self:
        if (self.cache is None) == (self.corpus is None):
            raise ValueError("expected either cache or corpus")
        if self.limit and self.sample:
            raise ValueError("expected limit or sample, not both")
        if self.corpus and (self.drop_unlikely or self.local_copy_gb):
            raise ValueError("drop_unlikely and local_copy_gb are for a cache")
        return self


class PivotData(Data):
    valid: Data | None = None


class Distill(Section):
    weight: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.5
    temperature: Positive = 2.0
    direction: Literal["forward", "reverse"] = "forward"
    tail: bool = True


def _refuse_url(value: Any) -> Any:
    if isinstance(value, str) and "://" in value:
        raise ValueError("expected a folder. Only caches and corpora can be URLs")
    return value


class Training(Section):
    epochs: PositiveInt | None = None
    max_updates: PositiveInt | None = None
    batch_tokens: PositiveInt = 4096
    batch_sentences: PositiveInt | None = None
    micro_batch_tokens: PositiveInt = 8192
    learning_rate: Positive = 5e-4
    warmup: NonNegativeInt = 0
    decay: Literal["inverse_sqrt", "none"] = "inverse_sqrt"
    weight_decay: Annotated[float, Field(ge=0, le=10)] = 0.0
    dropout: Share = 0.1
    split_pieces: Share = 0.0
    scramble_names: Share = 0.0
    drop_full_stops: Share = 0.0
    moving_average: NonNegativeInt = 0
    label_smoothing: Share = 0.1
    distill: Distill = Distill()
    validate_every: PositiveInt | Literal["epoch"] | None = None
    stop_on: Literal["bleu", "loss"] = "bleu"
    patience: PositiveInt = 10
    keep_checkpoints: PositiveInt = 5
    average_checkpoints: bool = True
    seed: NonNegativeInt = 1
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    gradient_checkpointing: bool = False

    @property
    def smoothing_without_teacher(self) -> float:
        return self.label_smoothing


class StoredRun(Training):
    """What every command that trains has."""

    out: Annotated[Path, BeforeValidator(_refuse_url)]
    model: str = "auto"
    max_tokens: Annotated[int, Field(ge=8, le=MAX_POSITIONS)] = 512
    prune: bool = True
    exclude_overlap: bool = True


class LanguageModelConfig(StoredRun):
    text: str
    valid: str | None = None
    model: Literal["auto", "tiny", "small", "base"] = "auto"
    target_tokenizer: str | None = None
    pieces: PositiveInt = 16000
    stop_on: Literal["loss"] = "loss"

    @model_validator(mode="after")
    def check(self) -> Self:
        if self.distill != Distill():
            raise ValueError("distill would have no effect on a language model")
        return self


class RunConfig(StoredRun):
    source_lang: str | None = None
    target_lang: str | None = None
    valid: Data | None = None
    test: Data | None = None
    beam: PositiveInt = 4
    bleu_tokenizer: BleuTokenizer | None = None
    layout: Layout = "paper"
    add_languages: dict[str, str] = Field(default_factory=dict)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _as_caches(value: Any) -> Any:
    return [{"cache": entry} if isinstance(entry, str | Path) else entry for entry in as_list(value)]


class TrainConfig(RunConfig):
    data: Annotated[list[Data], BeforeValidator(as_list), Field(min_length=1)] | None = None
    cache: Annotated[list[Data], BeforeValidator(_as_caches)] = Field(default_factory=list)
    corpus: Data | None = None
    init: Annotated[Path | None, BeforeValidator(_refuse_url)] = None
    target_tokenizer: str | None = None
    source_pieces: PositiveInt = 16000
    embeddings: Literal["teacher", "random"] = "teacher"
    corpus_label_smoothing: Share | None = None  # for the corpora among caches; None is label_smoothing

    @property
    def smoothing_without_teacher(self) -> float:
        return self.label_smoothing if self.corpus_label_smoothing is None else self.corpus_label_smoothing

    @property
    def is_student(self) -> bool:
        return self.model in ("auto", *STUDENT_SIZES)

    @property
    def sources(self) -> dict[str, list[Data]]:
        """The training data, under the one key that gives it."""
        given = {"data": self.data, "cache": self.cache, "corpus": self.corpus and [self.corpus]}
        return {key: entries for key, entries in given.items() if entries}

    @property
    def all_data(self) -> list[Data]:
        return [data for entries in self.sources.values() for data in entries]

    @model_validator(mode="after")
    def check(self) -> Self:
        if len(self.sources) != 1:
            raise ValueError(
                "expected either cache (to distil), corpus (to train without a teacher) or data (a list of both)"
            )
        if any(data.corpus for data in self.cache) or (self.corpus and self.corpus.cache):
            raise ValueError("expected caches under cache and text files under corpus, or both under data")
        has_cache = any(data.cache for data in self.all_data)
        if not has_cache and not (self.source_lang and self.target_lang):
            raise ValueError("corpus needs source_lang and target_lang")
        if has_cache and self.target_tokenizer:
            raise ValueError("a cache brings its own tokenizer: target_tokenizer is for a corpus")
        others = {"layout", "add_languages"} if self.is_student else _STUDENT_KEYS
        if misplaced := [key for key in sorted(others) if getattr(self, key) != self._default(key)]:
            raise ValueError(f"{', '.join(misplaced)} would have no effect on model {self.model}")
        return self

    @classmethod
    def _default(cls, key: str) -> Any:
        return cls.model_fields[key].get_default(call_default_factory=True)


class Stage1(Training):
    temperature: Annotated[float, Field(gt=0)] = math.inf


class PivotConfig(RunConfig):
    source_lang: str
    target_lang: str
    pivot_lang: str = "en"
    to_pivot: PivotData | None = None
    from_pivot: PivotData | None = None
    direct: Data | None = None
    stage1: Stage1 = Stage1()

    @model_validator(mode="after")
    def check(self) -> Self:
        if (self.to_pivot is None) != (self.from_pivot is None):
            raise ValueError("to_pivot and from_pivot go together")
        if not self.to_pivot and not self.direct:
            raise ValueError("expected to_pivot and from_pivot, or direct, or all three")
        if self.model in STUDENT_SIZES:
            raise ValueError(f"model is {self.model}, a student. Expected an mBART name or folder")
        return self
