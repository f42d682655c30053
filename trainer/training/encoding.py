"""Tokenising a source of training pairs, and aligning each target token with its teacher's position."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cache_tools.arrays import Array
from cache_tools.corpus.pairs import Skipped
from cache_tools.storage.prefetch import prefetch
from trainer.data.encoded import Encoded
from trainer.data.sources import Source, SourceBlock
from trainer.distill.teacher_map import TeacherMap
from trainer.models.family import Trainable


class EncodedBlock(NamedTuple):
    number: int  # in its cache
    pairs: Encoded
    teacher_rows: Array | None = None  # [target tokens], the row of the cache's block that predicts each


def encode_blocks(
    source: Source, family: Trainable, teacher: TeacherMap | None, max_tokens: int
) -> Iterator[EncodedBlock]:
    """Leaves out the pairs with a side of over `max_tokens`, and logs them."""

    def with_teacher_ids(block: SourceBlock) -> tuple[SourceBlock, Array]:
        return block, teacher.cache.block_column(block.number, "target_ids") if teacher else np.empty(0)

    skipped, at_once = Skipped(), teacher.cache.ledger.root.at_once if teacher else 1
    for block, teacher_ids in prefetch(with_teacher_ids, source.training_blocks(), at_once):
        pairs, rows = family.encode(block.pairs, source.direction), None
        fits = np.maximum(pairs.source_lengths, pairs.target_lengths) <= max_tokens
        for at in np.flatnonzero(~fits):
            skipped.add(f"over max_tokens, {max_tokens}", block.pairs[at].line)
        if not len(kept := np.flatnonzero(fits)):
            continue
        pairs = pairs.select(kept)
        if teacher:
            rows, kinds = _align(teacher, block, teacher_ids, pairs.targets(), kept.tolist())
            pairs = replace(pairs, alignment_kinds=kinds)
        yield EncodedBlock(block.number, pairs, rows)
    skipped.warn(source.name)


def _align(
    teacher: TeacherMap, block: SourceBlock, teacher_ids: Array, targets: Sequence[list[int]], kept: Sequence[int]
) -> tuple[Array, Array]:
    """Returns the teacher's row and the kind of alignment for each target token of the kept pairs."""
    rows, kinds = [], []
    for at, target in zip(kept, targets, strict=True):
        own_rows = block.teacher_rows[at]
        positions, own_kinds = teacher.align(block.pairs[at].target, teacher_ids[own_rows].tolist(), target)
        rows.append(own_rows[positions])
        kinds += own_kinds
    return np.concatenate(rows).astype(np.int32), np.array(kinds, np.int8)
