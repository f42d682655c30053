"""What one forward pass reads, on the model's device."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cache_tools.arrays import boundaries, runs_within
from cache_tools.cache.tail import Positions
from cache_tools.compute.attention import Packing
from cache_tools.compute.device import to_device
from trainer.data.encoded import Encoded


@dataclass(frozen=True)
class Batch:
    sources: Packing
    targets: Packing
    source_ids: Tensor  # [source tokens]
    decoder_ids: Tensor  # [target tokens], each sentence's targets moved one to the right
    target_ids: Tensor  # [target tokens]
    alignment_kinds: Tensor | None
    teacher: Positions[Tensor] | None


def micro_batches(pairs: Encoded, start_id: int, most_tokens: int, device: torch.device) -> Iterator[Batch]:
    # Similar lengths together: attention pads them where it has no variable-length kernel.
    by_length = np.argsort(pairs.source_lengths + pairs.target_lengths, kind="stable")
    for run in runs_within(np.maximum(pairs.source_lengths, pairs.target_lengths)[by_length], most_tokens):
        part = pairs.select(by_length[run])
        decoder_ids = np.roll(part.target_ids, 1)
        decoder_ids[boundaries(part.target_lengths)[:-1]] = start_id
        yield Batch(
            Packing.of(part.source_lengths, device),
            Packing.of(part.target_lengths, device),
            source_ids=to_device(part.source_ids, device),
            decoder_ids=to_device(decoder_ids, device),
            target_ids=to_device(part.target_ids.astype(np.int64), device),
            alignment_kinds=None
            if part.alignment_kinds is None
            else to_device(part.alignment_kinds.astype(np.int64), device),
            teacher=None if part.teacher is None else part.teacher.map(lambda column: to_device(column, device)),
        )
