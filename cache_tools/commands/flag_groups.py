"""Flags that several commands share, and that reach each of them as one typed request."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any


@dataclass(frozen=True)
class FlagGroup:
    """Marks a parameter as `Annotated[Request, FlagGroup(build)]`. The parameters of `build` are the flags."""

    build: Callable[..., Any]


def with_flag_groups[T](command: Callable[..., T]) -> Callable[..., T]:
    """Shows Typer the flags of each group, and calls the command with the request that they build."""
    flags: list[inspect.Parameter] = []
    groups: dict[str, Callable[..., Any]] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        match getattr(parameter.annotation, "__metadata__", None):
            case [FlagGroup(build)]:
                groups[name] = build
                flags += inspect.signature(build).parameters.values()
            case _:
                flags.append(parameter)

    @wraps(command)
    def with_requests(**given: Any) -> T:
        requests = {
            name: build(**{flag: given.pop(flag) for flag in inspect.signature(build).parameters})
            for name, build in groups.items()
        }
        return command(**requests, **given)

    signature = inspect.Signature([flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags])
    with_requests.__signature__ = signature  # type: ignore[attr-defined]
    with_requests.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return with_requests
