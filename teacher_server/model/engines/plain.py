"""Transformers' own padded pass and its `generate`, for a model that cannot be packed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from teacher_server.model.engines.interface import Example, Request, Sampling


def plain_hidden_states(decoder: Any, examples: Sequence[Example]) -> Tensor:
    # Padding on the right needs no mask: no real token of a causal model sees it.
    ids = pad_sequence([torch.tensor(example.inputs) for example in examples], batch_first=True)
    hidden = decoder(ids.to(decoder.device), use_cache=False).last_hidden_state
    return torch.cat([hidden[at, len(one.prompt) - 1 : len(one.inputs)] for at, one in enumerate(examples)])


def plain_generate(model: Any, requests: Sequence[Request], sampling: Sampling) -> list[list[int]]:
    ids = pad_sequence([torch.tensor(request.prompt) for request in requests], True, -1, "left").to(model.device)
    randomness = {"do_sample": True, "temperature": sampling.temperature, "top_k": 0}
    torch.manual_seed(requests[0].seed)
    generated = model.generate(
        ids.clamp(min=0),
        attention_mask=(ids >= 0).long(),
        max_new_tokens=max(request.max_tokens for request in requests),
        eos_token_id=sampling.stop_ids,
        pad_token_id=sampling.stop_ids[0],
        **(randomness if sampling.temperature else {"do_sample": False}),
    )
    replies, stops = [], set(sampling.stop_ids)
    for row, request in zip(generated[:, ids.shape[1] :].tolist(), requests, strict=True):
        end = next((at + 1 for at, token in enumerate(row) if token in stops), len(row))
        replies.append(row[: min(end, request.max_tokens)])
    return replies
