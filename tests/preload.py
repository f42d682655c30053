"""The slow imports, for the fork server of test_kills.py."""

# ruff: noqa: F401
import py3langid
import torch._dynamo
import transformers.models.auto.tokenization_auto
import zarr

import teacher_server.caching.precompute
import teacher_server.model.engines.torch_engine
import tests.support
import trainer.jobs.train

py3langid.classify("It loads its model through a temporary file, which a test of a full disk would stop.")
