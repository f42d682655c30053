"""The teacher's share of a precompute: pairs in, arrays and files out. It runs here, or on a worker of a cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cache_tools.arrays import Array
from cache_tools.cache import writer
from cache_tools.cache.manifest import Settings
from cache_tools.cache.tail import Positions, concatenate
from cache_tools.corpus.pairs import Pair
from teacher_server.caching.basis import fit_tail
from teacher_server.caching.compression import TailCoder, compress
from teacher_server.caching.workers import Steps
from teacher_server.model.engines.interface import Engine
from teacher_server.model.teacher import Teacher
from teacher_server.prompting.prompts import Prompt, Prompter


@dataclass(frozen=True)
class BlockWork:
    pairs: list[Pair]
    sampled: list[int]  # which of them the basis was fitted on
    sampled_states: Array | None  # theirs, if they were kept


class ShardMaker:
    def __init__(self, teacher: Teacher, settings: Settings, prompt: Prompt) -> None:
        self.teacher, self.settings = teacher, settings
        self.prompter = Prompter(teacher.checkpoint, prompt)
        self._coder: TailCoder | None = None

    def load(self) -> None:
        self.teacher.load()

    def states(self, pairs: Sequence[Pair]) -> Steps[Array]:
        """[the pairs' target positions, width]"""
        return torch.cat((yield from self._states(pairs))).float().cpu().numpy()

    def fit(self, states: Array) -> Steps[dict[str, Array]]:
        yield 0
        top_k, temperature, rank = self.settings.top_k, self.settings.temperature, self.settings.tail_rank
        fitted = self.teacher.run(lambda engine: fit_tail(engine.head, torch.tensor(states), top_k, temperature, rank))
        return {name: tensor.cpu().numpy() for name, tensor in fitted.items()}

    def shard(self, tail: Mapping[str, Array], blocks: Sequence[BlockWork], block_rows: int) -> Steps[writer.Files]:
        device = self.teacher.run(lambda engine: engine.head.weight.device)
        if self._coder is None:
            fitted = {name: torch.tensor(array) for name, array in tail.items()}
            self._coder = self.teacher.run(lambda engine: TailCoder(engine.head, fitted, self.settings.temperature))
        finished = []
        for block in blocks:
            targets = self.prompter.target_ids(block.pairs)
            lengths = list(map(len, targets))
            # The sampled pairs are always a batch of their own, so that they round alike whether kept or not.
            if block.sampled_states is None:
                sampled = yield from self._states([block.pairs[at] for at in block.sampled])
            else:
                sampled = list(torch.tensor(block.sampled_states).split([lengths[at] for at in block.sampled]))
            others = sorted(set(range(len(block.pairs))).difference(block.sampled))
            computed = yield from self._states([block.pairs[at] for at in others])
            states = dict(zip(block.sampled + others, sampled + computed, strict=True))
            hidden = torch.cat([states[at].to(device, torch.float32) for at in range(len(states))])
            finished.append((block.pairs, lengths, self._compress(hidden, np.concatenate(targets), self._coder)))
        return writer.encode_shard(finished, block_rows)

    def _states(self, pairs: Sequence[Pair]) -> Steps[list[Tensor]]:
        states = {}
        for at, hidden in self.teacher.hidden_states(self.prompter.examples(pairs), self.prompter.prefix):
            states[at] = hidden
            yield len(hidden)
        return [states[at] for at in range(len(pairs))]

    def _compress(self, hidden: Tensor, target_ids: Array, coder: TailCoder) -> Positions[Array]:
        top_k, temperature = self.settings.top_k, self.settings.temperature

        def work(engine: Engine, rows: Sequence[int]) -> Positions[Array]:
            part = slice(rows[0], rows[-1] + 1)
            return compress(engine.head, coder, hidden[part], torch.from_numpy(target_ids[part]), top_k, temperature)

        return concatenate(self.teacher.run_splitting(work, range(len(hidden))))
