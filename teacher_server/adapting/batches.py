"""The batches that a teacher is adapted on. Each has one prompt and one direction, and so one shared prefix."""

import random
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

from cache_tools.corpus.pairs import Pair, batched
from teacher_server.adapting.lora_model import MAX_TOKENS
from teacher_server.adapting.request import AdaptRequest
from teacher_server.caching.request import CacheRequest
from teacher_server.model.checkpoint import Checkpoint
from teacher_server.model.engines.interface import Example
from teacher_server.prompting.prompts import Prompt, Prompter
from teacher_server.prompting.templates import TRANSLATING_PROMPT, Template


class Batch(NamedTuple):
    prompter: Prompter
    pairs: list[Pair]

    def examples(self) -> list[Example]:
        """Leaves out the pairs that are too long for one pass."""
        examples = self.prompter.examples(self.pairs)
        return [one for one in examples if len(one.inputs) < MAX_TOKENS and not self.prompter.excess(one)]


class Batcher:
    def __init__(self, checkpoint: Checkpoint, request: AdaptRequest, languages: tuple[str, str]) -> None:
        usual = [TRANSLATING_PROMPT, CacheRequest.prompt] if checkpoint.chat.template else ["plain"]
        templates = list(map(Template.parse, [request.prompt] if request.prompt else usual))
        self._request = request
        self._forward, self._reverse = (
            [Prompter(checkpoint, Prompt(template, direction)) for template in templates]
            for direction in (languages, (languages[1], languages[0]))
        )

    def for_training(self, pairs: Sequence[Pair]) -> list[Batch]:
        batches, chance = [], random.Random("adapt")
        directions = [(self._forward, pairs)]
        directions += [(self._reverse, [pair.swapped() for pair in pairs])] * self._request.both_directions
        for _ in range(self._request.epochs):
            epoch: list[Batch] = []
            for prompters, own in directions:
                epoch += map(Batch, cycle(prompters), batched(chance.sample(own, len(own)), self._request.batch_pairs))
            batches += chance.sample(epoch, len(epoch))
        return batches

    def for_validation(self, pairs: Sequence[Pair]) -> Batch:
        return Batch(self._forward[0], list(pairs))
