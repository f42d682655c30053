"""The one routine that fills a cache, for the command, the service and the cluster. It plans and commits."""

from array import array
from collections.abc import Generator, Iterable, Iterator
from dataclasses import asdict
from functools import partial
from itertools import groupby

import numpy as np

from cache_tools.arrays import Array
from cache_tools.cache import writer
from cache_tools.cache.codec import read_chunk
from cache_tools.cache.drafts import Drafts
from cache_tools.cache.manifest import Manifest
from cache_tools.cache.plan import Plan
from cache_tools.cache.records import Ledger
from cache_tools.cache.verify import shard_sizes
from cache_tools.corpus.held_out import HeldOutSentences
from cache_tools.corpus.pairs import Corpus, Pair, Skipped, batched
from cache_tools.corpus.reader import seeded_sample
from cache_tools.errors import UserError, refuse_changes
from cache_tools.reporting import log
from cache_tools.storage.locations import Location, open_folder
from teacher_server.caching.basis import TAIL_ARRAYS
from teacher_server.caching.progress import Progress
from teacher_server.caching.request import CacheRequest, cache_settings
from teacher_server.caching.shard_maker import BlockWork, ShardMaker
from teacher_server.caching.workers import ThisProcess, Workers, WorkItem
from teacher_server.model.head import LogitTransform
from teacher_server.model.teacher import Teacher
from teacher_server.prompting.prompts import Prompt
from teacher_server.prompting.shots import choose_shots

FIT_POSITIONS = 16384


