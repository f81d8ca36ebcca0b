"""The Muon optimiser (Jordan et al., 2024): momentum, made orthogonal before each step.

PyTorch's own always iterates in bfloat16, which many CPUs only emulate. This one does so where it pays, and
treats all matrices of one shape in a single call. A convolution counts as a matrix with one row for each output.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from photopeak._core.devices import has_half_precision

_MOMENTUM = 0.95
_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5
_MUON_RATE, _ADAM_RATE, _WEIGHT_DECAY = 0.02, 0.003, 0.03
_MOST_SIDE, _SIDE_AT_ADAM_RATE = 512, 128  # making larger matrices orthogonal takes longer than the batch does
_WARM_UP, _DECAY = 0.02, 0.8  # shares of the run


def muon_optimisers(network: nn.Module, matrices: list[Tensor]) -> list[torch.optim.Optimizer]:
    """Muon for these `matrices` of the network, and Adam for the rest of it."""
    others = [p for p in network.parameters() if all(p is not matrix for matrix in matrices)]
    groups: list[dict[str, Any]] = [{"params": others}]
    small = []
    for matrix in matrices:
        if (side := min(matrix.flatten(1).shape)) <= _MOST_SIDE:
            small.append(matrix)
        else:  # Adam's steps add up over a row, so they shrink with its length
            groups.append({"params": [matrix], "lr": _ADAM_RATE * _SIDE_AT_ADAM_RATE / side})
    adam = torch.optim.AdamW(groups, _ADAM_RATE, betas=(0.9, 0.99), weight_decay=0, fused=True)
    return [adam, Muon(small, _MUON_RATE, _WEIGHT_DECAY)] if small else [adam]


def trapezoid(share: float) -> float:
    """The share of their learning rates, once `share` of the run is over: a short warm-up, and a long decay."""
    return min(share / _WARM_UP + 0.02, 1, (1 - share) / _DECAY)


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        groups = defaultdict(list)
        for matrix in matrices:
            groups[matrix.shape].append(matrix)
        super().__init__([{"params": group} for group in groups.values()], {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            gradient = torch.stack([matrix.grad.flatten(1) for matrix in group["params"]])
            momentum = self.state[group["params"][0]].setdefault("momentum", torch.zeros_like(gradient))
            updates = gradient.lerp_(momentum.lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)
            if group["params"][0].ndim > 2:  # where a picture has shrunk to a pixel, most taps see only padding
                is_used = updates.any(dim=1).any(dim=0)
                updates[..., is_used] = _orthogonal(updates[..., is_used]).float()
            else:
                updates = _orthogonal(updates)
            for matrix, update in zip(group["params"], updates, strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(update.reshape(matrix.shape), alpha=group["lr"])


def _orthogonal(x: Tensor) -> Tensor:
    """A stack of matrices, with their singular values brought near 1. It overwrites them."""
    if x.shape[1] > 2 * x.shape[2]:  # its transpose then gives the same for much less work
        return _orthogonal(x.mT).mT
    a, b, c = _NEWTON_SCHULZ
    x /= x.norm(dim=(1, 2), keepdim=True) + 1e-12
    if x.shape[2] > 2 * x.shape[1]:
        return _orthogonalising(x @ x.mT) @ x
    x = x.bfloat16() if x.is_cpu and has_half_precision(x.device) else x
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _orthogonalising(gram: Tensor) -> Tensor:
    """The product of the iterations' factors. For a wide matrix it is cheaper, but it needs single precision."""
    a, b, c = _NEWTON_SCHULZ
    factors: list[Tensor] = []
    for _ in range(_ITERATIONS):
        gram = factors[-1] @ gram @ factors[-1] if factors else gram
        factors.append(torch.baddbmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal(dim1=1, dim2=2).add_(a)
    return reduce(torch.matmul, reversed(factors))
