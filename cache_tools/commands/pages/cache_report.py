"""`logit-cache report`: how sure the teacher is of a corpus, and which pairs it doubts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from cache_tools.arrays import Array
from cache_tools.cache.likelihood import PairLosses, highest, length_groups
from cache_tools.cache.reader import Cache
from cache_tools.commands.pages.page import new_chart, write_page
from cache_tools.corpus.reader import seeded_sample
from cache_tools.storage.prefetch import prefetch

_MASS_BLOCKS = 256  # about a million positions
_LENGTH_GROUPS = 12


@dataclass(frozen=True)
class CacheReport:
    mass_by_k: list[float]  # the mean probability of the top 1, 2, ... k, at the cache's temperature
    gold_in_top_k: float
    loss: float
    loss_by_length: list[dict[str, float]]
    least_likely: list[dict[str, Any]]

    @classmethod
    def of(cls, cache: Cache, worst: int) -> Self:
        scores = PairLosses.of(cache)
        losses, lengths, numbers = scores.losses, scores.lengths, highest(scores.suspicion, worst).tolist()
        pairs, shown = cache.pairs(numbers), {"loss": losses, "excess": scores.excess, "suspicion": scores.suspicion}
        return cls(
            *_top_k_figures(cache),
            loss=float(np.average(losses, weights=lengths)),
            loss_by_length=_by_length(losses, lengths),
            least_likely=[
                {"pair": at, **{name: float(values[at]) for name, values in shown.items()}, **pairs[at]._asdict()}
                for at in numbers
            ],
        )

    def write_html(self, cache: Cache, out: Path) -> None:
        mass_chart, axes = new_chart("likeliest tokens", "share of the probability")
        axes.plot(range(1, len(self.mass_by_k) + 1), self.mass_by_k, marker=".")
        axes.set_ylim(0, 1)
        length_chart, axes = new_chart("target tokens", "loss, nats a token")
        axes.plot(*([group[key] for group in self.loss_by_length] for key in ("tokens", "loss")), marker="o")
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        about = {"name": cache.ledger.root, "manifest": cache.manifest, "settings": cache.manifest.settings}
        charts = {"mass_chart": mass_chart, "length_chart": length_chart}
        write_page(out, "cache_tools.commands.pages", "cache_report.html", report=self, **about, **charts)


def _top_k_figures(cache: Cache) -> tuple[list[float], float]:
    def sums(block: int) -> Array:
        rows = slice(cache.plan.block_positions[block])
        gold, ids, log_probs = (
            cache.block_column(block, name)[rows] for name in ("target_ids", "top_ids", "top_log_probs")
        )
        return np.append(np.exp(log_probs).sum(axis=0, dtype=np.float64).cumsum(), (ids == gold[:, None]).sum())

    blocks = seeded_sample(cache.plan.blocks, _MASS_BLOCKS)
    means = (
        np.sum(list(prefetch(sums, blocks, cache.ledger.root.at_once)), axis=0)
        / cache.plan.block_positions[blocks].sum()
    )
    return means[:-1].tolist(), float(means[-1])


def _by_length(losses: Array, lengths: Array) -> list[dict[str, float]]:
    return [
        {"tokens": float(lengths[members].mean()), "pairs": len(members), "loss": float(losses[members].mean())}
        for members in length_groups(lengths, _LENGTH_GROUPS)
    ]
