"""One source of training pairs, encoded once and then kept on disk by block."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from cache_tools.arrays import Array
from cache_tools.cache import tail
from cache_tools.errors import UserError
from cache_tools.reporting import log
from cache_tools.storage.prefetch import prefetch
from cache_tools.storage.spool import Spool
from trainer.data.encoded import NO_TEACHER, Encoded
from trainer.data.sources import Source
from trainer.distill.teacher_map import TeacherMap
from trainer.models.family import Trainable
from trainer.training.encoding import EncodedBlock, encode_blocks


class Task:
    def __init__(
        self, source: Source, family: Trainable, teacher: TeacherMap | None, max_tokens: int, scratch: Path
    ) -> None:
        self.source, self.direction, self.teacher = source, source.direction, teacher
        self.start_id = family.start_id(source.direction)
        self._at_once = teacher.cache.ledger.root.at_once if teacher else 1
        self.pieces, self.max_tokens = family.pieces(), max_tokens
        self._spool = Spool(scratch)
        self._cache_blocks: list[int] = []
        counts = list(map(self._store, encode_blocks(source, family, teacher, max_tokens)))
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

    def _store(self, block: EncodedBlock) -> tuple[int, int, int, int]:
        """Returns the block's numbers of pairs, target tokens, source tokens and distilled tokens."""
        pairs = block.pairs
        arrays = {field.name: getattr(pairs, field.name) for field in fields(pairs)} | {"rows": block.teacher_rows}
        self._spool.append(safetensors.numpy.save({name: one for name, one in arrays.items() if one is not None}))
        self._cache_blocks.append(block.number)
        distilled = 0 if pairs.alignment_kinds is None else int((pairs.alignment_kinds != NO_TEACHER).sum())
        return len(pairs), len(pairs.target_ids), len(pairs.source_ids), distilled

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
