"""On a CPU, one share of the work for each core is faster than all cores meeting after every small operation."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import torch

from cache_tools.arrays import slices

_LEAST_ROWS = 96  # in each lane. With fewer, its products wait for their weights
_MOST_UNEVEN = 1.2


def lane_count(device: torch.device) -> int:
    return torch.get_num_threads() if device.type == "cpu" else 1


def divide(rows: Sequence[int], device: torch.device) -> list[list[int]]:
    """Returns each lane's items, or a single share if the items are too few or too uneven to split."""
    shares: list[list[int]] = [[] for _ in range(lane_count(device))]
    loads = [0] * len(shares)
    for at in sorted(range(len(rows)), key=lambda at: -rows[at]):
        lightest = loads.index(min(loads))
        shares[lightest].append(at)
        loads[lightest] += rows[at]
    if min(loads) < _LEAST_ROWS or max(loads) > _MOST_UNEVEN * sum(loads) / len(loads):
        return [list(range(len(rows)))]
    return list(map(sorted, shares))


def divide_rows(rows: int, device: torch.device) -> list[slice]:
    each = math.ceil(rows / lane_count(device))
    return slices(0, rows, each if each >= _LEAST_ROWS else rows)


def in_lanes[Share, T](work: Callable[[Share], T], shares: Sequence[Share]) -> list[T]:
    if len(shares) == 1:
        return [work(shares[0])]
    threads = torch.get_num_threads()
    under_way = [_pool(threads).submit(work, share) for share in shares]
    wait(under_way)  # for all of them, even if one has run out of memory
    torch.set_num_threads(threads)  # a lane's setting is also the default for threads that start later
    return [lane.result() for lane in under_way]


@cache
def _pool(lanes: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(lanes, "lane", _use_one_thread)


def _use_one_thread() -> None:
    torch.get_num_threads()  # torch sets a thread up at its first call, which would undo the next line
    torch.set_num_threads(1)
