"""For code that runs on NumPy's arrays and on PyTorch's tensors alike.

`position` gives such code arrays. The export to ONNX gives it tensors, and records what it does to them. So it may not
branch on their values, or take their `len`.
"""

import sys
from typing import Any

import numpy as np

from photopeak._core.arrays import Array


def library_of(values: Any) -> Any:
    """The module `numpy` or `torch`."""
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def like(values: Any, constant: Array) -> Any:
    """The `constant`, in the library of those `values`."""
    return constant if isinstance(values, np.ndarray) else library_of(values).from_numpy(constant.copy())


def as_type(values: Any, name: str) -> Any:
    dtype = getattr(library_of(values), name)
    return values.astype(dtype, copy=False) if isinstance(values, np.ndarray) else values.to(dtype)


def positive_part(values: Any) -> Any:
    """With an upper bound too NumPy is three times as fast, but PyTorch 2.13 cannot export that."""
    return values.clip(0.0, np.finfo(values.dtype).max if isinstance(values, np.ndarray) else None)


def look_up(table: Array, rows: Any) -> Any:
    """`table[rows]`, of a constant table."""
    return table.take(rows, axis=0) if isinstance(rows, np.ndarray) else like(rows, table)[rows.long()]


def from_each_row(values: Any, columns: Any) -> Any:
    """`values[i, columns[i, j]]`, for every i and j. `values` may have one more axis, which is kept."""
    if not isinstance(values, np.ndarray):
        columns = columns.long()
        return values.gather(1, columns if values.ndim == 2 else columns[:, :, None].expand(-1, -1, values.shape[2]))
    places = columns.astype(np.intp)  # twice as fast as take_along_axis
    places += values.shape[1] * np.arange(len(values))[:, None]
    return values.reshape(-1, *values.shape[2:]).take(places, axis=0)


def kth_largest(values: Any, k: int) -> Any:
    """[row, 1]."""
    return np.partition(values, -k, axis=1)[:, [-k]] if isinstance(values, np.ndarray) else values.topk(k)[0][:, -1:]


def with_columns(values: Any, columns: Array, new: Any) -> Any:
    """`values[:, columns] = new`. An array is changed in place, and a tensor copied."""
    if isinstance(values, np.ndarray):
        values[:, columns] = new
        return values
    sources = np.arange(values.shape[1])
    sources[columns] = values.shape[1] + np.arange(len(columns))
    return library_of(values).cat([values, new], 1).index_select(1, like(values, sources)) if len(columns) else values


def rising_order(values: Any, most: int) -> Any:
    """[row, place]: the columns of each row's `most` smallest values. NaN comes last, and equals keep their order."""
    if isinstance(values, np.ndarray):
        return np.argsort(values, axis=1, stable=True)[:, :most]
    return values.nan_to_num(np.inf).topk(min(most, values.shape[1]), largest=False)[1]  # ONNX's TopK is stable


def interpolate(x: Any, knots: Array, values: Array) -> Any:
    """`np.interp`, in single precision. For a tensor it is a sum of ramps, one between each two knots."""
    if isinstance(x, np.ndarray):
        return np.interp(x, knots, values).astype(np.float32)
    total = 0 * x + float(values[0])
    for start, step, rise in zip(knots[:-1], np.maximum(np.diff(knots), 1e-6), np.diff(values), strict=True):
        total = total + ((x - float(start)) / float(step)).clip(0, 1) * float(rise)
    return total
