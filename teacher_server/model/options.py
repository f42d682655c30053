"""What a user can ask of the teacher. This module imports quickly, so that a bad argument is refused at once."""

from dataclasses import dataclass, field
from typing import Literal

from cache_tools.compute.device_names import parse_device

DEFAULT_TEACHER = "meta-llama/Llama-3.2-1B-Instruct"
ADAPTATION_RECORD = "adaptation.json"  # marks a folder that `teacher adapt` wrote

EngineName = Literal["auto", "torch", "vllm"]
DtypeName = Literal["auto", "float32", "bfloat16", "float16", "int8"]


@dataclass(frozen=True)
class EngineOptions:
    engine: EngineName = "auto"
    device: str = "auto"
    dtype: DtypeName = "auto"
    tensor_parallel: int = 1

    def __post_init__(self) -> None:
        parse_device(self.device)


@dataclass(frozen=True)
class TeacherRequest:
    name: str | None = None  # a Hugging Face name or a folder; None is the default teacher, or a service's own
    revision: str | None = None
    options: EngineOptions = field(default_factory=EngineOptions)


@dataclass(frozen=True)
class TeacherIdentity:
    name: str
    revision: str
    width: int
    vocabulary_size: int
    int8: bool
    adapted: bool = False  # whether `teacher adapt` made it
