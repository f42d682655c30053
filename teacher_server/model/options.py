"""What a user can ask of the teacher. This module imports quickly, so that a bad argument is refused at once."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cache_tools.cache.manifest import Settings
from cache_tools.compute.device_names import parse_device
from cache_tools.errors import UserError
from teacher_server.prompting.templates import BUILT_IN, Template

if TYPE_CHECKING:
    from teacher_server.model.teacher import Teacher

DEFAULT_TEACHER = "meta-llama/Llama-3.2-1B-Instruct"
MAX_TOP_K = 1024
MAX_SHOTS = 32
MAX_TEMPERATURE = 100

EngineName = Literal["auto", "torch", "vllm"]
DtypeName = Literal["auto", "float32", "bfloat16", "float16", "int8"]

TeacherOption = Annotated[str, typer.Option(metavar="MODEL", help="A Hugging Face name or a folder.")]
RevisionOption = Annotated[str | None, typer.Option(help="A branch, tag or commit of the teacher on the hub.")]
EngineOption = Annotated[EngineName, typer.Option(help="auto is torch, or vllm when --tensor-parallel is above 1.")]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
DtypeOption = Annotated[
    DtypeName, typer.Option(help="auto is bfloat16 where the device has it, or float32. int8 is for CPUs.")
]
TensorParallelOption = Annotated[int, typer.Option(min=1, help="GPUs to split the teacher over, with vLLM.")]
TokenFileOption = Annotated[Path | None, typer.Option(help="The service's bearer token. Or set STILLHOUSE_TOKEN.")]
PromptOption = Annotated[str, typer.Option(help="concise, paper, labelled, plain, target-only, or a template file.")]
ShotsOption = Annotated[int, typer.Option(min=0, max=MAX_SHOTS, help="Example pairs to put in the prompt.")]
TopKOption = Annotated[int, typer.Option(min=1, max=MAX_TOP_K, help="Tokens stored exactly at each position.")]
TemperatureOption = Annotated[float, typer.Option(help="The temperature that the cache is most exact at.")]
TailRankOption = Annotated[str, typer.Option(metavar="N|full", help="Bytes for the rest of the distribution.")]


@dataclass(frozen=True)
class EngineOptions:
    engine: EngineName = "auto"
    device: str = "auto"
    dtype: DtypeName = "auto"
    tensor_parallel: int = 1

    def __post_init__(self) -> None:
        parse_device(self.device)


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


@dataclass(frozen=True)
class TeacherIdentity:
    name: str
    revision: str
    width: int
    vocabulary_size: int
    int8: bool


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


@contextmanager
def open_teacher(name: str, revision: str | None, options: EngineOptions) -> Iterator["Teacher"]:
    """A teacher that cannot be fetched is reported before torch is imported."""
    from teacher_server.model.checkpoint import Checkpoint

    checkpoint = Checkpoint(name, revision)

    from teacher_server.model.teacher import Teacher

    teacher = Teacher(checkpoint, options)
    try:
        yield teacher
    finally:
        teacher.unload()


def check_temperature(temperature: float) -> None:
    if math.isnan(temperature) or not 1 / MAX_TEMPERATURE <= temperature <= MAX_TEMPERATURE:
        raise UserError(f"The temperature is {temperature}. Expected {1 / MAX_TEMPERATURE} to {MAX_TEMPERATURE}.")


def parse_tail_rank(text: str) -> int | Literal["full"]:
    if text != "full" and not text.isdecimal():
        raise UserError(f"--tail-rank is {text!r}. Expected a whole number from 0, or full.")
    return "full" if text == "full" else int(text)


def read_prompt(prompt: str) -> str:
    """A built-in prompt's name as it is, or a template file's text."""
    if prompt in BUILT_IN:
        return prompt
    try:
        text = Path(prompt).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"--prompt {prompt} is not {', '.join(BUILT_IN)} or a UTF-8 file: {error}") from None
    return Template.parse(text).text
