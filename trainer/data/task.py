"""One source of training pairs, tokenised and aligned with its teacher once, then kept on disk by block."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from cache_tools.console import log
from cache_tools.corpus.pairs import Skipped
from cache_tools.errors import UserError
from cache_tools.spool import Spool
from trainer.data.encoded import NO_TEACHER, Encoded
from trainer.data.sources import Source, SourceBlock
from trainer.models.family import Family


class Task:
    def __init__(self, source: Source, family: Family, distil: bool, max_tokens: int, scratch: Path) -> None:
        self.source, self.direction = source, source.direction
        self.start_id = family.start_id(source.direction)
        self.teacher = family.teacher_map(source.cache, source.direction) if distil and source.cache else None
        self._spool = Spool(scratch)
        self._cache_blocks: list[int] = []
        counts, skipped = [], Skipped()
        for block in source.blocks():
            sources, targets = family.encode(block.pairs, source.direction)
            fits = [max(len(one), len(other)) <= max_tokens for one, other in zip(sources, targets, strict=True)]
            kept = [at for at, fit in enumerate(fits) if fit]
            for at in (at for at, fit in enumerate(fits) if not fit):
                skipped.add(f"over max_tokens, {max_tokens}", block.pairs[at].line)
            if kept:
                counts.append(self._store(block, kept, [sources[at] for at in kept], [targets[at] for at in kept]))
        skipped.warn(source.name)
        if not counts:
            raise UserError(f"{source.name} has no pairs left to train on, once held-out and overlong ones are gone.")
        self.block_pairs, self.block_tokens, source_tokens, distilled = np.array(counts).T
        self.pairs, self.tokens = int(self.block_pairs.sum()), int(self.block_tokens.sum())
        self.length_ratio = self.tokens / int(source_tokens.sum())
        self.distilled_share = int(distilled.sum()) / self.tokens
        teaching = f", {self.distilled_share:.1%} of them distilled" if self.teacher else ""
        log.info("%s: %s pairs, %s target tokens%s", source.name, f"{self.pairs:,}", f"{self.tokens:,}", teaching)

    def _store(
        self, block: SourceBlock, kept: list[int], sources: list[list[int]], targets: list[list[int]]
    ) -> tuple[int, int, int, int]:
        encoded = Encoded.of(sources, targets)
        arrays = {name: array for name, array in vars(encoded).items() if array is not None}
        distilled = 0
        if self.teacher:
            teacher_ids = self.teacher.cache.block_column(block.number, "target_ids")
            rows, modes = [], []
            for at, target in zip(kept, targets, strict=True):
                own_rows = block.teacher_rows[at]
                positions, own_modes = self.teacher.align(
                    block.pairs[at].target, teacher_ids[own_rows].tolist(), target
                )
                rows.append(own_rows[positions])
                modes += own_modes
            arrays |= {"rows": np.concatenate(rows).astype(np.int32), "modes": np.array(modes, np.int8)}
            distilled = len(modes) - modes.count(NO_TEACHER)
        self._spool.append(safetensors.numpy.save(arrays))
        self._cache_blocks.append(block.number)
        return len(encoded), len(encoded.target_ids), len(encoded.source_ids), distilled

    def load(self, block: int) -> Encoded:
        arrays = safetensors.numpy.load(self._spool[block])
        rows = arrays.pop("rows", None)
        encoded = Encoded(**arrays, teacher=None)
        if self.teacher is None:
            return encoded
        return replace(encoded, teacher=self.teacher.cache.block_positions(self._cache_blocks[block])[rows])
