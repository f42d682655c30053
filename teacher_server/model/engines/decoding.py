"""Continuing prompts token by token. A new prompt joins the batch in the step after another reply ends."""

import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cache_tools.arrays import Array, ranges
from cache_tools.compute.attention import Scoring, padded_attention, visibility_mask
from cache_tools.compute.device import to_device
from cache_tools.compute.products import padded_rows
from teacher_server.model.cancellation import stop_if_abandoned
from teacher_server.model.engines.interface import Request, Sampling
from teacher_server.model.engines.key_value_cache import KeyValueCache
from teacher_server.model.engines.layout import Layout, shared_lengths
from teacher_server.model.engines.packed import Attend, PackedDecoder
from teacher_server.model.head import Head

_LONGEST_LOOP, _LEAST_LOOPING_TOKENS = 24, 24


@dataclass
class _Reply:
    request: Request
    chance: random.Random
    tokens: list[int] = field(default_factory=list)

    @property
    def length(self) -> int:
        return len(self.request.prompt) + len(self.tokens)

    def is_over(self, stop_ids: set[int]) -> bool:
        has_ended = self.tokens[-1] in stop_ids or len(self.tokens) >= self.request.max_tokens
        return has_ended or (self.request.stops_at_a_loop and _ends_in_a_loop(self.tokens))


def _ends_in_a_loop(tokens: list[int]) -> bool:
    """Whether the last tokens are a short stretch that repeats at least three times."""
    spans = ((period, max(3 * period, _LEAST_LOOPING_TOKENS)) for period in range(1, _LONGEST_LOOP + 1))
    return len(tokens) >= _LEAST_LOOPING_TOKENS and any(
        span <= len(tokens) and tokens[-span:-period] == tokens[period - span :] for period, span in spans
    )


class _Part(NamedTuple):
    """The rows of a step that attend in one way: the replies' latest tokens, or the new prompts."""

    ids: Tensor
    positions: Tensor
    attend: Attend
    rows_of_each: Array  # [replies]


class Decoding:
    """The reply at place i of `_under_way` has slot i of the cache."""

    def __init__(self, decoder: PackedDecoder, head: Head, slots: int, prompt_tokens_a_step: int) -> None:
        self._decoder, self._head, self._slots, self._prompt_tokens = decoder, head, slots, prompt_tokens_a_step
        self._cache = KeyValueCache(slots)
        self._under_way: list[_Reply] = []

    def run(self, requests: Sequence[Request], sampling: Sampling) -> list[list[int]]:
        replies = [_Reply(request, random.Random(request.seed)) for request in requests]
        # The longest go first, so that the batch does not end on a few of them.
        waiting, stop_ids = deque(sorted(replies, key=lambda reply: -reply.length)), set(sampling.stop_ids)
        while waiting or self._under_way:
            stop_if_abandoned()
            hidden = self._step(self._admit(waiting))
            for reply, token in zip(self._under_way, self._choose(hidden, sampling.temperature), strict=True):
                reply.tokens.append(token)
            self._release([not reply.is_over(stop_ids) for reply in self._under_way])
        return [reply.tokens for reply in replies]

    def _admit(self, waiting: deque[_Reply]) -> list[_Reply]:
        admitted: list[_Reply] = []
        tokens = 0
        while waiting and len(self._under_way) + len(admitted) < self._slots and tokens < self._prompt_tokens:
            admitted.append(waiting.popleft())
            tokens += admitted[-1].length
        return admitted

    def _step(self, admitted: list[_Reply]) -> Tensor:
        """Runs each reply's latest token and the new prompts in one pass. Returns each one's last hidden state."""
        going_on, self._under_way = self._under_way, self._under_way + admitted
        self._cache.reserve(max(reply.length for reply in self._under_way))
        parts = [
            prepare(replies)
            for prepare, replies in ((self._next_tokens, going_on), (self._prompts, admitted))
            if replies
        ]
        ids, positions = torch.cat([part.ids for part in parts]), torch.cat([part.positions for part in parts])
        sizes = [len(part.ids) for part in parts]

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
            shares = zip(parts, *(tensor[: len(ids)].split(sizes) for tensor in (query, key, value)), strict=True)
            return padded_rows(torch.cat([part.attend(layer, q, k, v, scoring) for part, q, k, v in shares]))

        last_rows = np.cumsum(np.concatenate([part.rows_of_each for part in parts])) - 1
        return self._decoder.run(ids, positions, attend, self._on_device(last_rows))

    def _next_tokens(self, replies: list[_Reply]) -> _Part:
        lengths = np.array([reply.length for reply in replies])
        slots, visible, longest = self._on_device(np.arange(len(replies))), self._on_device(lengths), int(lengths.max())
        places = visible - 1

        @cache
        def mask(window: int | None, dtype: torch.dtype) -> Tensor:
            return visibility_mask(visible[:, None, None, None], longest, window, dtype)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
            self._cache.write(layer, slots, places, key, value)
            keys, values = self._cache.read(layer, len(replies), longest)
            # The heads that share their keys act as several queries of one head, so that the keys are read once.
            grouped = query.unflatten(1, (key.shape[1], -1))
            attended = padded_attention(grouped, keys, values, mask(scoring.window, query.dtype), scoring)
            return attended.transpose(1, 2).flatten(1, 2)

        return _Part(
            self._on_device(np.array([reply.tokens[-1] for reply in replies])), places, attend, np.ones_like(lengths)
        )

    def _prompts(self, replies: list[_Reply]) -> _Part:
        prompts, lengths = [reply.request.prompt for reply in replies], [reply.length for reply in replies]
        slots = self._on_device(np.repeat(np.arange(-len(replies), 0) + len(self._under_way), lengths))
        places = self._on_device(ranges([0] * len(replies), lengths))

        def keep(layer: int, key: Tensor, value: Tensor) -> None:
            self._cache.write(layer, slots, places, key, value)

        decoder = self._decoder
        shared = shared_lengths(decoder.prefix, prompts)
        layout = Layout.of(prompts, shared, len(decoder.prefix), decoder.device)
        return _Part(layout.ids, layout.positions, decoder.attention_over(layout, keep), np.subtract(lengths, shared))

    def _choose(self, hidden: Tensor, temperature: float) -> list[int]:
        draws = self._on_device(np.array([[reply.chance.random()] for reply in self._under_way], np.float32))
        chosen = []
        for rows, logits in self._head.logits(hidden, exact=1):
            if temperature:
                totals = logits.div_(temperature).softmax(dim=1).cumsum_(dim=1)
                chosen.append(torch.searchsorted(totals, draws[rows] * totals[:, -1:])[:, 0])
            else:
                chosen.append(logits.argmax(dim=1))
        return torch.cat(chosen).tolist()

    def _release(self, goes_on: list[bool]) -> None:
        """Moves the last replies into the slots of those that are over, so that the slots in use have no gaps."""
        count = sum(goes_on)
        gaps = [slot for slot in range(count) if not goes_on[slot]]
        last = [slot for slot in range(count, len(goes_on)) if goes_on[slot]]
        if gaps:
            self._cache.move(self._on_device(np.array(last)), self._on_device(np.array(gaps)))
        for gap, slot in zip(gaps, last, strict=True):
            self._under_way[gap] = self._under_way[slot]
        del self._under_way[count:]

    def _on_device(self, array: Array) -> Tensor:
        return to_device(array, self._decoder.device)
