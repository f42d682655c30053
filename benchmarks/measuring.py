"""Clocks, the machine's own speed, and a fresh process for each measurement. Importing this does not import torch."""

import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent


def seconds(work, *arguments) -> float:
    start = time.perf_counter()
    work(*arguments)
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def peak_bytes() -> int:
    """Of this process so far: on the GPU if it has used one, and otherwise on the host."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    # Not `ru_maxrss`, which a process inherits from its parent.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def command(*words, **options) -> bytes:
    """A program of this environment, or one given by its path. Returns its stdout."""
    finished = subprocess.run([BIN / words[0], *map(str, words[1:])], capture_output=True, cwd=ROOT, **options)
    if finished.returncode:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{finished.stderr.decode()[-3000:]}")
    return finished.stdout


def side_by_side(*programs) -> list[float]:
    """The seconds of programs that run at once, on one thread each. A shared machine's swings then hit all alike."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with ThreadPoolExecutor(len(programs)) as pool:
        return list(pool.map(lambda program: seconds(program, environment), programs))


def apart(function, *arguments, python="python"):
    """Call a function in a process of its own, which may be another environment's."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "call")
        file.write_bytes(pickle.dumps((function, arguments)))
        command(python, "-m", __name__, file)
        return pickle.loads(file.read_bytes())


if __name__ == "__main__":
    call = Path(sys.argv[1])
    called, given = pickle.loads(call.read_bytes())
    call.write_bytes(pickle.dumps(called(*given)))
    os._exit(0)  # vLLM's threads sometimes abort the interpreter as it shuts down
