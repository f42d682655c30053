"""Eole and JoeyNMT as commands, on text that is already tokenised, with a student's shape and vocabulary."""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import yaml

from benchmarks.measuring import ROOT
from trainer.models.student import SIZES

PEERS = ROOT / ".venv-peers/bin"
EOLE_PRECISIONS = {
    "mixed bfloat16": {"compute_dtype": "bf16", "use_amp": True},
    "pure bfloat16": {"compute_dtype": "bf16", "use_amp": False},
    "float32": {"compute_dtype": "fp32"},
}


@dataclass(frozen=True)
class Job:
    folder: Path  # with train.src, train.tgt, and a vocabulary for each
    size: str
    batch_tokens: int
    updates: int  # to warm up, and as many to time
    dropout: float

    def write(self, sources, targets, source_tokens: int, target_tokens: int) -> None:
        for side, sentences, size in (("src", sources, source_tokens), ("tgt", targets, target_tokens)):
            lines = (" ".join(map(str, ids[:-1])) + "\n" for ids in sentences)  # they add the end themselves
            (self.folder / f"train.{side}").write_text("".join(lines))
            (self.folder / f"vocabulary.{side}").write_text("".join(f"{token}\n" for token in range(size)))


def eole(job: Job, precision: str) -> float:
    """Its batch size counts each pair's longer side, so it is scaled to give updates of as many target tokens."""
    sides = ((job.folder / f"train.{side}").read_text().splitlines() for side in ("src", "tgt"))
    lengths = np.array([[line.count(" ") + 2 for line in lines] for lines in sides])
    batch_size = round(job.batch_tokens * lengths.max(axis=0).sum() / lengths[1].sum())
    width, heads, feed_forward, layers, _ = SIZES[job.size]
    model = {"architecture": "transformer", "layers": layers, "hidden_size": width, "heads": heads}
    model |= {"transformer_ff": feed_forward, "share_decoder_embeddings": True, "generator_bias": False}
    model["embeddings"] = {"word_vec_size": width, "position_encoding_type": "SinusoidalConcat"}
    training = {"model_path": "eole", "batch_type": "tokens", "batch_size": batch_size, "num_workers": 0}
    training |= {"optim": "adam", "learning_rate": 1e-4, "normalization": "tokens", "max_grad_norm": 1}
    training |= {"dropout": [job.dropout], "attention_dropout": [0], "label_smoothing": 0.1, "bucket_size": 8192}
    training |= {"param_init_method": "xavier_uniform", "log_attention_entropy": False} | EOLE_PRECISIONS[precision]
    training |= {"world_size": 1, "gpu_ranks": [0] * torch.cuda.is_available()}
    config = {"data": {"corpus": {"path_src": "train.src", "path_tgt": "train.tgt"}}, "report_every": job.updates}
    config |= {"src_vocab": "vocabulary.src", "tgt_vocab": "vocabulary.tgt", "seed": 1}
    config |= {"src_vocab_size": 1 << 20, "tgt_vocab_size": 1 << 20, "model": model, "training": training}
    return _second_report(job, config, [PEERS / "eole", "train", "-config"], r"/ *(\d+) tok/s")


def joeynmt(job: Job) -> float:
    """It has no bfloat16, and on a CPU no float16. It does not sort, so a larger batch would be more padding."""
    width, heads, feed_forward, layers, _ = SIZES[job.size]
    stack = {"type": "transformer", "num_layers": layers, "num_heads": heads, "hidden_size": width, "layer_norm": "pre"}
    stack |= {"ff_size": feed_forward, "dropout": job.dropout, "embeddings": {"embedding_dim": width, "scale": True}}
    sides = {"src": "src", "trg": "tgt"}
    data = {key: {"lang": side, "level": "word", "voc_file": f"vocabulary.{side}"} for key, side in sides.items()}
    training = {"batch_type": "token", "batch_size": job.batch_tokens, "optimizer": "adam", "learning_rate": 1e-4}
    training |= {"normalization": "tokens", "clip_grad_norm": 1.0, "label_smoothing": 0.1, "overwrite": True}
    training |= {
        "logging_freq": job.updates,
        "validation_freq": 1000 * job.updates,
        "scheduling": "exponential",
        "learning_rate_min": 0,
    }
    config = {"name": "peer", "joeynmt_version": "2.3.0", "model_dir": "joeynmt"}
    config |= {"use_cuda": torch.cuda.is_available(), "fp16": torch.cuda.is_available(), "training": training}
    config |= {"data": data | {"train": "train", "dev": "train", "dataset_type": "plain"}, "testing": {"beam_size": 1}}
    config["model"] = {"tied_softmax": True, "encoder": stack, "decoder": stack}
    return _second_report(job, config, [PEERS / "python", "-m", "joeynmt", "train"], r"Tokens per Sec: *(\d+)")


def _second_report(job: Job, config: dict, words: list, rate: str) -> float:
    """Target tokens a second, by the trainer's own log, which counts no padding."""
    (job.folder / "config.yaml").write_text(yaml.safe_dump(config))
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*words, "config.yaml"], cwd=job.folder, **output) as process:
        log = ""
        for line in process.stdout:
            log += line
            if len(reports := re.findall(rate, log)) == 2:
                process.kill()
                return float(reports[1])
    sys.exit(f"{words[0]} failed:\n{log[-3000:]}")
