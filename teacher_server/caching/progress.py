"""How far a precompute has come, and the bar that shows it for local and remote runs alike."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from cache_tools.reporting import format_bytes, progress_bar


@dataclass(frozen=True)
class Progress:
    positions_done: int
    positions: int
    projected_bytes: int | None  # known once a shard is written


def show_progress(updates: Iterable[Progress]) -> None:
    iterator = iter(updates)
    if (first := next(iterator, None)) is None:
        return
    with progress_bar(
        desc="caching", total=first.positions, initial=first.positions_done, unit=" positions", smoothing=0
    ) as bar:
        for progress in chain([first], iterator):
            if progress.projected_bytes:
                bar.set_postfix_str(f"cache ≈ {format_bytes(progress.projected_bytes)}", refresh=False)
            bar.update(progress.positions_done - bar.n)
