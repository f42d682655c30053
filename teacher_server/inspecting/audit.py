"""How far a cache is from the live teacher."""

import random
from dataclasses import dataclass

import torch

from cache_tools.cache import tail
from cache_tools.cache.reader import Cache
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError
from teacher_server.model.engines.interface import Engine
from teacher_server.model.teacher import Teacher
from teacher_server.prompting.prompts import Prompt, Prompter

_MOST_TOP_K_ERROR = 0.1  # an int8 teacher's is about 0.03


@dataclass(frozen=True)
class Audit:
    pairs: int
    positions: int
    unseen_by_basis: bool  # false only when the basis was fitted on the whole corpus
    temperature: float
    total_variation: float
    total_variation_max: float
    kl: float  # KL(live ‖ cached), in nats
    top_k_only_total_variation: float  # of the same top k, renormalised, with no tail
    top_1_agreement: float
    stored_top_k_error: float  # the total variation within the top k, which the cache stores exactly

    def describe(self) -> str:
        fitted = "not fitted" if self.unseen_by_basis else "fitted"
        return (
            f"{self.positions:,} positions of {self.pairs} pairs that the basis was {fitted} on, "
            f"at τ={self.temperature:g}\n"
            f"total variation   {self.total_variation:.4f} (worst position {self.total_variation_max:.4f})\n"
            f"  without a tail  {self.top_k_only_total_variation:.4f}\n"
            f"KL                {self.kl:.4f} nats\n"
            f"same first token  {self.top_1_agreement:.1%}"
        )

    def require_match(self) -> None:
        if self.stored_top_k_error > _MOST_TOP_K_ERROR:
            raise UserError(
                f"The cache does not hold this teacher's predictions: its top k are off by a total variation of "
                f"{self.stored_top_k_error:.2f}, where rounding explains at most {_MOST_TOP_K_ERROR}. Make it again."
            )


def audit_cache(cache: Cache, teacher: Teacher, pairs: int, temperature: float) -> Audit:
    settings = cache.manifest.settings
    if teacher.checkpoint.revision != settings.revision:
        raise UserError(
            f"The cache was made with revision {settings.revision} of {settings.teacher}, "
            f"and {teacher.checkpoint.name} is {teacher.checkpoint.revision}."
        )
    # The basis flatters the pairs that it was fitted on, so those are used only if there are no others.
    fitted = set(cache.fit_pairs.tolist())
    candidates = random.Random("audit").sample(range(len(cache)), min(len(cache), pairs + len(fitted)))
    unseen = [index for index in candidates if index not in fitted]
    sample = [cache[index] for index in sorted((unseen or candidates)[:pairs])]

    prompter = Prompter(teacher.checkpoint, Prompt.of_cache(cache.manifest))
    prompter.require_same_as(cache.manifest, cache.ledger.root)
    examples = prompter.examples([Pair(pair.line, pair.source, pair.target) for pair in sample])
    hidden = teacher.all_hidden_states(examples, prompter.prefix)
    positions = tail.concatenate([pair.positions for pair in sample])

    def distances(engine: Engine) -> torch.Tensor:
        measured = []
        for rows, logits in engine.head.logits(hidden, settings.top_k):
            live = (logits.cpu() / temperature).log_softmax(dim=1)
            cached = torch.from_numpy(tail.log_probs(cache.basis, positions[rows], settings.temperature / temperature))
            top_ids = torch.from_numpy(positions.top_ids[rows]).long()
            top_only = torch.zeros_like(live).scatter_(1, top_ids, cached.gather(1, top_ids).softmax(dim=1))
            live_top = logits.cpu().gather(1, top_ids) / settings.temperature
            stored_top = torch.from_numpy(positions.top_log_probs[rows])
            columns = [
                (live.exp() - cached.exp()).abs().sum(dim=1) / 2,
                (live.exp() * (live - cached)).sum(dim=1),
                (live.exp() - top_only).abs().sum(dim=1) / 2,
                (live.argmax(dim=1) == top_ids[:, 0]).float(),
                (live_top.softmax(dim=1) - stored_top.softmax(dim=1)).abs().sum(dim=1) / 2,
            ]
            measured.append(torch.stack(columns, dim=1))
        return torch.cat(measured)

    table = teacher.run(distances)
    distance, *other_means = table.mean(dim=0).tolist()
    return Audit(len(sample), len(table), bool(unseen), temperature, distance, float(table[:, 0].max()), *other_means)
