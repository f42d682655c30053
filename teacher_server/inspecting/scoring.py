"""The teacher's exact view of a few pairs, with no cache."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch

from cache_tools.arrays import boundaries
from cache_tools.corpus.pairs import Pair
from cache_tools.errors import UserError
from teacher_server.model.engines.interface import Engine
from teacher_server.model.teacher import Teacher
from teacher_server.prompting.prompts import Prompter


def score_pairs(
    teacher: Teacher, prompter: Prompter, pairs: Sequence[Pair], top_k: int, temperature: float
) -> list[dict[str, list[Any]]]:
    examples = prompter.examples(pairs)
    for pair, example in zip(pairs, examples, strict=True):
        if excess := prompter.excess(example):
            raise UserError(f"Pair {pair.line} is past a limit: {excess}.")
    hidden = teacher.all_hidden_states(examples, prompter.prefix)
    ids = [token for example in examples for token in example.target]

    def columns(engine: Engine) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {"gold_log_probs": [], "top_log_probs": [], "top_ids": []}
        for rows, logits in engine.head.logits(hidden, top_k):
            gold = logits.log_softmax(dim=1).gather(1, torch.tensor(ids[rows], device=logits.device)[:, None])[:, 0]
            top = (logits / temperature).log_softmax(dim=1).topk(min(top_k, logits.shape[1]))
            for column, values in zip(found.values(), (gold, *top), strict=True):
                column += values.tolist()
        return found

    table: dict[str, list[Any]] = teacher.run(columns)
    table |= {"target_ids": ids, "tokens": list(map(teacher.checkpoint.tokenizer.label, ids))}
    edges = boundaries([len(example.target) for example in examples])
    return [{name: column[start:stop] for name, column in table.items()} for start, stop in pairwise(edges)]
