"""Convolutions of pictures that have fewer pixels than the kernel has taps.

The papers' networks shrink a picture to 2 x 2 pixels or to one, where most taps meet only padding. PyTorch's backward
pass works through those too, and that took up to half of a step. A product with the taps that count gives the same.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class SkippingPadding(TorchFunctionMode):
    """In this context, `nn.Conv2d` takes the short way where there is one."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function is torch.conv2d and math.prod(args[0].shape[2:]) < math.prod(args[1].shape[2:]):
            return _as_product(*args)
        return function(*args, **(kwargs or {}))


def _as_product(
    pictures: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    size, kernel = pictures.shape[2:], weight.shape[2:]
    # Convolving each lone pixel with each lone tap shows which tap joins which two pixels.
    pixels = torch.eye(size.numel(), device=pictures.device).view(-1, 1, *size)
    taps = torch.eye(kernel.numel(), device=pictures.device).view(-1, 1, *kernel)
    joins = functional.conv2d(pixels, taps, None, stride, padding, dilation)  # [pixel, tap, row, column]
    matrix = torch.einsum("goct,ptyx->gyxopc", weight.flatten(2).unflatten(0, (groups, -1)), joins)
    result = torch.einsum("egcp,gyxopc->egoyx", pictures.flatten(2).unflatten(1, (groups, -1)), matrix)
    result = result.flatten(1, 2).contiguous(memory_format=torch.channels_last)
    return result if bias is None else result + bias[:, None, None].to(result.dtype)
