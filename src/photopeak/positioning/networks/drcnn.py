"""The AnnPET paper's deep residual convolutional network (Jaliparthi et al., Figures 5 and 6)."""

import torch
from torch import Tensor, nn

# By the number of layers: whether each block halves the picture and doubles the features, and its convolutions.
_BLOCKS = {
    5: ([True] * 3, 1),
    10: ([False, True, True, True], 2),
    20: ([False, False, False, True, False, True, False, True, False], 2),
}
_FEATURES, _DROPOUT = 64, 0.5


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)]


class _Block(nn.Module):
    def __init__(self, inputs: int, pools: bool, convolutions: int, residual: bool) -> None:
        super().__init__()
        outputs = inputs * (1 + pools)
        layers = _convolution(inputs, outputs, stride=1 + pools)
        if convolutions > 1:
            layers += [nn.LeakyReLU(inplace=True), *_convolution(outputs, outputs)]
        self.arm = nn.Sequential(*layers)
        shortcut = [nn.AvgPool2d(2, ceil_mode=True), *_convolution(inputs, outputs, size=1)] if pools else []
        self.shortcut = nn.Sequential(*shortcut) if residual else None

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.arm(x) if self.shortcut is None else self.arm(x) + self.shortcut(x))


class DrCnn(nn.Module):
    """Gives six coordinates: of the first interaction, and of the second."""

    def __init__(self, faces: int, layers: int, residual: bool) -> None:
        super().__init__()
        (pooling, convolutions), width = _BLOCKS[layers], _FEATURES
        self.body = nn.Sequential(*_convolution(faces, width), nn.ReLU(inplace=True))
        for pools in pooling:
            self.body.append(_Block(width, pools, convolutions, residual))
            width *= 1 + pools
        self.head = nn.Sequential(nn.BatchNorm1d(2 * width), nn.Dropout(_DROPOUT), nn.Linear(2 * width, 6))

    def forward(self, pictures: Tensor) -> Tensor:
        x = self.body(pictures)
        return self.head(torch.cat([x.mean(dim=(2, 3)), x.amax(dim=(2, 3))], dim=1))
