"""What a user can ask of a cache, with each default. This module imports quickly."""

import math
from dataclasses import dataclass
from typing import Literal

from cache_tools.cache.manifest import Settings
from cache_tools.errors import UserError
from teacher_server.model.options import TeacherIdentity
from teacher_server.prompting.templates import MAX_SHOTS, Template

MAX_TOP_K = 1024
MAX_TEMPERATURE = 100


@dataclass(frozen=True)
class CacheRequest:
    source_lang: str
    target_lang: str
    prompt: str = "concise"  # a built-in prompt's name, or a template's text
    shots: int = 0
    top_k: int = 32
    temperature: float = 2.0
    tail_rank: int | Literal["full"] = 128

    def __post_init__(self) -> None:
        check_temperature(self.temperature)
        for name, least, most in (("top_k", 1, MAX_TOP_K), ("shots", 0, MAX_SHOTS)):
            if not least <= getattr(self, name) <= most:
                raise UserError(f"{name} is {getattr(self, name)}. Expected {least} to {most}.")
        if self.tail_rank != "full" and self.tail_rank < 0:
            raise UserError(f"tail_rank is {self.tail_rank}. Expected a whole number from 0, or full.")


def cache_settings(teacher: TeacherIdentity, request: CacheRequest, corpus_digest: str) -> Settings:
    from cache_tools.text.languages import standard_code  # slow to import

    if request.top_k >= teacher.vocabulary_size:
        raise UserError(f"top-k is {request.top_k}. Expected less than the teacher's {teacher.vocabulary_size} tokens.")
    template = Template.parse(request.prompt)
    return Settings(
        teacher=teacher.name,
        revision=teacher.revision,
        source_lang=standard_code(request.source_lang),
        target_lang=standard_code(request.target_lang),
        prompt=template.text if template.name == "custom" else template.name,
        shots=request.shots,
        top_k=request.top_k,
        temperature=float(request.temperature),
        tail_rank=teacher.width if request.tail_rank == "full" else min(request.tail_rank, teacher.width),
        corpus=corpus_digest,
        int8=teacher.int8,
    )


def check_temperature(temperature: float) -> None:
    if math.isnan(temperature) or not 1 / MAX_TEMPERATURE <= temperature <= MAX_TEMPERATURE:
        raise UserError(f"The temperature is {temperature}. Expected {1 / MAX_TEMPERATURE} to {MAX_TEMPERATURE}.")
