"""COMET's own Python runs this with MODEL GPUS ROWS_FILE SCORES_FILE. It writes each system's mean score."""

import functools
import json
import sys
from pathlib import Path

if __name__ == "__main__":
    vars(functools).setdefault("_HashedSeq", tuple)  # COMET imports this private name, which Python 3.14 has dropped
    from comet import download_model, load_from_checkpoint

    name, gpus, rows_file, scores_file = sys.argv[1:]
    model = load_from_checkpoint(name if name.endswith(".ckpt") else download_model(name))
    if int(gpus):
        model.half()
    scores = [
        model.predict(rows, gpus=int(gpus), num_workers=0, progress_bar=False).system_score
        for rows in json.loads(Path(rows_file).read_bytes())
    ]
    Path(scores_file).write_text(json.dumps(scores))
