"""From a cache's rows to a distribution over the tokens of the model in training."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache as memoise

import numpy as np
import torch
from torch import Tensor

from cache_tools.arrays import Array
from cache_tools.cache.reader import Cache, read_basis
from cache_tools.cache.tail import Positions, TailBasis
from cache_tools.compute.products import FrozenLinear, padded_rows
from cache_tools.text.endings import fold_table, spared_positions
from trainer.config.schema import Distill

_NEVER = -1e30  # a logit with no probability. -inf would make NaN of a row that has nothing else


class TeacherMap(ABC):
    """Rebuilds only `columns`, the teacher's tokens that the model has a use for. One more column takes the rest."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._tables: dict[str, Array] = {}
        self._on_device = memoise(self._load_tables)

    @abstractmethod
    def align(self, target: str, teacher_ids: Sequence[int], own_ids: Sequence[int]) -> tuple[list[int], list[int]]:
        """For each of the model's target tokens: the teacher's position that predicts it, and the kind of alignment."""

    @abstractmethod
    def _convert(
        self, probs: Tensor, alignment_kinds: Tensor, gold: Tensor, own_probs: Tensor, tables: dict[str, Tensor]
    ) -> Tensor:
        """[rows, columns + 1] -> [rows, the model's tokens], not yet normalised."""

    def probs(
        self,
        rows: Positions[Tensor],
        alignment_kinds: Tensor,
        gold: Tensor,
        own_probs: Tensor,
        distill: Distill,
        dtype: torch.dtype = torch.float32,
    ) -> Tensor:
        """Temperature, then mapping, then pruning. A row with no teacher, or with nothing kept, is all zeros."""
        tables, tail = self._on_device(gold.device, dtype)
        top_columns = tables["column_of"][rows.top_ids]
        if distill.tail:
            row_numbers = torch.arange(len(gold), device=gold.device)
            logits = tail.logits(rows, row_numbers, top_columns)
        else:
            logits = own_probs.new_full((len(gold), len(tail.bias)), _NEVER)
            logits.scatter_(1, top_columns, rows.top_log_probs)
        logits[:, -1] = _NEVER / 2  # takes everything only where no column has anything
        if (sharpening := self.cache.manifest.settings.temperature / distill.temperature) != 1:
            logits *= sharpening
        probs = self._convert(logits.softmax(dim=1), alignment_kinds.clamp(min=0), gold, own_probs, tables)
        return probs.mul_(((alignment_kinds >= 0) / probs.sum(dim=1).clamp(min=1e-30))[:, None])

    def _load_tables(self, device: torch.device, dtype: torch.dtype) -> tuple[dict[str, Tensor], TailBasis[Tensor]]:
        tables = {name: torch.tensor(table, device=device) for name, table in self._tables.items()}
        product = FrozenLinear(basis := tables.pop("basis").to(dtype), wide=True)
        return tables, TailBasis(
            basis, tables["bias"], self._cap, lambda codes: product(padded_rows(codes))[: len(codes)].float()
        )

    def _use_columns(self, columns: Array) -> Array:
        """Returns the column of each of the teacher's tokens."""
        column_of = np.full(self.cache.manifest.vocabulary_size, len(columns))
        column_of[columns] = np.arange(len(columns))
        tail, rows = read_basis(self.cache.ledger), np.append(columns, 0)
        self._cap = tail.cap
        self._tables |= {"column_of": column_of, "basis": tail.basis[rows], "bias": tail.bias[rows]}
        return column_of

    def _folds(self, eos_id: int) -> Array:
        manifest, spelled = self.cache.manifest, self.cache.tokenizer.token_bytes
        return fold_table(spelled, manifest.vocabulary_size, manifest.closing, manifest.stop_ids, eos_id)

    def _spared(self, teacher_ids: Sequence[int]) -> int:
        return spared_positions(self.cache.tokenizer.token_bytes, self.cache.manifest.closing, teacher_ids)
