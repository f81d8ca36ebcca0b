"""The imager paper's U-Net and Res-U-Net."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

_LEVELS = 4


def _stack(inputs: int, outputs: int) -> nn.Sequential:
    layers = nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(True), nn.Conv2d(outputs, outputs, 3, padding=1)
    return nn.Sequential(*layers, nn.ReLU(True))


class UNet(nn.Module):
    """Four stacks down, a bottleneck, and four up. It takes images [n, theta, phi] of any size."""

    def __init__(self, width: int, residual: bool, wraps: bool) -> None:
        super().__init__()
        widths = [width << level for level in range(_LEVELS + 1)]
        self.residual, self.wraps = residual, wraps
        self.down = nn.ModuleList(_stack(a, b) for a, b in itertools.pairwise([1, *widths]))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.up = nn.ModuleList(_stack(2 * w, w) for w in widths[-2::-1])
        self.last = nn.Conv2d(width, 1, 1)
        self._start_as_identity()

    @torch.no_grad()
    def _start_as_identity(self) -> None:
        """The paper names no initialisation. From a random one, just learning to copy takes a CPU hours."""
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and layer.bias is not None:
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                layer.bias.zero_()
        self.last.weight.zero_()
        if not self.residual:  # two channels carry the positive and the negative part along the top
            first, *others = (m for s in (self.down[0], self.up[-1]) for m in s.modules() if isinstance(m, nn.Conv2d))
            for layer in (first, *others):
                layer.weight[:2] = 0
            first.weight[:2, 0, 1, 1] = self.last.weight[0, :2, 0, 0] = torch.tensor([1.0, -1.0])
            for layer in others:
                layer.weight[:2, :2, 1, 1] = torch.eye(2)

    def forward(self, images: Tensor) -> Tensor:
        # Padded to multiples of 16, so 91 x 360 becomes 96 x 368.
        (rows, columns), device = images.shape[1:], images.device
        top, left = (-rows % 16) // 2, (-columns % 16) // 2
        down = (torch.arange(rows + -rows % 16, device=device) - top).clamp(0, rows - 1)
        across = torch.arange(columns + -columns % 16, device=device) - left
        x = images[:, None, down][..., across % columns if self.wraps else across.clamp(0, columns - 1)]
        x, skips = x.contiguous(memory_format=torch.channels_last), []
        for level, stack in enumerate(self.down):
            x = stack(functional.max_pool2d(x, 2) if level else x)
            skips.append(x)
        for enlarge, stack, skip in zip(self.enlarge, self.up, skips[-2::-1], strict=True):
            x = stack(torch.cat([skip, enlarge(x)], dim=1))
        made = self.last(x)[:, 0, top : top + rows, left : left + columns]
        return images + made if self.residual else made
