"""Devices as users name them. This needs no torch, so a bad name is refused at once."""

from cache_tools.errors import UserError


def parse_device(name: str) -> tuple[str, int]:
    """auto, cpu or cuda, and the GPU's number."""
    kind, _, number = name.partition(":")
    if name not in ("auto", "cpu", "cuda") and not (kind == "cuda" and number.isascii() and number.isdecimal()):
        raise UserError(f"The device is {name!r}. Expected auto, cpu, cuda or cuda:N.")
    return kind, int(number or 0)
