"""What a user can ask of `stillhouse run`. The defaults of each stage are those of its own command."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from cache_tools.corpus.request import TrainingData
from cache_tools.errors import UserError
from teacher_server.adapting.request import AdaptRequest
from teacher_server.api import Placement
from teacher_server.caching.request import CacheRequest
from teacher_server.expanding.request import ExpandRequest
from teacher_server.model.options import TeacherRequest
from teacher_server.prompting.templates import Template
from trainer.config.file import checked_config, set_key
from trainer.config.schema import Positive, Section, TrainConfig, as_list

Step = Literal["clean", "adapt", "expand", "synthetic-cache", "unload"]
_SET_BY_THE_PIPELINE = {"data", "cache", "corpus", "valid", "test", "out", "source_lang", "target_lang"}


class Settings(Section):
    """What --config and --set give."""

    skip: Annotated[list[Step], BeforeValidator(as_list)] = Field(default_factory=list)
    adapt: AdaptRequest = AdaptRequest()
    expand: ExpandRequest = ExpandRequest()
    cache: CacheRequest
    cached_teacher: str | None = None  # None caches the teacher that writes
    synthetic_weight: Positive = 1.0
    train: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def check(self) -> Self:
        """A mistake in a late stage's settings is found now, and not hours into the run."""
        for prompt in filter(None, (self.adapt.prompt, self.expand.prompt, self.cache.prompt)):
            Template.parse(prompt)
        if taken := sorted(_SET_BY_THE_PIPELINE & self.train.keys()):
            raise ValueError(f"train.{taken[0]} follows from the command's own options, and cannot be set")
        checked_config(TrainConfig, self.train | {"cache": "cache", "out": "out"}, "the settings under train")
        return self


@dataclass(frozen=True)
class RunRequest:
    data: TrainingData
    out: Path
    teacher: TeacherRequest
    placement: Placement
    settings: Settings

    def __post_init__(self) -> None:
        if ":/" in str(self.out):  # a Path keeps only one of a URL's two slashes
            raise UserError("--out is a URL. Expected a folder.")
        self.placement.prepare(self.teacher.options)


def checked_settings(
    given: Mapping[str, Any],
    languages: tuple[str, str],
    source_text: str | None,
    target_text: str | None,
    synthetic: int | None,
) -> Settings:
    """Combines a config with the options that stand for some of its keys."""
    settings = dict(given)
    options = {
        "cache.source_lang": languages[0],
        "cache.target_lang": languages[1],
        "expand.source_text": source_text,
        "expand.target_text": target_text,
        "expand.synthetic": synthetic or None,
        "skip": [*as_list(given.get("skip")), "expand"] if synthetic == 0 else None,
    }
    for key, value in options.items():
        if value is not None:
            set_key(settings, key, value)
    return checked_config(Settings, settings, None)
