"""Rounding a CTranslate2 model file to 8 bits. CTranslate2 itself does that only while it converts a model."""

import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

from cache_tools.arrays import Array
from cache_tools.errors import UserError

# The layout is that of `_serialize` in ctranslate2/specs/model_spec.py.
_FILE_VERSION = 6
_TYPES = [np.dtype(name) for name in ("float32", "int8", "int16", "int32", "float16")]


def round_to_int8(model_file: Path) -> None:
    """Rewrites the file. Each row of a weight matrix gets a scale of its own."""
    with model_file.open("rb") as file:
        if (version := _number(file, "I")) != _FILE_VERSION:
            raise UserError(f"The model has CTranslate2's format {version}. Expected {_FILE_VERSION}, for --int8.")
        kind, revision = _text(file), _number(file, "I")
        variables = {_text(file): _array(file) for _ in range(_number(file, "I"))}
        aliases = {_text(file): _text(file) for _ in range(_number(file, "I"))}

    for name, weight in list(variables.items()):
        if name.endswith("/weight") and weight.dtype == np.float32:
            largest = np.abs(weight).max(axis=1)
            scale = 127 / np.where(largest > 0, largest, np.float32(127))
            variables |= {name: np.rint(weight * scale[:, None]).astype(np.int8), f"{name}_scale": scale}

    with model_file.open("wb") as file:
        file.write(struct.pack("I", version) + _packed(kind) + struct.pack("II", revision, len(variables)))
        for name, array in sorted(variables.items()):
            sizes = (array.ndim, *array.shape, _TYPES.index(array.dtype), array.nbytes)
            file.write(_packed(name) + struct.pack(f"=B{array.ndim}IBI", *sizes) + array.tobytes())
        file.write(struct.pack("I", len(aliases)))
        file.writelines(_packed(alias) + _packed(name) for alias, name in aliases.items())


def _number(file: BinaryIO, code: str) -> int:
    return int(struct.unpack(code, file.read(struct.calcsize(code)))[0])


def _text(file: BinaryIO) -> str:
    return file.read(_number(file, "H"))[:-1].decode()


def _array(file: BinaryIO) -> Array:
    shape = [_number(file, "I") for _ in range(_number(file, "B"))]
    dtype = _TYPES[_number(file, "B")]
    return np.frombuffer(file.read(_number(file, "I")), dtype).reshape(shape)


def _packed(text: str) -> bytes:
    return struct.pack("H", len(text.encode()) + 1) + text.encode() + b"\0"
