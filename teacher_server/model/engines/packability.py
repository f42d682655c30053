"""Whether the packed pass is exactly a model's own. No family is listed: the two passes are compared as it loads."""

from typing import Any

import torch

from teacher_server.model.engines.frozen_layers import keep_residual_in_float32
from teacher_server.model.engines.interface import Example
from teacher_server.model.engines.packed import PackedDecoder
from teacher_server.model.engines.plain import plain_hidden_states

SAMPLE = "A small dog runs across the wide green field in the morning, and then it sleeps."
_PACKABLE_LAYERS = {"full_attention", "sliding_attention"}
# Of a hidden state's length. Tokens that leak from one sequence into the next change it by far more.
_TOLERANCES = {torch.float32: 1e-3, torch.float16: 0.05, torch.bfloat16: 0.15}


def packed_or_reason(decoder: Any, sample: list[int]) -> PackedDecoder | str:
    """Returns the packed decoder, or else why there is none. `sample` has the ids of a dozen tokens of text."""
    if others := set(getattr(decoder.config, "layer_types", None) or ()) - _PACKABLE_LAYERS:
        return f"it has layers of type {min(others)}"
    if not decoder._supports_attention_backend:
        return "its attention cannot be replaced"
    if any(name.endswith(".sinks") for name in decoder.state_dict()):
        return "its attention has sinks"
    prefix, rest = sample[:3], sample[3:]
    examples = [Example(prefix + ids[:1], ids[1:]) for ids in (rest, rest[::-1])]
    own_attention, dtype = decoder.config._attn_implementation, decoder.dtype
    try:
        # Both passes round in the same places, so that what differs is the attention.
        with torch.autocast(decoder.device.type, dtype, dtype != torch.float32), keep_residual_in_float32(decoder):
            expected = plain_hidden_states(decoder, examples)
            packed = PackedDecoder(decoder)
            packed.use_prefix(tuple(prefix))
            error = ((packed.hidden_states(examples) - expected).norm(dim=1) / expected.norm(dim=1)).max()
        packed.use_prefix(())
        if error <= _TOLERANCES[dtype]:
            return packed
        reason = f"packing changes its hidden states by {error:.0%}"
    except (TypeError, KeyError, AttributeError, IndexError, ValueError, RuntimeError) as failure:
        reason = f"its attention works in another way ({type(failure).__name__})"
    decoder.config._attn_implementation = own_attention
    return reason
