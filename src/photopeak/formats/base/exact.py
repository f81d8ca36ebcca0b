"""Numbers that a float would round: event numbers, and times counted from 1970."""

from decimal import Decimal
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError

MOST_EXACT = 2**53  # of the whole numbers in a float
_LONGEST_NS = 1e15  # twelve days, at which a float steps by an eighth of a ns


class Clock:
    """Times in one unit. If the first is too large for a float, they count from the whole second before it.

    That second goes into `info` as `time_origin_s`.
    """

    def __init__(self, ns_per_unit: float | None, info: dict[str, Any]) -> None:
        self._ns_per_unit, self._info = ns_per_unit, info
        self._origin: int | None = None
        self.limit = min(MOST_EXACT, _LONGEST_NS / (ns_per_unit or 1e-3))

    def elapsed(self, times: Array) -> Array:
        """As floats in the same unit, of floats, integers or Decimals."""
        if self._origin is None:
            finite = times[np.isfinite(times.astype(float))]
            if not len(finite):
                return times.astype(float)
            per_second = round(1e9 / self._ns_per_unit) if self._ns_per_unit else 1
            self._origin = int(finite[0]) // per_second * per_second if finite[0] >= self.limit else 0
        if not self._origin:
            return times.astype(float)
        if self._ns_per_unit:
            self._info["time_origin_s"] = self._origin // round(1e9 / self._ns_per_unit)
        if times.dtype.kind in "iu" and self._origin < 2**63:
            return (times.astype(np.int64) - self._origin).astype(float)
        return (times - (self._origin if times.dtype == object else float(self._origin))).astype(float)


def exactly(cells: Any, limit: float) -> Array:
    """A pyarrow array of text or decimals as integers; or else as floats if they stay under `limit`; or as Decimals."""
    import pyarrow

    try:
        if not cells.null_count:
            return np.asarray(cells.cast(pyarrow.int64()))
    except pyarrow.ArrowInvalid:
        pass
    values = np.asarray(cells.cast(pyarrow.float64()))
    if not np.any(np.abs(values) >= limit):
        return values
    return np.array([Decimal("nan" if cell is None else cell) for cell in cells.to_pylist()])


def whole_numbers(values: Array, name: str, where: str, rows: Array) -> Array:
    """As int64. Unsigned ones past its range wrap round, which keeps them distinct."""
    if values.dtype.kind in "iub":
        return values.astype(np.int64)
    rough = values.astype(float)
    wrong = ~((rough == np.rint(rough)) & (np.abs(rough) < (2**63 if values.dtype == object else MOST_EXACT)))
    if wrong.any():
        k = wrong.argmax()
        cause = "too large to keep its digits" if np.abs(rough[k]) >= MOST_EXACT else "not a whole number"
        raise InputError(f"{where} {rows[k]}: {name} is {values[k]}, which is {cause}. Mend it.")
    return values.astype(np.int64)
