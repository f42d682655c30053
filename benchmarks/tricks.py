"""What each CPU trick is worth: a command from start to exit, as it is and with that trick switched off."""

import gc
import os
import sys
import tempfile
from functools import partial
from importlib import import_module
from importlib.metadata import entry_points

from benchmarks.inputs import SMOL_360M, Inputs
from benchmarks.measuring import command, seconds, side_by_side
from benchmarks.table import times


def _replace(module, **values):
    for name, value in values.items():
        assert hasattr(import_module(module), name), f"{module} has no {name}"
        setattr(import_module(module), name, value)


def _no_lanes():
    _replace("teacher_server.model.lanes", lane_count=lambda device: 1)


def _no_length_groups():
    _replace("cache_tools.compute.attention", _GROUP_ENDS=())


def _no_memory_reuse():
    os.environ["THP_MEM_ALLOC_ENABLE"] = "0"
    _replace("cache_tools.compute.device", reuse_freed_memory=lambda: None)


def _usual_garbage_collection():
    _replace("gc", set_threshold=lambda count: None, freeze=lambda: None)


def _plain_passes_over_logits():
    _replace("teacher_server.model.head", largest=lambda values, count: values.topk(count), _CPU_ROWS_A_THREAD=256)
    _replace(
        "teacher_server.caching.compression", _softmax_and_log_sum=lambda rows: (rows.softmax(1), rows.logsumexp(1))
    )


def _no_onednn():
    _replace("cache_tools.compute.products", _PREFERS_ONEDNN=False, has_bfloat16=lambda device: False, _ROW_MULTIPLE=1)


def _stock_norms_and_rotation():
    unchanged = dict.fromkeys(("_freeze_norms", "_rotate_in_own_precision"), lambda decoder: None)
    _replace("teacher_server.model.engines.frozen_layers", **unchanged)


def _fused_attention():
    attention = import_module("cache_tools.compute.attention")
    fused = attention.padded_attention
    attention.padded_attention = lambda query, key, value, mask, scoring, *_: fused(query, key, value, mask, scoring)


def _torch_dropout():
    _replace("trainer.models.transformer", dropout=import_module("torch.nn.functional").dropout)


def _separate_projections():
    _replace("trainer.models.transformer", _together=lambda hidden, *layers: [layer(hidden) for layer in layers])


def _whole_loss():
    _replace("trainer.distill.loss", _CPU_CACHED_ELEMENTS=1 << 40)


SHARED = {
    "attention in groups by length": _no_length_groups,
    "reusing freed memory": _no_memory_reuse,
    "rarer garbage collection": _usual_garbage_collection,
}
TEACHER = {
    "a batch for each core": _no_lanes,
    "fewer passes over the logits": _plain_passes_over_logits,
    "fewer passes in norms and rotation": _stock_norms_and_rotation,
}
TEACHER_WITH_AVX512 = {"oneDNN's layout": _no_onednn, "attention as bfloat16 products": _fused_attention}
STUDENT = {
    "dropout from 16-bit draws": _torch_dropout,
    "joined projections": _separate_projections,
    "the loss in cache-sized parts": _whole_loss,
}


def rows(inputs: Inputs):
    import torch

    captions, has_avx512 = inputs.text("captions"), torch.backends.cpu.get_cpu_capability() == "AVX512"
    pairs = 400 if has_avx512 else 80
    caching = ["precompute-logits", *captions.as_arguments(), "--teacher", SMOL_360M, "--sample", pairs]
    tricks = TEACHER | SHARED | (TEACHER_WITH_AVX512 if has_avx512 else {})
    yield from _compare(f"`precompute-logits`, 360M, {pairs} captions", caching, "--out", tricks, inputs)
    training = ["nmt", "train", f"corpus={inputs.text('news').as_settings(4000)['corpus']}", "source_lang=de"]
    training += [
        "target_lang=en",
        f"target_tokenizer={SMOL_360M}",
        "valid=" + str({"corpus": list(captions.files), "limit": 8}),
    ]
    yield from _compare(
        "`nmt train`, `tiny`, 100 updates on news", [*training, "max_updates=100"], "out", STUDENT | SHARED, inputs
    )


def _compare(work, words, out_option, tricks, inputs):
    def without(trick, environment):
        out = f"{out_option}={tempfile.mkdtemp(dir=inputs.scratch)}"
        command("python", "-m", __name__, trick, *words, out, env=environment)

    for trick, switch_off in tricks.items():
        programs = partial(without, ""), partial(without, trick)
        if switch_off is _no_lanes:  # it needs all the cores
            ours, theirs = (seconds(program, os.environ) for program in programs)
        else:
            ours, theirs = side_by_side(*programs)
        yield times(work, ours, f"without {trick}", theirs)


if __name__ == "__main__":
    switched_off, sys.argv = sys.argv[1], sys.argv[2:]
    # A command does these two before it imports torch, and switching a trick off may import it.
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
    if SHARED.get(switched_off) is not _usual_garbage_collection:
        gc.set_threshold(50_000)
    if switched_off:
        (SHARED | TEACHER | TEACHER_WITH_AVX512 | STUDENT)[switched_off]()
    entry_points(group="console_scripts")[sys.argv[0]].load()()
