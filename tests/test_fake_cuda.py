"""The CUDA branches without a GPU. An operation on tensors of different devices raises, as it would on a real one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from benchmarks.shapes import LLAMA_TOKENS
from teacher_server.model.head import head_gpu_bytes
from tests.support import ROOT

# The fake device has to be there before torch is imported, so the steps have a process of their own.
PROGRAM = """
import ctypes, json, sys
backend = ctypes.CDLL(sys.argv[1])
from tests.fake_cuda.steps import watch_all
backend.use_fake_device()
print(json.dumps(watch_all()))
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    library, home = tmp_path_factory.mktemp("fake") / "backend.so", Path(torch.__file__).parent
    flags = [f"-I{home}/include", f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-lc10", "-ltorch_cpu", "-o", library]
    subprocess.run(
        ["g++", "-std=c++20", "-shared", "-fPIC", "tests/fake_cuda/backend.cpp", *flags], cwd=ROOT, check=True
    )
    ended = subprocess.run([sys.executable, "-c", PROGRAM, library], cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


def test_the_host_waits_only_for_results(found):
    waits = {name: step["waits"] for name, step in found.items() if step["waits"] and name != "head"}
    assert waits == {"caching": 1, "generating": 2}  # once for a block, and once for each token


def test_large_products_have_the_sizes_that_fast_kernels_need(found):
    assert not [name for name, step in found.items() if step["misaligned_products"]]


@pytest.mark.parametrize(("work", "weights_gib"), [("mbart", 9), ("adapting", 5.9)])
def test_it_fits_24_gb_with_room_for_the_allocator(found, work, weights_gib):
    assert weights_gib < found[work]["peak_gib"] < 19


def test_the_head_fits_what_vllm_leaves_it_and_a_3b_teacher_fits_12_gb_beside_it(found):
    left_gib, weights_gib = head_gpu_bytes(LLAMA_TOKENS, 3072, torch.bfloat16) / 2**30, 6.0
    assert 0.75 * left_gib < found["head"]["peak_gib"] < left_gib < 11 - weights_gib
