"""A readout that sums its sensors into fewer signals, as the light response sees it.

Its patterns only stand for the signals. So the sensors' gains cannot be divided out of them, as they can where each
sensor is read. Simulated light is given those gains instead, and goes through the same sums.
"""

from collections.abc import Callable

import numpy as np

from photopeak._core.arrays import Array
from photopeak.positioning.lab.channel_calibration import ChannelCalibration

_MOMENTS_WITH_A_WIDTH = 6  # the light's sum, its centroid, and its three second moments
_RIDGE = 1e-4  # for signals that are sums of others, or have no live sensor


class Signals:
    def __init__(self, matrix: Array, patterns: Callable[[Array], Array]) -> None:
        """`matrix` is [signal, sensor], and `patterns` spreads the signals of some light back over the sensors."""
        self._matrix, self._inverse, self._patterns = matrix, np.linalg.pinv(matrix), patterns
        self.gains = np.ones(len(matrix))  # of the amplifiers, after the sums
        # Without the light's width, no pattern tells its depth or how far the walls have drawn it inwards.
        self.tell_width = np.linalg.matrix_rank(matrix) >= _MOMENTS_WITH_A_WIDTH

    def _amplifying(self) -> Array:
        """[sensor, sensor]: charges times this have the signals that the amplifiers give."""
        change = self._inverse @ ((self.gains - 1)[:, None] * self._matrix)
        return (np.eye(len(change)) + change.T).astype(np.float32)

    def read(self, conditioning: ChannelCalibration, light: Array) -> Array:
        """The conditioned patterns that this light on the sensors gives."""
        charges = (light * conditioning.gain.astype(np.float32)) @ self._amplifying()
        return conditioning(self._patterns(charges + conditioning.pedestal.astype(np.float32)))

    def unamplified(self, conditioning: ChannelCalibration, patterns: Array) -> Array:
        """Conditioned patterns, changed so that their signals are those before the amplifiers."""
        gain = conditioning.gain
        change = gain[:, None] * np.linalg.inv(self._amplifying()) / np.where(conditioning.live, gain, np.inf)
        return patterns @ change.astype(np.float32)

    def _weighed(self, conditioning: ChannelCalibration, weights: Array) -> tuple[Array, Array]:
        """The matrix for conditioned light, and [event, signal, signal] the inverse of the signals' covariance."""
        matrix = (self._matrix * conditioning.gain / conditioning.gain.mean()).astype(np.float32)
        pairs = (matrix[:, None] * matrix).reshape(-1, matrix.shape[1])
        covariance = ((1 / weights) @ pairs.T).reshape(len(weights), len(matrix), len(matrix))
        typical = np.trace(covariance, axis1=1, axis2=2) / len(matrix)
        covariance += _RIDGE * typical[:, None, None] * np.eye(len(matrix), dtype=np.float32)
        return matrix, np.linalg.inv(covariance)

    def visible_part(self, conditioning: ChannelCalibration, weights: Array) -> Callable[[Array], Array]:
        """For changes in the light [event, sensor], it gives the least ones by `weights` that have their signals."""
        matrix, precision = self._weighed(conditioning, weights)
        return lambda change: (precision @ (change @ matrix.T)[..., None])[..., 0] @ matrix / weights

    def gain_errors(self, conditioning: ChannelCalibration, mean: Array, residuals: Array, weights: Array) -> Array:
        """[signal]: the relative changes of gain that best explain these residuals of the `mean` light."""
        matrix, precision = self._weighed(conditioning, weights)
        expected = mean @ matrix.T
        slopes = precision * expected[:, :, None]
        normal = np.einsum("eij,ej->ij", slopes, expected).astype(float)
        normal += _RIDGE * np.median(np.diag(normal)) * np.eye(len(normal))
        errors = np.linalg.solve(normal, np.einsum("eij,ej->i", slopes, residuals @ matrix.T))
        return errors - errors.mean()
