"""Reading ahead, so that the round trips to a remote store overlap."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def prefetch[Item, T](work: Callable[[Item], T], items: Iterable[Item], at_once: int) -> Iterator[T]:
    """`map`, with so many results under way. `Executor.map` would start every item, and hold every result."""
    if at_once == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(at_once) as pool:
        under_way: deque[Future[T]] = deque()
        for item in items:
            under_way.append(pool.submit(work, item))
            if len(under_way) == at_once:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
