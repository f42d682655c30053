"""The flags that the teacher's commands share, and the requests that they build."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from cache_tools.commands.flag_groups import FlagGroup, with_flag_groups
from cache_tools.errors import UserError
from teacher_server.api import Placement
from teacher_server.caching.request import MAX_TOP_K
from teacher_server.model.options import DEFAULT_TEACHER, DtypeName, EngineName, EngineOptions, TeacherRequest
from teacher_server.prompting.templates import MAX_SHOTS

TeacherOption = Annotated[
    str | None,
    typer.Option(
        metavar="MODEL", help=f"A Hugging Face name, a folder or a LoRA adapter. [default: {DEFAULT_TEACHER}]"
    ),
]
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
SourceTextOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Monolingual text for the teacher to translate.")
]
TargetTextOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Monolingual text for it to back-translate.")
]
TopKOption = Annotated[int, typer.Option(min=1, max=MAX_TOP_K, help="Tokens stored exactly at each position.")]
TailRankOption = Annotated[str, typer.Option(metavar="N|full", help="Bytes for the rest of the distribution.")]


def _engine_options(
    engine: EngineOption = EngineOptions.engine,
    device: DeviceOption = EngineOptions.device,
    dtype: DtypeOption = EngineOptions.dtype,
    tensor_parallel: TensorParallelOption = EngineOptions.tensor_parallel,
    gpu_memory_share: Annotated[
        float | None, typer.Option(help="Of each GPU, for vLLM. [default: what the output layer leaves free]")
    ] = None,
) -> EngineOptions:
    return EngineOptions(engine, device, dtype, tensor_parallel, gpu_memory_share)


EngineFlags = Annotated[EngineOptions, FlagGroup(_engine_options)]


def _teacher_request(
    teacher: TeacherOption = None, revision: RevisionOption = None, *, options: EngineFlags
) -> TeacherRequest:
    return TeacherRequest(teacher, revision, options)


def _placement(
    server: Annotated[str | None, typer.Option(metavar="URL", help="Let this teacher service do the work.")] = None,
    token_file: TokenFileOption = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread the work over this Ray cluster; or local, or auto.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="With --ray. [default: one for each GPU or group, or else each node]")
    ] = None,
) -> Placement:
    return Placement(server, token_file, ray, workers)


TeacherFlags = Annotated[TeacherRequest, FlagGroup(with_flag_groups(_teacher_request))]
PlacementFlags = Annotated[Placement, FlagGroup(_placement)]


def parse_tail_rank(text: str) -> int | Literal["full"]:
    if text != "full" and not text.isdecimal():
        raise UserError(f"--tail-rank is {text!r}. Expected a whole number from 0, or full.")
    return "full" if text == "full" else int(text)
