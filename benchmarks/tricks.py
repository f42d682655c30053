"""What each CPU trick is worth: a command from start to exit, as it is and with that trick switched off."""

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


TRICKS = {
    _no_lanes: "a batch for each core",
    _plain_passes_over_logits: "fewer passes over the logits",
    _stock_norms_and_rotation: "fewer passes in norms and rotation",
    _no_onednn: "oneDNN's layout",
    _fused_attention: "attention as bfloat16 products",
    _torch_dropout: "dropout from 16-bit draws",
    _no_length_groups: "attention in groups by length",
    _no_memory_reuse: "reusing freed memory",
}


def rows(inputs: Inputs):
    import torch

    yield from _caching(inputs, "captions", 400, _no_lanes, _plain_passes_over_logits, _stock_norms_and_rotation)
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        yield from _caching(inputs, "captions", 400, _no_onednn)
        yield from _caching(inputs, "Hindi", 40, _fused_attention)
    yield from _training(inputs, 100, _torch_dropout, _no_length_groups, _no_memory_reuse)


def _caching(inputs, name, pairs, *tricks):
    words = ["precompute-logits", *inputs.text(name).as_arguments(), "--teacher", SMOL_360M, "--sample", pairs]
    return _compare(f"`precompute-logits`, 360M, {pairs} {name}", words, "--out", tricks, inputs)


def _training(inputs, updates, *tricks):
    words = ["nmt", "train", f"corpus={inputs.text('news').as_settings(4000)['corpus']}", f"max_updates={updates}"]
    words += ["source_lang=de", "target_lang=en", f"target_tokenizer={SMOL_360M}"]
    words.append("valid=" + str({"corpus": list(inputs.text("captions").files), "limit": 8}))
    return _compare(f"`nmt train`, `tiny`, {updates} updates on news", words, "out", tricks, inputs)


def _compare(work, words, out_option, tricks, inputs):
    def without(trick, environment):
        out = f"{out_option}={tempfile.mkdtemp(dir=inputs.scratch)}"
        command("python", "-m", __name__, trick, *words, out, env=environment)

    for switch_off in tricks:
        programs = partial(without, ""), partial(without, switch_off.__name__)
        if switch_off is _no_lanes:  # it needs all the cores
            ours, theirs = (seconds(program, os.environ) for program in programs)
        else:
            ours, theirs = side_by_side(*programs)
        yield times(work, ours, f"without {TRICKS[switch_off]}", theirs)


if __name__ == "__main__":
    switched_off, sys.argv = sys.argv[1], sys.argv[2:]
    # A command does this before it imports torch, and switching a trick off may import it.
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
    if switched_off:
        globals()[switched_off]()
    entry_points(group="console_scripts")[sys.argv[0]].load()()
