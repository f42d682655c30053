"""On a CPU, one share of a batch for each core is faster than all cores meeting after every small operation."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from teacher_server.engines.interface import Example

_LEAST_EXAMPLES = 3  # in each lane. With fewer, a lane's matrices are too small and the shares too uneven


class Lanes:
    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, "lane", _use_one_thread)

    def hidden_states(self, forward: Callable[[Sequence[Example]], Tensor], examples: Sequence[Example]) -> Tensor:
        if self.count == 1 or len(examples) < _LEAST_EXAMPLES * self.count:
            return forward(examples)
        # Batches come sorted by length, so dealing them out gives each lane about the same work.
        shares = [examples[lane :: self.count] for lane in range(self.count)]
        results = list(self._pool.map(forward, shares))
        torch.set_num_threads(self.count)  # a lane's setting is also the default for threads that start later
        states = [
            result.split([len(one.target) for one in share]) for result, share in zip(results, shares, strict=True)
        ]
        return torch.cat([states[at % self.count][at // self.count] for at in range(len(examples))])


def _use_one_thread() -> None:
    torch.get_num_threads()  # torch sets a thread up at its first call, which would undo the next line
    torch.set_num_threads(1)
