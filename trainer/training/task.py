"""One source of training pairs, tokenised and aligned with its teacher once, then kept on disk by block."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from cache_tools.arrays import Array
from cache_tools.cache import tail
from cache_tools.corpus.pairs import Skipped
from cache_tools.errors import UserError
from cache_tools.reporting import log
from cache_tools.storage.prefetch import prefetch
from cache_tools.storage.spool import Spool
from trainer.data.encoded import NO_TEACHER, Encoded
from trainer.data.sources import Source, SourceBlock
from trainer.distill.teacher_map import TeacherMap
from trainer.models.family import Trainable


class Task:
    def __init__(
        self, source: Source, family: Trainable, teacher: TeacherMap | None, max_tokens: int, scratch: Path
    ) -> None:
        self.source, self.direction, self.teacher = source, source.direction, teacher
        self.start_id = family.start_id(source.direction)
        self._at_once = teacher.cache.ledger.root.at_once if teacher else 1
        self._halves, self._max_tokens = family.source_halves(), max_tokens
        self._spool = Spool(scratch)
        self._cache_blocks: list[int] = []
        counts, skipped = [], Skipped()
        for block, teacher_ids in prefetch(self._with_teacher_ids, source.training_blocks(), self._at_once):
            sources, targets = family.encode(block.pairs, source.direction)
            fits = [max(len(one), len(other)) <= max_tokens for one, other in zip(sources, targets, strict=True)]
            kept = [at for at, fit in enumerate(fits) if fit]
            for at in (at for at, fit in enumerate(fits) if not fit):
                skipped.add(f"over max_tokens, {max_tokens}", block.pairs[at].line)
            if kept:
                sides = [sources[at] for at in kept], [targets[at] for at in kept]
                counts.append(self._store(block, teacher_ids, kept, *sides))
        skipped.warn(source.name)
        if not counts:
            raise UserError(
                f"{source.name} has no pairs left to train on, once held-out and overlong ones are gone. "
                "To train on the pairs of valid and test too, set exclude_overlap=false."
            )
        self.block_pairs, self.block_tokens, source_tokens, distilled = np.array(counts).T
        self.pairs, self.tokens = int(self.block_pairs.sum()), int(self.block_tokens.sum())
        self.length_ratio = self.tokens / int(source_tokens.sum())
        self.distilled_share = int(distilled.sum()) / self.tokens
        teaching = f", {self.distilled_share:.1%} of them distilled" if self.teacher else ""
        log.info("%s: %s pairs, %s target tokens%s", source.name, f"{self.pairs:,}", f"{self.tokens:,}", teaching)

    def _with_teacher_ids(self, block: SourceBlock) -> tuple[SourceBlock, Array]:
        return block, self.teacher.cache.block_column(block.number, "target_ids") if self.teacher else np.empty(0)

    def _store(
        self,
        block: SourceBlock,
        teacher_ids: Array,
        kept: list[int],
        sources: list[list[int]],
        targets: list[list[int]],
    ) -> tuple[int, int, int, int]:
        encoded = Encoded.of(sources, targets)
        arrays = {name: array for name, array in vars(encoded).items() if array is not None}
        distilled = 0
        if self.teacher:
            rows, alignment_kinds = [], []
            for at, target in zip(kept, targets, strict=True):
                own_rows = block.teacher_rows[at]
                positions, own_kinds = self.teacher.align(
                    block.pairs[at].target, teacher_ids[own_rows].tolist(), target
                )
                rows.append(own_rows[positions])
                alignment_kinds += own_kinds
            arrays |= {
                "rows": np.concatenate(rows).astype(np.int32),
                "alignment_kinds": np.array(alignment_kinds, np.int8),
            }
            distilled = len(alignment_kinds) - alignment_kinds.count(NO_TEACHER)
        self._spool.append(safetensors.numpy.save(arrays))
        self._cache_blocks.append(block.number)
        return len(encoded), len(encoded.target_ids), len(encoded.source_ids), distilled

    def varied(self, pairs: Encoded, rate: float, seed: Sequence[int]) -> Encoded:
        """Split that share of the source's pieces in two, and of their halves, so that parts of words are learned."""
        if self._halves is None or not rate:
            return pairs
        chance, ids, fresh = np.random.default_rng(seed), pairs.source_ids, np.ones(len(pairs.source_ids), bool)
        owners = np.repeat(np.arange(len(pairs)), pairs.source_lengths)
        while (split := fresh & (self._halves[ids, 0] >= 0) & (chance.random(len(ids)) < rate)).any():
            halves = self._halves[ids[split]].ravel()
            ids, owners, fresh = (np.repeat(column, 1 + split) for column in (ids, owners, split))
            ids[fresh] = halves
        lengths = np.bincount(owners).astype(np.int32)
        return pairs if lengths.max() > self._max_tokens else replace(pairs, source_lengths=lengths, source_ids=ids)

    def target_lengths(self, block: int) -> Array:
        return safetensors.numpy.load(self._spool[block])["target_lengths"]

    def load(self, blocks: Sequence[int]) -> Encoded | None:
        """With the teacher's rows, which are nearly all of a cache's bytes."""
        return Encoded.concatenate(list(prefetch(self._load_block, blocks, self._at_once))) if blocks else None

    def _load_block(self, block: int) -> Encoded:
        arrays = safetensors.numpy.load(self._spool[block])
        rows = arrays.pop("rows", None)
        encoded = Encoded(**arrays, teacher=None)
        if self.teacher is None or rows is None:
            return encoded
        return replace(encoded, teacher=tail.take(self.teacher.cache.block_positions(self._cache_blocks[block]), rows))
