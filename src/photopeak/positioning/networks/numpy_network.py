"""The default network in NumPy, so that `position` need not wait seconds for PyTorch to load."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak.positioning.networks.wiring import PARTS, Wiring, count_blocks
from photopeak.positioning.windows import Windows

# NumPy has no erf. A least-squares fit gives the normal distribution as 1 / (1 + exp(x p(x^2))); these are p's,
# highest power first. The activation is then right to 3e-5.
_NORMAL_AS_LOGISTIC = 0.00071746472, -0.07410069, -1.59491694
_SATURATED = 6.0  # beyond which that is 0 or 1 in single precision
_EPSILON = 1e-5  # PyTorch's, in its layer norm


def _linear(transposed: Array, bias: Array, x: Array) -> Array:
    y = x @ transposed
    y += bias
    return y


class NumpyNetwork(Wiring):
    def __init__(self, windows: Windows, parameters: dict[str, Array]) -> None:
        """One without the layer `more` answers with zeros there."""
        width, outputs = len(parameters["light.bias"]), 4 + 7 * PARTS
        unused = {"more.weight": np.zeros((outputs, width), np.float32), "more.bias": np.zeros(outputs, np.float32)}
        arrays = unused | parameters

        def linear(name: str) -> Any:
            return partial(_linear, np.ascontiguousarray(arrays[f"{name}.weight"].T), arrays[f"{name}.bias"])

        for name in ("light", "head", "more", "gain_place", "gain"):
            setattr(self, name, linear(name))
        for name in ("inner", "outer"):
            setattr(self, name, [linear(f"{name}.{k}") for k in range(count_blocks(parameters))])
        for name in ("kind", "column", "gain_kind"):
            setattr(self, name, partial(np.take, arrays[f"{name}.weight"], axis=0))
        for name in ("slot_mean", "log_total_range", "start", "told_column"):
            setattr(self, name, arrays[name])
        self.kind_of = windows.kinds

    def normalised(self, x: Array, dtype: Any) -> Array:
        width = x.shape[1]
        x = x - (x @ np.full(width, 1 / width, dtype))[:, None]  # several times as fast as `mean`
        x *= (1 / np.sqrt(np.einsum("ij,ij->i", x, x) / width + _EPSILON))[:, None]
        return x

    def gelu(self, x: Array) -> Array:
        bounded = x.clip(-_SATURATED, _SATURATED)
        squares = np.square(bounded)
        y = squares * _NORMAL_AS_LOGISTIC[0]
        y += _NORMAL_AS_LOGISTIC[1]
        y *= squares
        y += _NORMAL_AS_LOGISTIC[2]
        y *= bounded
        np.exp(y, out=y)
        y += 1
        x /= y
        return x

    def detached(self, x: Array) -> Array:
        return x

    def single_precision(self) -> AbstractContextManager[Any]:
        return nullcontext()
