"""The training loss and speed, added up on the device and read only now and then."""

import math
import time

import torch
from torch import Tensor


class RunningStatistics:
    def __init__(self, device: torch.device) -> None:
        self._sums = torch.zeros(4, device=device)
        self._tokens = self._updates = 0
        self._since = time.monotonic()

    def add(self, sums: Tensor, tokens: int) -> None:
        """`sums` is what `Updater.update` returns."""
        self._sums += sums
        self._tokens, self._updates = self._tokens + tokens, self._updates + 1

    def take(self) -> dict[str, float]:
        """Returns the means since the last call. Raises FloatingPointError if a loss or a gradient was not finite."""
        if not self._tokens:
            return {}
        likelihood, kl, kl_tokens, norm = self._sums.tolist()
        if not math.isfinite(likelihood + kl + norm):
            raise FloatingPointError
        means = {"loss": likelihood / self._tokens, "gradient_norm": norm / self._updates}
        means["tokens_per_second"] = self._tokens / (time.monotonic() - self._since)
        self._sums.zero_()
        self._tokens = self._updates = 0
        self.restart_clock()
        return means | ({"kl": kl / kl_tokens} if kl_tokens else {})

    def restart_clock(self) -> None:
        self._since = time.monotonic()
