"""Run by COMET's own Python: writes a random checkpoint, and prints the score that COMET's library gives the rows."""

import functools
import json
import sys
from pathlib import Path

import pytorch_lightning
import torch
import yaml
from transformers import XLMRobertaConfig, XLMRobertaTokenizerFast

functools._HashedSeq = tuple  # as in comet_program.py
from comet.models import RegressionMetric  # noqa: E402

folder, rows = Path(sys.argv[1]), json.loads(sys.argv[2])
tokenizer = XLMRobertaTokenizerFast.from_pretrained("FacebookAI/xlm-roberta-base")
tokenizer.save_pretrained(folder / "encoder")
shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
XLMRobertaConfig(vocab_size=len(tokenizer), max_position_embeddings=514, **shape).save_pretrained(folder / "encoder")
torch.manual_seed(0)
model = RegressionMetric(pretrained_model=str(folder / "encoder"), hidden_sizes=[8], load_pretrained_weights=False)
settings = json.loads(json.dumps(dict(model.hparams)))
(folder / "hparams.yaml").write_text(yaml.safe_dump(settings))
(folder / "checkpoints").mkdir()
saved = {"state_dict": model.state_dict(), "hyper_parameters": settings}
torch.save(saved | {"pytorch-lightning_version": pytorch_lightning.__version__}, folder / "checkpoints" / "model.ckpt")
print(model.predict(rows, gpus=0, progress_bar=False).system_score)
