"""One stage of a run. Its folder is named after all that decides its result, so a changed setting gets a new one."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xxhash

from cache_tools.reporting import log
from cache_tools.storage import durable
from trainer.runs.run_folder import read_json


class Stage:
    def __init__(self, out: Path, name: str, work: Callable[[Path], dict[str, Any]], *decided_by: object) -> None:
        """`work` fills the folder, resuming if it can. `decided_by` has settings, digests and earlier stages' ids."""
        self.name, self._work = name, work
        self.id = f"{name}-{xxhash.xxh3_64_hexdigest(json.dumps(decided_by, sort_keys=True).encode())}"
        self.folder = out / "stages" / self.id
        self._record = self.folder / "stage.json"

    @property
    def record(self) -> dict[str, Any]:
        """The `seconds` spent on it so far, and its `result` once it is done."""
        return read_json(self._record) if self._record.exists() else {"seconds": 0}

    @property
    def is_done(self) -> bool:
        return "result" in self.record

    def run(self) -> None:
        if self.is_done:
            return
        log.info("Stage: %s", self.name)
        record, start = self.record, time.monotonic()
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            record["result"] = self._work(self.folder)
        finally:
            record["seconds"] += time.monotonic() - start
            durable.write_json(self._record, record)
