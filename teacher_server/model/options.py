"""What a user can ask of the teacher. This module imports quickly, so that a bad argument is refused at once."""

from dataclasses import dataclass, field
from typing import Literal

from cache_tools.compute.device_names import parse_device
from cache_tools.errors import UserError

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
    gpu_memory_share: float | None = None  # vLLM's. None is what the head leaves free

    def __post_init__(self) -> None:
        parse_device(self.device)
        if self.gpu_memory_share is not None and not (self.uses_vllm and 0 < self.gpu_memory_share <= 1):
            raise UserError(f"--gpu-memory-share is {self.gpu_memory_share}. Expected 0 to 1, with --engine vllm.")

    @property
    def uses_vllm(self) -> bool:
        return self.engine == "vllm" or (self.engine == "auto" and self.tensor_parallel > 1)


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
