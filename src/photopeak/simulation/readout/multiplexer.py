"""A multiplexed readout: sensors are summed into fewer signals, and only those are known.

Positioning reads a value for each sensor. So the signals are spread back over the sensors, into a pattern that gives
exactly the same signals and holds nothing else. Expectation maximisation from a flat start keeps it positive, and a
least-squares step makes it exact.
"""

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel

_ROUNDS = 12


class Multiplexer:
    def __init__(self, matrix: Array) -> None:
        """`matrix` is [signal, sensor]."""
        self._signals, self._sensors = (np.ascontiguousarray(x, np.uint32) for x in np.nonzero(matrix))
        self._weights, self._inverse = matrix[self._signals, self._sensors], np.linalg.pinv(matrix.T)
        self._rounds = _ROUNDS if matrix.min() >= 0 else 0  # differences of sensors have no positive solution
        self._totals = np.maximum(matrix.sum(axis=0), 1e-30)

    def patterns(self, light: Array) -> Array:
        """[event, sensor]: what the signals say of the light."""
        patterns = light.astype(np.float32)
        scratch = np.zeros((2, len(self._inverse))), np.zeros((2, light.shape[1]))
        _spread(
            self._signals, self._sensors, self._weights, self._totals, self._inverse, self._rounds, *scratch, patterns
        )
        return patterns


@kernel
def _spread(
    signals: Array,
    sensors: Array,
    weights: Array,
    totals: Array,
    inverse: Array,
    rounds: int,
    by_signal: Array,
    by_sensor: Array,
    light: Array,
) -> None:
    def add_up(values: Array, sums: Array) -> None:
        sums[:] = 0
        for k in range(len(weights)):
            sums[signals[k]] += weights[k] * values[sensors[k]]

    read, found, pattern, factor = by_signal[0], by_signal[1], by_sensor[0], by_sensor[1]
    for row in range(len(light)):
        add_up(light[row], read)
        pattern[:] = rounds > 0
        for _ in range(rounds):
            add_up(pattern, found)
            for s in range(len(read)):
                found[s] = max(read[s], 0.0) / max(found[s], 1e-30)
            factor[:] = 0
            for k in range(len(weights)):
                factor[sensors[k]] += weights[k] * found[signals[k]]
            for c in range(len(pattern)):
                pattern[c] *= factor[c] / totals[c]
        add_up(pattern, found)
        for s in range(len(read)):
            for c in range(len(pattern)):
                pattern[c] += (read[s] - found[s]) * inverse[s, c]
        for c in range(len(pattern)):
            light[row, c] = pattern[c]
