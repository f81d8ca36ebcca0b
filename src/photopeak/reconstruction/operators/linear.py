"""Linear operators with a forward and an adjoint, from which a system model or an algorithm of one's own is built."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.image import Grid
from photopeak.data.lines import MM_PER_TOF_PS
from photopeak.reconstruction.operators.projector import Block, LineProjector


class Operator(ABC):
    """A linear map between float32 arrays. `second @ first` applies one after the other.

    `forward` and `adjoint` take NumPy arrays, or PyTorch tensors, through which gradients then flow.
    """

    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]

    def forward(self, x: Any) -> Any:
        """A x, for an `x` of `input_shape`."""
        return _applied(self, x)

    def adjoint(self, y: Any) -> Any:
        """The transpose of A times a `y` of `output_shape`."""
        return _applied(_Adjoint(self), y)

    def __matmul__(self, first: "Operator") -> "Operator":
        return _Chain(self, first)

    @abstractmethod
    def _forward(self, x: Array) -> Array: ...

    @abstractmethod
    def _adjoint(self, y: Array) -> Array: ...


class Diagonal(Operator):
    """Multiplies each value by its own factor: attenuation or normalisation for lines, or a mask for voxels."""

    def __init__(self, factors: Array) -> None:
        self._factors = np.asarray(factors, np.float32)
        self.input_shape = self.output_shape = self._factors.shape

    def _forward(self, x: Array) -> Array:
        return self._factors * x

    def _adjoint(self, y: Array) -> Array:
        return self._forward(y)


class GaussianBlur(Operator):
    """Blurs an image on `grid` by `sigma_mm`, one number or one for each axis. There is nothing beyond the grid."""

    def __init__(self, grid: Grid, sigma_mm: float | Sequence[float]) -> None:
        self._sigmas = np.asarray(sigma_mm) / grid.voxel_mm
        self.input_shape = self.output_shape = grid.shape

    def _forward(self, x: Array) -> Array:
        from scipy.ndimage import gaussian_filter  # slow to import

        return gaussian_filter(x, self._sigmas, mode="constant")

    def _adjoint(self, y: Array) -> Array:
        return self._forward(y)


class Projection(Operator):
    """From an image to its integral along each line, in its units times mm, by Joseph's method."""

    def __init__(self, projector: LineProjector, blocks: Sequence[Block]) -> None:
        self._projector, self._blocks = projector, blocks
        self._ends = np.cumsum([len(block.endpoints) for block in blocks])
        self.input_shape, self.output_shape = projector.grid.shape, (int(self._ends[-1]),)

    @classmethod
    def along(
        cls,
        endpoints: Array,
        grid: Grid,
        threads: int | None = None,
        *,
        tof_ps: Array | None = None,
        tof_sigma_ps: Array | float | None = None,
    ) -> "Projection":
        """For lines [n, 6]: x, y and z of one end and then of the other, in mm.

        `tof_ps` [n] is the arrival at end 1 minus that at end 2, and `tof_sigma_ps` its standard deviation, for all or
        for each. An integral is then weighted by the density, per mm, of where that time places the decay.
        """
        if np.ndim(endpoints) != 2 or np.shape(endpoints)[1] != 6:
            raise InputError(f"endpoints has the shape {np.shape(endpoints)}. Give one row of six for each line.")
        if tof_ps is None and tof_sigma_ps is None:
            return cls(LineProjector(grid, threads), [Block.of(endpoints)])
        if tof_ps is None or np.shape(tof_ps) != (len(endpoints),) or not np.isfinite(tof_ps).all():
            raise InputError("tof_ps: give one finite time for each line.")
        sigmas = np.asarray(tof_sigma_ps, float)
        if sigmas.shape not in ((), (len(endpoints),)) or not np.all((sigmas > 0) & np.isfinite(sigmas)):
            raise InputError("tof_sigma_ps: give a width above 0, for all lines or for each.")
        tof = MM_PER_TOF_PS * np.column_stack(np.broadcast_arrays(tof_ps, sigmas))
        return cls(LineProjector(grid, threads), [Block.of(endpoints, tof)])

    def _forward(self, x: Array) -> Array:
        return np.concatenate(self._projector.forward(x, self._blocks))

    def _adjoint(self, y: Array) -> Array:
        return self._projector.back(np.split(y, self._ends[:-1]), self._blocks)


class _Chain(Operator):
    def __init__(self, second: Operator, first: Operator) -> None:
        if first.output_shape != second.input_shape:
            raise InputError(
                f"the operator on the right gives the shape {first.output_shape}, but that on the left takes "
                f"{second.input_shape}. The right one is applied first."
            )
        self._first, self._second = first, second
        self.input_shape, self.output_shape = first.input_shape, second.output_shape

    def _forward(self, x: Array) -> Array:
        return self._second._forward(self._first._forward(x))

    def _adjoint(self, y: Array) -> Array:
        return self._first._adjoint(self._second._adjoint(y))


class _Adjoint(Operator):
    def __init__(self, of: Operator) -> None:
        self._of, self.input_shape, self.output_shape = of, of.output_shape, of.input_shape

    def _forward(self, x: Array) -> Array:
        return self._of._adjoint(x)

    def _adjoint(self, y: Array) -> Array:
        return self._of._forward(y)


def _applied(operator: Operator, x: Any) -> Any:
    if tuple(np.shape(x)) != operator.input_shape:
        raise InputError(f"the operator takes the shape {operator.input_shape}, but got {tuple(np.shape(x))}.")
    if hasattr(x, "requires_grad"):
        return _differentiable().apply(x, operator)
    return operator._forward(np.asarray(x, np.float32))


@cache
def _differentiable() -> Any:
    import torch  # only for those who have loaded it already

    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, x: torch.Tensor, operator: Operator) -> torch.Tensor:
            context.operator = operator
            return torch.from_numpy(operator.forward(x.detach().cpu().numpy())).to(x)

        @staticmethod
        def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
            return context.operator.adjoint(gradients[0]), None

    return Linear
