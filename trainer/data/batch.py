"""What one forward pass reads, on the model's device."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cache_tools.arrays import boundaries, runs_within
from cache_tools.cache.tail import Positions, take
from cache_tools.compute.attention import Packing
from cache_tools.compute.device import to_device
from cache_tools.compute.replay import filler_lengths, round_size
from trainer.data.encoded import NO_TEACHER, Encoded

_PAIRS_STEP, _TOKENS_STEP = 32, 256
_LEAST_FILLERS = 8  # so that they are short


@dataclass(frozen=True)
class Batch:
    sources: Packing
    targets: Packing
    source_ids: Tensor  # [source tokens]
    decoder_ids: Tensor  # [target tokens], each sentence's targets moved one to the right
    target_ids: Tensor  # [target tokens]
    alignment_kinds: Tensor | None
    teacher: Positions[Tensor] | None
    is_real: Tensor | None  # [target tokens], in a batch that is filled up with sentences that count for nothing


def micro_batches(
    pairs: Encoded, start_id: int, most_tokens: int, device: torch.device, for_replay: bool = False
) -> Iterator[Batch]:
    # Similar lengths together: attention pads them where it has no variable-length kernel.
    by_length = np.argsort(pairs.source_lengths + pairs.target_lengths, kind="stable")
    for run in runs_within(np.maximum(pairs.source_lengths, pairs.target_lengths)[by_length], most_tokens):
        part = pairs.select(by_length[run])
        real_tokens = len(part.target_ids)
        if for_replay:
            part = Encoded.concatenate([part, _fillers(part)])
        decoder_ids = np.roll(part.target_ids, 1)
        decoder_ids[boundaries(part.target_lengths)[:-1]] = start_id
        yield Batch(
            Packing.of(part.source_lengths, device, for_replay),
            Packing.of(part.target_lengths, device, for_replay),
            source_ids=to_device(part.source_ids, device),
            decoder_ids=to_device(decoder_ids, device),
            target_ids=to_device(part.target_ids.astype(np.int64), device),
            alignment_kinds=None
            if part.alignment_kinds is None
            else to_device(part.alignment_kinds.astype(np.int64), device),
            teacher=None if part.teacher is None else part.teacher.map(lambda column: to_device(column, device)),
            is_real=to_device(np.arange(len(decoder_ids)) < real_tokens, device) if for_replay else None,
        )


def _fillers(pairs: Encoded) -> Encoded:
    """Returns the sentences that bring the numbers of pairs, source tokens and target tokens to round ones."""
    count = round_size(len(pairs) + _LEAST_FILLERS, _PAIRS_STEP) - len(pairs)
    sources, targets = (filler_lengths(len(ids), count, _TOKENS_STEP) for ids in (pairs.source_ids, pairs.target_ids))
    # Their tokens are copies of the first real one.
    source_rows, rows = np.zeros(sources.sum(), int), np.zeros(targets.sum(), int)
    return Encoded(
        sources,
        targets,
        pairs.source_ids[source_rows],
        pairs.target_ids[rows],
        None,
        None if pairs.alignment_kinds is None else np.full(len(rows), NO_TEACHER),
        None if pairs.teacher is None else take(pairs.teacher, rows),
    )
