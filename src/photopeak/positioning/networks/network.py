"""The default network in PyTorch: for training, for GPUs, and for export."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from photopeak._core.arrays import Array
from photopeak.positioning.networks.wiring import PARTS, Wiring, count_blocks
from photopeak.positioning.windows import Windows

_GAIN_WIDTH = 16


class ResidualNetwork(Wiring, nn.Module):
    def __init__(self, windows: Windows, slots: int, width: int, blocks: int) -> None:
        super().__init__()
        self.light = nn.Linear(slots + 1, width)
        self.kind = nn.Embedding(len(windows.places), width)
        self.column = nn.Embedding(windows.columns.max() + 2, width)
        self.inner = nn.ModuleList(nn.Linear(width, width) for _ in range(blocks))
        self.outer = nn.ModuleList(nn.Linear(width, width) for _ in range(blocks))
        self.head = nn.Linear(width, 6)
        self.more = nn.Linear(width, 4 + 7 * PARTS)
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
        self.register_buffer("log_total_range", torch.zeros(2))
        self.register_buffer("start", torch.zeros(7))

    def normalised(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return functional.layer_norm(x.to(dtype), x.shape[1:])

    def gelu(self, x: Tensor) -> Tensor:
        return functional.gelu(x)

    def detached(self, x: Tensor) -> Tensor:
        return x.detach()

    def single_precision(self) -> AbstractContextManager[Any]:
        device = self.start.device.type
        return torch.autocast(device, enabled=False) if torch.is_autocast_enabled(device) else nullcontext()


def load_network(windows: Windows, parameters: dict[str, Array]) -> ResidualNetwork:
    """The file gives the size. One without the layer `more` gives no 95% interval."""
    blocks = count_blocks(parameters)
    with torch.random.fork_rng([]):  # leave the user's random numbers alone
        network = ResidualNetwork(windows, len(parameters["slot_mean"]), len(parameters["light.bias"]), blocks)
    unused = {f"more.{name}": value for name, value in network.more.state_dict().items()}
    own = parameters.keys() & network.state_dict().keys()
    network.load_state_dict(unused | {name: torch.tensor(parameters[name]) for name in own})
    return network
