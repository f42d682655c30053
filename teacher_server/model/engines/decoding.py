"""Continuing prompts token by token. The shared prefix is not run again, and new prompts replace finished ones."""

import random
from collections.abc import Sequence

import numpy as np
import torch

from teacher_server.model.cancellation import stop_if_abandoned
from teacher_server.model.engines.interface import Request, Sampling
from teacher_server.model.engines.packed import PackedForward
from teacher_server.model.head import Head

_AT_ONCE = 128  # replies under way; each holds its keys and values
_LEAST_ROOM = 32  # to start more prompts, which takes a pass of its own


def decode(forward: PackedForward, head: Head, requests: Sequence[Request], sampling: Sampling) -> list[list[int]]:
    prompts = [request.prompt for request in requests]
    replies: list[list[int]] = [[] for _ in prompts]
    chances = [random.Random(request.seed) for request in requests]
    unfinished = np.arange(started := min(_AT_ONCE, len(prompts)))
    hidden, past = forward.begin(prompts[:started])
    while len(unfinished) or started < len(prompts):
        stop_if_abandoned()
        if started < len(prompts) and (room := _AT_ONCE - len(unfinished)) >= _LEAST_ROOM:
            first_hidden, first_past = forward.begin(prompts[started : started + room])
            if len(unfinished):
                hidden, past = torch.cat([hidden, first_hidden]), past.joined(first_past)
            else:
                hidden, past = first_hidden, first_past
            unfinished = np.append(unfinished, started + np.arange(len(first_hidden)))
            started += len(first_hidden)
        logits = torch.cat([part for _, part in head.logits(hidden)])
        if sampling.temperature:
            totals = logits.div_(sampling.temperature).softmax(dim=1).cumsum_(dim=1)
            draws = totals.new_tensor([[chances[at].random()] for at in unfinished])
            chosen = torch.searchsorted(totals, draws * totals[:, -1:])[:, 0]
        else:
            chosen = logits.argmax(dim=1)
        tokens = chosen.cpu().numpy()
        for at, token in zip(unfinished, tokens.tolist(), strict=True):
            replies[at].append(token)
        going_on = ~np.isin(tokens, sampling.stop_ids) & [
            len(replies[at]) < requests[int(at)].max_tokens for at in unfinished
        ]
        if len(unfinished := unfinished[going_on]):
            hidden, past = forward.extend(tokens[going_on, None].tolist(), past.only(going_on))
    return replies
