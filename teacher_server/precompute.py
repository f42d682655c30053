"""The one routine that fills a cache, for the command and for the service."""

from array import array
from collections.abc import Generator, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cache_tools.arrays import Array
from cache_tools.cache import writer
from cache_tools.cache.codec import read_chunk
from cache_tools.cache.manifest import Manifest
from cache_tools.cache.plan import Plan
from cache_tools.cache.reader import read_basis
from cache_tools.cache.records import Ledger
from cache_tools.cache.tail import Positions, concatenate
from cache_tools.corpus.pairs import Corpus, Pair, Skipped, batched
from cache_tools.corpus.reader import seeded_sample
from cache_tools.errors import UserError, refuse_changes
from teacher_server.basis import fit_tail
from teacher_server.engines.interface import Engine
from teacher_server.head import TailCoder, compress
from teacher_server.options import CacheRequest, cache_settings
from teacher_server.progress import Progress
from teacher_server.prompts import Prompter, choose_shots
from teacher_server.teacher import Teacher

FIT_POSITIONS = 16384
_CODER_ARRAYS = ("mean", "projection", "curvature")


class Precompute:
    """Constructing it checks and plans the job without the weights. `run` does the work."""

    def __init__(self, teacher: Teacher, corpus: Corpus, request: CacheRequest, out: Path) -> None:
        self._teacher, self._out = teacher, out
        self._settings = settings = cache_settings(teacher.checkpoint.identity, request, corpus.digest)
        self._ledger = writer.resume(out, settings)
        self._shot_pool = choose_shots(corpus, settings.shots)
        self._prompter = Prompter.for_cache(teacher.checkpoint, settings, self._shot_pool)
        self.skipped = Skipped()
        lengths = array("I")
        self._corpus = Corpus(self._fitting_pairs(corpus, lengths), corpus.name)
        if not self._corpus:
            raise UserError(f"Every pair of {corpus.name} is too long. Skipped {self.skipped.describe(5)[0]}")
        self._plan = Plan.for_lengths(np.asarray(lengths))
        self._positions = int(self._plan.block_positions.sum())
        if self._ledger:  # a newer Stillhouse or transformers could render or plan the same settings differently
            stored, planned = asdict(self._ledger.manifest), asdict(self._manifest())
            del planned["settings"], planned["licence"]
            refuse_changes(out, stored, planned, "Continue it with the versions that began it, or use a new --out.")
        self._fit_pairs = seeded_sample(len(lengths), -(-FIT_POSITIONS * len(lengths) // self._positions), "basis")
        self._fit_states: dict[int, Tensor] = {}  # kept from the fit, so that no pair goes through the teacher twice
        self._done = self.shards_written = 0
        self._stored_bytes = self._stored_positions = self._setup_bytes = 0

    def run(self) -> Iterator[Progress]:
        """Yields often, and can be abandoned at any yield."""
        ledger = self._ledger or (yield from self._start())
        coder = None
        # More than one round only if another run withdrew a record meanwhile.
        while missing := writer.withdraw_damaged(ledger):
            self._count_stored(ledger, set(missing))
            yield self._progress()
            coder = coder or self._teacher.run(lambda engine: _read_coder(ledger, engine))
            for shard in missing:
                if not ledger.record_path(shard).exists():
                    yield from self._fill(ledger, shard, coder)
            if not ledger.unrecorded():
                break
        writer.sweep(ledger)
        self._count_stored(ledger, set())
        yield self._progress()

    def _fitting_pairs(self, corpus: Corpus, lengths: "array[int]") -> Iterator[Pair]:
        for pairs in batched(corpus, 1024):
            for pair, example in zip(pairs, self._prompter.examples(pairs), strict=True):
                if excess := self._prompter.excess(example):
                    self.skipped.add(excess, pair.line)
                else:
                    lengths.append(len(example.target))
                    yield pair

    def _start(self) -> Generator[Progress, None, Ledger]:
        """Fit the basis, and commit it with the manifest and the plan."""
        self._teacher.load()  # so that loading does not count against the rate
        yield self._progress()
        for block in sorted({self._plan.block_of(index) for index in self._fit_pairs}):
            self._fit_states |= yield from self._states(self._fit_pairs_in(block))
        hidden = torch.cat([self._fit_states[index] for index in self._fit_pairs])
        settings = self._settings
        coder = self._teacher.run(
            lambda engine: fit_tail(engine.head, hidden, settings.top_k, settings.temperature, settings.tail_rank)
        )
        arrays = {name: getattr(coder, name) for name in _CODER_ARRAYS}
        arrays |= {"basis": coder.tail.basis.half(), "bias": coder.tail.bias}
        tail = {name: tensor.cpu().numpy() for name, tensor in arrays.items()}
        files = writer.encode_setup(self._plan, tail, self._teacher.checkpoint.tokenizer.definition, self._fit_pairs)
        return writer.commit_setup(self._out, self._manifest(), files)

    def _fill(self, ledger: Ledger, shard: int, coder: TailCoder) -> Iterator[Progress]:
        blocks = []
        for block in self._plan.blocks_of(shard):
            indices, sampled = self._plan.pairs_of(block), self._fit_pairs_in(block)
            # The sampled pairs are always a batch of their own, so a resumed run rounds exactly as the first did.
            if sampled and sampled[0] in self._fit_states:
                states = {index: self._fit_states.pop(index) for index in sampled}
            else:
                states = yield from self._states(sampled)
            states |= yield from self._states([index for index in indices if index not in states])
            pairs = [self._corpus[index] for index in indices]
            blocks.append(self._compress(pairs, torch.cat([states[index] for index in indices]), coder))
        files = writer.encode_shard(blocks, self._plan.block_rows)
        writer.commit_shard(ledger, shard, files)
        self.shards_written += 1
        self._stored_bytes += sum(map(len, files.values()))
        self._stored_positions += self._positions_of(shard)
        yield self._progress()

    def _states(self, indices: Sequence[int]) -> Generator[Progress, None, dict[int, Tensor]]:
        states = {}
        examples = self._prompter.examples([self._corpus[index] for index in indices])
        for at, hidden in self._teacher.hidden_states(examples, self._prompter.prefix):
            states[indices[at]] = hidden
            self._done += len(hidden)
            yield self._progress()
        return states

    def _compress(self, pairs: list[Pair], hidden: Tensor, coder: TailCoder) -> writer.Block:
        targets = self._prompter.target_ids(pairs)
        target_ids = torch.from_numpy(np.concatenate(targets))
        top_k, temperature = self._settings.top_k, self._settings.temperature

        def work(engine: Engine, rows: Sequence[int]) -> Positions[Array]:
            part = slice(rows[0], rows[-1] + 1)
            return compress(engine.head, coder, hidden[part], target_ids[part], top_k, temperature)

        positions = concatenate(self._teacher.run_splitting(work, range(len(hidden))))
        return pairs, [len(target) for target in targets], positions

    def _fit_pairs_in(self, block: int) -> list[int]:
        pairs = self._plan.pairs_of(block)
        return [index for index in self._fit_pairs if index in pairs]

    def _positions_of(self, shard: int) -> int:
        return int(self._plan.block_positions[self._plan.blocks_of(shard)].sum())

    def _count_stored(self, ledger: Ledger, missing: set[int]) -> None:
        stored = [shard for shard in range(self._plan.shards) if shard not in missing]
        self._setup_bytes = ledger.setup.size
        self._stored_bytes = sum(ledger.shard(shard).size for shard in stored)
        self._stored_positions = sum(map(self._positions_of, stored))
        self._done = self._stored_positions + sum(map(len, self._fit_states.values()))

    def _progress(self) -> Progress:
        projected = None
        if self._stored_positions:
            projected = self._setup_bytes + self._stored_bytes * self._positions // self._stored_positions
        return Progress(min(self._done, self._positions), self._positions, projected)

    def _manifest(self) -> Manifest:
        checkpoint, prompter, plan = self._teacher.checkpoint, self._prompter, self._plan
        return Manifest(
            self._settings,
            licence=checkpoint.licence,
            rendered_prompt=prompter.rendered,
            shot_pool=[[shot.source, shot.target] for shot in self._shot_pool],
            closing=prompter.closing,
            eos_id=prompter.eos_id,
            stop_ids=prompter.stop_ids,
            vocabulary_size=checkpoint.vocabulary_size,
            pairs=len(self._corpus),
            positions=self._positions,
            block_rows=plan.block_rows,
            shard_blocks=plan.shard_blocks,
            shards=plan.shards,
        )


def _read_coder(ledger: Ledger, engine: Engine) -> TailCoder:
    def load(stored: Array) -> Tensor:
        return torch.tensor(stored, device=engine.head.weight.device)

    mean, projection, curvature = (load(read_chunk(ledger.setup, name)) for name in _CODER_ARRAYS)
    return TailCoder(mean, projection, curvature, read_basis(ledger).map(load))
