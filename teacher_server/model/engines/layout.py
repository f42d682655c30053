"""Where each token of a packed pass lies. It is worked out on the host, and sent to the device once for all layers."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from cache_tools.arrays import boundaries, common_length, ranges
from cache_tools.compute.attention import Packing
from cache_tools.compute.device import to_device
from teacher_server.model.engines.interface import Example


class Layout(NamedTuple):
    """Sequences without the tokens that they share with a prefix, laid end to end."""

    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens], counted from the prefix's start
    queries: Packing
    keys: Packing  # of the whole sequences
    key_rows: Tensor  # each key's row among those of the prefix and then those of `ids`

    @classmethod
    def of(cls, sequences: Sequence[list[int]], shared: Sequence[int], kept_rows: int, device: torch.device) -> Self:
        """Each sequence takes its `shared` first keys from the first rows. `kept_rows` come before this pass's own."""
        own = [ids[skip:] for ids, skip in zip(sequences, shared, strict=True)]
        lengths = np.array([len(ids) for ids in own])
        starts = np.stack([np.zeros_like(lengths), kept_rows + boundaries(lengths)[:-1]], axis=1)
        return cls(
            to_device(np.concatenate(own), device),
            to_device(ranges(shared, lengths), device),
            Packing.of(lengths, device),
            Packing.of(lengths + shared, device),
            to_device(ranges(starts.ravel(), np.stack([shared, lengths], axis=1).ravel()), device),
        )


class Targets(NamedTuple):
    """Examples, and the rows that predict their targets."""

    layout: Layout
    rows: Tensor

    @classmethod
    def after_prefix(cls, examples: Sequence[Example], prefix: tuple[int, ...], device: torch.device) -> Self:
        """For a decoder that has kept the prefix's keys and values."""
        shared = shared_lengths(prefix, [example.prompt for example in examples])
        return cls._of(examples, shared, len(prefix), device)

    @classmethod
    def with_prefix(cls, examples: Sequence[Example], prefix: tuple[int, ...], device: torch.device) -> Self:
        """For weights that change from pass to pass. The prefix runs as the first sequence."""
        shared = shared_lengths(prefix, [example.prompt for example in examples])
        if prefix:
            examples, shared = [Example(list(prefix), []), *examples], [0, *shared]
        return cls._of(examples, shared, 0, device)

    @classmethod
    def _of(cls, examples: Sequence[Example], shared: Sequence[int], kept_rows: int, device: torch.device) -> Self:
        inputs, lengths = [example.inputs for example in examples], [len(example.target) for example in examples]
        ends = np.cumsum([len(ids) - skip for ids, skip in zip(inputs, shared, strict=True)])
        return cls(Layout.of(inputs, shared, kept_rows, device), to_device(ranges(ends - lengths, lengths), device))


def shared_lengths(prefix: tuple[int, ...], prompts: Sequence[list[int]]) -> list[int]:
    """A prompt's last token predicts the reply's first, so it is never left to the prefix."""
    return [common_length(prefix, prompt[:-1]) for prompt in prompts]
