"""Forward and backward passes as CUDA graphs.

A pass over a small batch is hundreds of short kernels, and Python takes longer to launch them than a GPU to run them.
A graph launches them all at once. It fits only the shapes that it was recorded with, so batches are filled up to
round sizes.
"""

import warnings
from collections.abc import Callable, Hashable
from dataclasses import is_dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cache_tools.arrays import Array, round_up

_LEAST_FREE_SHARE = 0.5  # of the GPU's memory. The graphs keep their own copy of a pass's working memory


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


class Replayed[Inputs]:
    """Runs `work`, and replays it as a graph for inputs of a shape that it has met before.

    Inputs are tuples and dataclasses of tensors and hashable constants. `work` must depend on nothing else that
    changes, except tensors that change in place, such as weights. The gradients that it adds to must exist already.
    """

    def __init__(self, work: Callable[[Inputs], Tensor], device: torch.device) -> None:
        self._work, self._device = work, device
        self._recordable: set[Hashable] = set()
        self.recordings: dict[Hashable, _Recording] = {}
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def __call__(self, inputs: Inputs) -> Tensor:
        leaves = _leaves(inputs)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        shape = tuple((leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        with torch.cuda.device(self._device):
            if shape not in self.recordings:
                if shape not in self._recordable or not self._has_room():
                    return self._run_and_watch(inputs, shape)
                self.recordings[shape] = self._record(inputs, tensors)
            recording = self.recordings[shape]
            torch._foreach_copy_(recording.inputs, tensors)
            recording.graph.replay()
        return recording.output.clone()  # the graphs share their memory, so the next one may overwrite it

    def _has_room(self) -> bool:
        free, total = torch.cuda.mem_get_info()
        return free > _LEAST_FREE_SHARE * total

    def _run_and_watch(self, inputs: Inputs, shape: Hashable) -> Tensor:
        """A graph cannot hold work in which Python reads a value from the GPU, as Phi-3's rotation does."""
        with warnings.catch_warnings(record=True, action="always") as caught:
            mode = torch.cuda.get_sync_debug_mode()
            torch.cuda.set_sync_debug_mode(mode or "warn")
            try:
                output = self._work(inputs)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        if not any("called a synchronizing" in str(warning.message) for warning in caught):
            self._recordable.add(shape)
        return output

    def _record(self, inputs: Inputs, tensors: list[Tensor]) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):
            # Another thread may be sending the next batch to the GPU meanwhile.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                output = self._work(inputs)
            finally:
                graph.capture_end()
        return _Recording(graph, tensors, output)


def round_size(size: int, least_step: int) -> int:
    """Rounds up by at most `least_step` or a sixteenth, whichever is more."""
    return round_up(size, max(least_step, 1 << size.bit_length() >> 5))


def filler_lengths(tokens: int, fillers: int, least_step: int) -> Array:
    """Returns the lengths, all about equal and none empty, of the sequences that bring `tokens` to a round number."""
    spare = round_size(tokens + fillers, least_step) - tokens
    return (spare + np.arange(fillers)) // fillers


def _leaves(value: Any) -> list[Any]:
    if is_dataclass(value):
        value = tuple(vars(value).values())
    return [leaf for part in value for leaf in _leaves(part)] if isinstance(value, tuple | list) else [value]
