"""A teacher whose weights load on first use, and whose work runs one batch at a time, in order of arrival."""

import gc
import importlib.util
import time
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import groupby

import torch
from torch import Tensor

from cache_tools.arrays import runs_within
from cache_tools.compute.device import release_freed_memory, reuse_freed_memory
from cache_tools.errors import UserError
from cache_tools.reporting import log
from teacher_server.model.cancellation import stop_if_abandoned
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.engines.interface import Engine, Example
from teacher_server.model.options import EngineOptions, TeacherIdentity

_NEVER_BATCHED_ACROSS = (768, 2048)  # tokens


class Teacher:
    def __init__(self, checkpoint: Checkpoint, options: EngineOptions) -> None:
        self.checkpoint, self._options = checkpoint, options
        self._engine: Engine | None = None
        reuse_freed_memory()
        # One thread owns the model. Its queue is first in, first out, so a short request waits one batch of a job.
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="teacher")
        self._last_used = time.monotonic()

    @property
    def identity(self) -> TeacherIdentity:
        checkpoint, is_int8 = self.checkpoint, self._options.dtype == "int8"
        return TeacherIdentity(
            checkpoint.name,
            checkpoint.revision,
            checkpoint.width,
            checkpoint.vocabulary_size,
            is_int8,
            checkpoint.is_adapted,
        )

    @property
    def loaded(self) -> bool:
        return self._engine is not None

    def load(self) -> None:
        self.run(lambda engine: None)

    def run[T](self, work: Callable[[Engine], T]) -> T:
        def in_turn() -> T:
            stop_if_abandoned()
            # Weights are mapped from their files, so even a loaded model changes if those are written over.
            self.checkpoint.require_unchanged()
            if self._engine is None:
                self._engine = _load_engine(self.checkpoint, self._options)
                try:
                    self.checkpoint.require_unchanged()
                except UserError:
                    self._close_engine()
                    raise
                gc.freeze()  # a full collection would walk all of torch and transformers, and stall every thread
            try:
                with torch.no_grad():
                    return work(self._engine)
            finally:
                self._last_used = time.monotonic()

        return self._worker.submit(copy_context().run, in_turn).result()

    def run_splitting[T, Item](self, work: Callable[[Engine, Sequence[Item]], T], items: Sequence[Item]) -> list[T]:
        """The result for all the items, or for each part if they had to be split to fit the memory."""
        try:
            return [self.run(lambda engine: work(engine, items))]
        except (RuntimeError, MemoryError) as error:
            if not isinstance(error, torch.OutOfMemoryError | MemoryError) and "allocate memory" not in str(error):
                raise
            if len(items) == 1 or not self.loaded:
                raise UserError("The teacher ran out of memory. Use a smaller one, or a larger device.") from None
        half = len(items) // 2  # outside the handler, whose traceback would keep the failed batch's tensors alive
        log.warning("Out of memory on a batch of %d: splitting it.", len(items))
        return self.run_splitting(work, items[:half]) + self.run_splitting(work, items[half:])

    def hidden_states(self, examples: Sequence[Example], prefix: tuple[int, ...]) -> Iterator[tuple[int, Tensor]]:
        """Each example's index and [target positions, width] states, as they are computed."""
        lengths = [example.tokens_after(len(prefix)) for example in examples]
        for chosen in _batches(lengths, self.run(lambda engine: engine.batch_tokens)):
            batch = [examples[at] for at in chosen]
            states = torch.cat(self.run_splitting(lambda engine, part: engine.hidden_states(part, prefix), batch))
            yield from zip(chosen, states.split([len(example.target) for example in batch]), strict=True)

    def all_hidden_states(self, examples: Sequence[Example], prefix: tuple[int, ...]) -> Tensor:
        states = dict(self.hidden_states(examples, prefix))
        return torch.cat([states[at] for at in range(len(examples))])

    def unload(self, if_idle_for: float = 0) -> None:
        def in_turn() -> None:
            if time.monotonic() - self._last_used >= if_idle_for:
                self._close_engine()

        self._worker.submit(in_turn).result()

    def _close_engine(self) -> None:
        if self._engine:
            self._engine.close()
            self._engine = None
            gc.unfreeze()
            release_freed_memory()


def _batches(lengths: Sequence[int], most_tokens: int) -> Iterator[list[int]]:
    """Similar lengths go together, because attention pads to the longest where it has no variable-length kernel."""
    by_length = sorted(range(len(lengths)), key=lengths.__getitem__)
    for _, alike in groupby(by_length, lambda at: bisect(_NEVER_BATCHED_ACROSS, lengths[at])):
        order = list(alike)
        own = [lengths[at] for at in order]
        even = sum(own) // (sum(own) // most_tokens + 1) + own[-1]  # so that the last batch is not a scrap
        yield from (order[run] for run in runs_within(own, min(most_tokens, even)))


def _load_engine(checkpoint: Checkpoint, options: EngineOptions) -> Engine:
    if options.uses_vllm:
        if importlib.util.find_spec("vllm") is None:
            raise UserError("vLLM is not installed. Install Stillhouse with its vllm extra, or use --engine torch.")
        from teacher_server.model.engines.vllm_engine import VllmEngine

        return VllmEngine(checkpoint, options)
    if options.tensor_parallel > 1:
        raise UserError("--tensor-parallel needs --engine vllm.")
    from teacher_server.model.engines.torch_engine import TorchEngine

    return TorchEngine.load(checkpoint, options)
