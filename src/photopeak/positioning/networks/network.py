"""The default estimator's network: a small residual one, on the window round the brightest channel."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from photopeak._core.arrays import Array
from photopeak.positioning.examples import root_shares
from photopeak.positioning.windows import Windows

KNOWS_COMPTON = "knows_compton"  # a parameter that is there if the labels had classes
_GAIN_WIDTH, _PARTS = 16, 3
OFFSET_MM, _LOG_GAIN = 3.0, 0.1  # so that outputs of about 1 have the right size
_BRIGHTEST_SURROUNDINGS = 6.0


def features(windows: Windows, light: Array, anchors: Array, surrounded: bool = True) -> tuple[Array, Array]:
    """The root shares of the window and, on the same scale, of its surroundings; and the window's total."""
    shares, total = root_shares(windows.cut(light, anchors))
    if surrounded and windows.detector.readout.is_ring:
        around = np.sqrt(windows.surroundings(light, anchors).clip(0) * (windows.size / total)[:, None])
        shares = np.hstack([shares, np.minimum(around, _BRIGHTEST_SURROUNDINGS)])
    return shares, total


class Answers(NamedTuple):
    offset: Tensor
    log_sigma: Tensor
    log_gain: Tensor  # keV per count
    log_widening: Tensor  # from sigma to the 95% interval
    compton_logit: Tensor
    mixture: Tensor  # [event, 3 offsets + 3 log widths + weight, part]; learning it improves `offset` too


class ResidualNetwork(nn.Module):
    """It is told the anchor's kind, which is the same on every facet of a ring. Where a source lit only part
    of a ring, it is also told the column, from which it learns where that source's rays go. Elsewhere it is
    told column 0, "any", and answers from the ring's symmetry.
    """

    slot_mean: Tensor
    log_total_range: Tensor
    start: Tensor
    told_column: Tensor
    kind_of: Tensor

    def __init__(self, windows: Windows, slots: int, width: int, blocks: int) -> None:
        super().__init__()
        self.light = nn.Linear(slots + 1, width)
        self.kind = nn.Embedding(len(windows.places), width)
        self.column = nn.Embedding(windows.columns.max() + 2, width)
        self.inner = nn.ModuleList(nn.Linear(width, width) for _ in range(blocks))
        self.outer = nn.ModuleList(nn.Linear(width, width) for _ in range(blocks))
        self.head = nn.Linear(width, 6)
        self.more = nn.Linear(width, 4 + 7 * _PARTS)
        self.gain_place = nn.Linear(3, _GAIN_WIDTH)
        self.gain_kind = nn.Embedding(len(windows.places), _GAIN_WIDTH)
        self.gain = nn.Linear(_GAIN_WIDTH, 1)
        for layer in (self.kind, self.column, self.head, self.gain_kind, self.gain):
            for values in layer.parameters():
                nn.init.zeros_(values)
        with torch.no_grad():
            self.more.weight *= 0.3 * (torch.arange(self.more.out_features) >= 4)[:, None]  # the parts must start apart
            self.more.bias.zero_()
        self.register_buffer("kind_of", torch.from_numpy(windows.kinds), persistent=False)
        self.register_buffer("told_column", torch.zeros(len(windows.kinds), dtype=torch.long))
        self.register_buffer("slot_mean", torch.zeros(slots))
        self.register_buffer("log_total_range", torch.zeros(2))  # of the training events
        self.register_buffer("start", torch.zeros(7))

    def forward(self, shares: Tensor, total: Tensor, anchor: Tensor, tell: Tensor | int = 1) -> Answers:
        low, high = self.log_total_range
        brightness = total.log().clamp(low, high) - high + 1
        x = self.light(torch.cat([shares - self.slot_mean, brightness[:, None]], dim=1))
        kind, start, working = self.kind_of[anchor], self.start, x.dtype  # only the running sum needs single precision
        x = x + self.kind(kind) + self.column(self.told_column[anchor] * tell)
        for inner, outer in zip(self.inner, self.outer, strict=True):
            x = x + outer(functional.gelu(inner(functional.layer_norm(x.to(working), x.shape[1:]))))
        with torch.autocast(x.device.type, enabled=False):  # half precision would round to 0.01 mm
            place, log_sigma = self.head(x.float()).split(3, dim=1)
            widening, compton, parts = self.more(x.float()).split([3, 1, 7 * _PARTS], dim=1)
            # The gain depends on position alone. Given the brightness too, it would learn to answer with the
            # source's energy, and show a resolution that the light does not have.
            gain = self.gain(torch.tanh(self.gain_place(place.detach()) + self.gain_kind(kind)))[:, 0]
        offset, mixture = OFFSET_MM * place + start[:3], parts.view(-1, 7, _PARTS)
        return Answers(
            offset, log_sigma + start[3:6], _LOG_GAIN * gain + start[6], widening + 1, compton[:, 0], mixture
        )


def load_network(windows: Windows, parameters: dict[str, Array]) -> ResidualNetwork:
    """The file gives the size. One without the layer `more` gives no 95% interval."""
    blocks = sum(name.startswith("inner.") for name in parameters) // 2
    with torch.random.fork_rng([]):  # leave the user's random numbers alone
        network = ResidualNetwork(windows, len(parameters["slot_mean"]), len(parameters["light.bias"]), blocks)
    unused = {f"more.{name}": value for name, value in network.more.state_dict().items()}
    network.load_state_dict(unused | {name: torch.tensor(x) for name, x in parameters.items() if name != KNOWS_COMPTON})
    return network
