"""The array type that annotations use."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

MOST_CHANNELS = 16_384  # of a module, and so the most values in a row of any table