class Precompute:
    """Constructing it checks and plans the job without the weights. `run` does the work."""

    def __init__(self, teacher: Teacher, corpus: Corpus, request: CacheRequest, out: Location) -> None:
        self._teacher, self._out = teacher, open_folder(out)
        self._settings = settings = cache_settings(teacher.identity, request, corpus.digest)
        self._ledger = writer.resume(self._out, settings)
        if self._ledger:
            prompt = Prompt.of_cache(self._ledger.manifest)
        else:
            prompt = Prompt.for_settings(settings, choose_shots(corpus, settings.shots))
        self.maker = ShardMaker(teacher, settings, prompt)
        self._prompter = self.maker.prompter
        self.skipped = Skipped()
        lengths = array("I")
        self._corpus = Corpus(self._fitting_pairs(corpus, lengths), corpus.name)
        if not self._corpus:
            raise UserError(f"Every pair of {corpus.name} is too long. Skipped {self.skipped.describe(5)[0]}")
        self._plan = Plan.for_lengths(np.asarray(lengths))
        self._positions = int(self._plan.block_positions.sum())
        self._fit_pairs: list[int] = (
            read_chunk(self._ledger.setup, "fit_pairs").tolist() if self._ledger else self._choose_fit_pairs()
        )
        self._sampled = {block: list(pairs) for block, pairs in groupby(self._fit_pairs, self._plan.block_of)}
        self._drafts = Drafts(self._out, settings, teacher.checkpoint.width)
        self._done = self.shards_written = 0
        self._stored_bytes = self._stored_positions = self._setup_bytes = 0

    def run(self, workers: Workers | None = None) -> Iterator[Progress]:
        """Yields often, and can be abandoned at any yield."""
        workers = workers or ThisProcess(self.maker)
        ledger = self._ledger or (yield from self._start(workers))
        self._require_same_origins(ledger)
        # More than one round only if another run withdrew a record meanwhile.
        while missing := writer.withdraw_damaged(ledger):
            self._require_same_plan(ledger)
            workers.start()
            self._count_stored(ledger, missing)
            yield self._progress()
            tail = workers.shared({name: read_chunk(ledger.setup, name) for name in TAIL_ARRAYS})
            items = (self._shard_item(ledger, shard, tail) for shard in missing if not ledger.is_recorded(shard))
            yield from self._follow(workers, items)
            if not ledger.unrecorded():
                break
        writer.remove_stale(ledger)
        self._count_stored(ledger, [])
        yield self._progress()

    def _fitting_pairs(self, corpus: Corpus, lengths: array[int]) -> Iterator[Pair]:
        for pairs in batched(corpus, 1024):
            for pair, example in zip(pairs, self._prompter.examples(pairs), strict=True):
                if excess := self._prompter.excess(example):
                    self.skipped.add(excess, pair.line)
                else:
                    lengths.append(len(example.target))
                    yield pair

    def _choose_fit_pairs(self) -> list[int]:
        """A student's embeddings start from the basis, so it is not fitted on held-out pairs."""
        held_out, count = HeldOutSentences(self._corpus), -(-FIT_POSITIONS * len(self._corpus) // self._positions)
        sample = seeded_sample(len(self._corpus), count, "basis")
        return [index for index in sample if self._corpus[index] not in held_out] or sample

    def _require_same_plan(self, ledger: Ledger) -> None:
        """A newer Stillhouse or transformers could render or plan the same settings differently."""
        self._prompter.require_same_as(ledger.manifest, self._out)
        planned = self._manifest().to_record()["manifest"]
        compared = {key: planned[key] for key in ("eos_id", "pairs", "positions", "block_rows", "shard_blocks")}
        remedy = "Continue it with the versions that began it, or use a new --out."
        refuse_changes(self._out, asdict(ledger.manifest), compared, remedy)

    def _require_same_origins(self, ledger: Ledger) -> None:
        stored, found = ledger.manifest.synthetic_pairs, self._corpus.synthetic_pairs
        if ledger.manifest.format_version > 1:
            refuse_changes(self._out, {"synthetic_pairs": stored}, {"synthetic_pairs": found}, "Use a new --out.")
        elif found:
            log.warning("%s has format 1, which cannot say that pairs are synthetic. Set tagged: true.", self._out)

    def _start(self, workers: Workers) -> Generator[Progress, None, Ledger]:
        """Fit the basis, and commit it with the manifest and the plan."""
        workers.start()  # so that loading does not count against the rate
        writer.write_group_markers(self._out)
        states = self._drafted(self._sampled)
        self._done = sum(map(len, states.values()))
        yield self._progress()

        def keep(block: int, computed: Array) -> None:
            states[block] = computed
            self._drafts.write(self._sampled[block], computed)

        items = (
            WorkItem(ShardMaker.states, ([self._corpus[index] for index in pairs],), partial(keep, block))
            for block, pairs in self._sampled.items()
            if block not in states
        )
        yield from self._follow(workers, items)
        sample, tail = np.concatenate([states.pop(block) for block in self._sampled]), dict[str, Array]()
        yield from self._follow(workers, [WorkItem(ShardMaker.fit, (sample,), tail.update)])
        files = writer.encode_setup(self._plan, tail, self._prompter.target_tokenizer.definition, self._fit_pairs)
        return writer.commit_setup(self._out, self._manifest(), files)

    def _shard_item(self, ledger: Ledger, shard: int, tail: object) -> WorkItem:
        def keep(files: writer.Files) -> None:
            writer.commit_shard(ledger, shard, files)
            self.shards_written += 1
            self._stored_bytes += sum(map(len, files.values()))
            self._stored_positions += self._positions_of(shard)

        blocks = []
        for block in self._plan.blocks_of(shard):
            indices, sampled = self._plan.pairs_of(block), self._sampled.get(block, [])
            pairs = [self._corpus[index] for index in indices]
            if ledger.manifest.format_version == 1:  # it has no origins, and must not gain them for only some pairs
                pairs = [pair._replace(origin="real") for pair in pairs]
            blocks.append(BlockWork(pairs, [index - indices.start for index in sampled], self._drafts.read(sampled)))
        return WorkItem(ShardMaker.shard, (tail, blocks, self._plan.block_rows), keep)

    def _follow(self, workers: Workers, items: Iterable[WorkItem]) -> Iterator[Progress]:
        for positions in workers.do(items):
            self._done += positions
            yield self._progress()

    def _drafted(self, blocks: Iterable[int]) -> dict[int, Array]:
        found = ((block, self._drafts.read(self._sampled.get(block, []))) for block in blocks)
        return {block: states for block, states in found if states is not None}

    def _positions_of(self, shard: int) -> int:
        return int(self._plan.block_positions[self._plan.blocks_of(shard)].sum())

    def _count_stored(self, ledger: Ledger, missing: list[int]) -> None:
        sizes = shard_sizes(ledger)
        self._setup_bytes, self._stored_bytes = ledger.setup.size, sum(sizes.values())
        self._stored_positions = sum(map(self._positions_of, sizes))
        drafted = self._drafted(block for shard in missing for block in self._plan.blocks_of(shard))
        self._done = self._stored_positions + sum(map(len, drafted.values()))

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
            shot_pool=[[shot.source, shot.target] for shot in prompter.prompt.shot_pool],
            closing=prompter.closing,
            eos_id=prompter.eos_id,
            stop_ids=prompter.stop_ids,
            vocabulary_size=checkpoint.vocabulary_size,
            pairs=len(self._corpus),
            positions=self._positions,
            block_rows=plan.block_rows,
            shard_blocks=plan.shard_blocks,
            shards=plan.shards,
            language_names=prompter.prompt.language_names,
            logit_cap=LogitTransform.of_config(checkpoint.config).cap,
            synthetic_pairs=self._corpus.synthetic_pairs,
        )
