"""Choosing the device."""

import logging

import pytest
import torch

from cache_tools import UserError
from cache_tools.compute import device
from cache_tools.reporting import log
from tests.support import precompute


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU is usable")
def test_a_gpu_that_torch_cannot_use_is_an_error_unless_the_cpu_is_asked_for(teacher, tmp_path, monkeypatch, caplog):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(device, "_DEVICE_FILES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(UserError, match=r"GPU cannot be used: torch .*CUDA"):
        precompute(teacher, tmp_path / "auto")
    with caplog.at_level(logging.INFO, log.name):
        precompute(teacher, tmp_path / "cpu", "--device", "cpu", limit=5)
    assert "on the CPU in float32" in caplog.text
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert device.choose_device().type == "cpu"
