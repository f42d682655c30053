"""How long the commands take to answer when they have no work to do."""

import statistics
import subprocess
from functools import partial

from benchmarks.inputs import Inputs
from benchmarks.measuring import BIN, seconds
from benchmarks.synthetic import write_random_corpus_cache
from benchmarks.table import Row


def rows(inputs: Inputs):
    write_random_corpus_cache(cache := inputs.scratch / "info.zarr", 30_000)
    (config := inputs.scratch / "empty.yaml").write_text("out: unused\n")
    captions = inputs.text("captions").as_arguments()
    cases = {
        "`--help`": (
            0,
            [[name, "--help"] for name in ("stillhouse", "precompute-logits", "logit-cache", "teacher", "nmt")],
        ),
        "`logit-cache info`": (0, [["logit-cache", "info", cache]]),
        "A bad argument": (
            1,
            [
                ["precompute-logits", *captions, "--out", "unused", "--tail-rank", "many"],
                ["precompute-logits", *captions[:-1], "no language", "--out", "unused"],
                ["precompute-logits", *captions, "--out", "unused", "--device", "gpu"],
                ["teacher", "probe", "absent.tsv", *captions[2:]],
                ["nmt", "train", config, "epoch=3"],
                ["nmt", "train", config, "cache=absent.zarr"],
                ["nmt", "translate", "absent"],
                ["nmt", "evaluate", "absent", *captions[:2]],
                ["nmt", "compare", "absent"],
                ["nmt", "export", "absent", "unused"],
            ],
        ),
    }
    for name, (status, commands) in cases.items():
        medians = [statistics.median(seconds(partial(_run, words, status)) for _ in range(3)) for words in commands]
        yield Row(name + (f", the slowest of {len(commands)}" if len(commands) > 1 else ""), f"{max(medians):.2f} s")


def _run(words, status: int) -> None:
    finished = subprocess.run([BIN / words[0], *words[1:]], capture_output=True, stdin=subprocess.DEVNULL)
    assert finished.returncode == status and b"Traceback" not in finished.stderr, (words, finished.stderr)
