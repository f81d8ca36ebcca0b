"""The default estimator: a small residual network on the window round the brightest channel."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from photopeak.arrays import Array
from photopeak.devices import torch_device
from photopeak.positioning.estimator import Estimator
from photopeak.positioning.windows import Windows

_GAIN_WIDTH = 16
_OFFSET_MM, _LOG_GAIN = 3.0, 0.1  # so that outputs of about 1 have the right size


def features(window: Array) -> tuple[Array, Array]:
    """Each slot's root share of the light, whose noise is about equal everywhere; and the total."""
    window = np.maximum(window, 0, dtype=np.float32)
    total = np.maximum(window.sum(axis=1), np.float32(1e-20))
    return np.sqrt(window * (window.shape[1] / total)[:, None]), total


class ResidualNetwork(nn.Module):
    """Gives offsets from the anchor, the logarithms of their sigmas, and that of keV per count.

    It is told the anchor's kind, which is the same on every facet of a ring. Where a source lit only part
    of a ring, it is also told the column, from which it learns where that source's rays go. Elsewhere it is
    told column 0, "any", and answers from the ring's symmetry.
    """

    slot_mean: Tensor
    log_total_range: Tensor
    start: Tensor
    told_column: Tensor
    kind_of: Tensor

    def __init__(self, windows: Windows, width: int, blocks: int) -> None:
        super().__init__()
        self.light = nn.Linear(windows.size + 1, width)
        self.kind = nn.Embedding(len(windows.places), width)
        self.column = nn.Embedding(windows.columns.max() + 2, width)
        self.inner = nn.ModuleList(nn.Linear(width, width) for _ in range(blocks))
        self.outer = nn.ModuleList(nn.Linear(width, width) for _ in range(blocks))
        self.head = nn.Linear(width, 6)
        self.gain_place = nn.Linear(3, _GAIN_WIDTH)
        self.gain_kind = nn.Embedding(len(windows.places), _GAIN_WIDTH)
        self.gain = nn.Linear(_GAIN_WIDTH, 1)
        for layer in (self.kind, self.column, self.head, self.gain_kind, self.gain):
            for values in layer.parameters():
                nn.init.zeros_(values)
        self.register_buffer("kind_of", torch.from_numpy(windows.kinds), persistent=False)
        self.register_buffer("told_column", torch.zeros(len(windows.kinds), dtype=torch.long))
        self.register_buffer("slot_mean", torch.zeros(windows.size))
        self.register_buffer("log_total_range", torch.zeros(2))  # of the training events
        self.register_buffer("start", torch.zeros(7))

    def forward(
        self, shares: Tensor, total: Tensor, anchor: Tensor, tell: Tensor | int = 1
    ) -> tuple[Tensor, Tensor, Tensor]:
        low, high = self.log_total_range
        brightness = total.log().clamp(low, high) - high + 1
        x = self.light(torch.cat([shares - self.slot_mean, brightness[:, None]], dim=1))
        kind, start = self.kind_of[anchor], self.start
        x = x + self.kind(kind) + self.column(self.told_column[anchor] * tell)
        for inner, outer in zip(self.inner, self.outer, strict=True):
            x = x + outer(functional.gelu(inner(functional.layer_norm(x, x.shape[1:]))))
        place, log_sigma = self.head(x).split(3, dim=1)
        # The gain depends on position alone. Given the brightness too, it would learn to answer with the
        # source's energy, and show a resolution that the light does not have.
        log_gain = self.gain(torch.tanh(self.gain_place(place.detach()) + self.gain_kind(kind)))[:, 0]
        return _OFFSET_MM * place + start[:3], log_sigma + start[3:6], _LOG_GAIN * log_gain + start[6]


class Network(Estimator):
    METHOD = "network"

    def __init__(self, windows: Windows, parameters: dict[str, Array], info: dict[str, Any]) -> None:
        super().__init__(windows, parameters, info)
        blocks = sum(name.startswith("inner.") for name in parameters) // 2
        with torch.random.fork_rng([]):  # leave the user's random numbers alone
            self._network = ResidualNetwork(windows, len(parameters["light.bias"]), blocks)
        self._network.load_state_dict({name: torch.tensor(value) for name, value in parameters.items()})

    @contextmanager
    def running(self, device: str, threads: int | None) -> Iterator[None]:
        with torch_device(device, threads) as chosen:
            self._network.to(chosen)
            yield

    def anchors(self, light: Array) -> Array:
        return self.windows.brightest(light, lit=self.parameters["told_column"] > 0)

    def local(self, light: Array, anchors: Array) -> tuple[Array, Array, Array]:
        shares, total = features(self.windows.cut(light, anchors))
        inputs = (torch.from_numpy(x).to(self._network.start.device) for x in (shares, total, anchors))
        with torch.inference_mode():
            offsets, log_sigmas, log_gain = (y.cpu().numpy() for y in self._network(*inputs))
        return offsets, np.exp(log_sigmas), self.windows.above_pedestal(total, anchors) * np.exp(log_gain)
