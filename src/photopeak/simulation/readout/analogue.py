"""The charge of a photomultiplier or an APD: each photoelectron in the gate has a gain of its own."""

import math

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.schema import Sensor


def analogue_moments(sensor: Sensor, decay_ns: float, photons: Array) -> tuple[Array, Array]:
    """The charge's mean and variance. The excess noise factor is the mean square of one photoelectron's charge."""
    in_gate, dark = -math.expm1(-sensor.gate_ns / decay_ns), sensor.dark_counts_per_ns * sensor.gate_ns
    excess = sensor.excess_noise or 1.0
    return photons * in_gate + dark, photons * in_gate * (excess - in_gate) + dark * excess


def sample_analogue_charges(
    sensor: Sensor, decay_ns: float, photons: int, trials: int, random: np.random.Generator
) -> Array:
    """With gains from a gamma distribution (Polya's model), whose sum has one too."""
    counted = random.binomial(photons, -math.expm1(-sensor.gate_ns / decay_ns), trials)
    counted += random.poisson(sensor.dark_counts_per_ns * sensor.gate_ns, trials)
    spread = (sensor.excess_noise or 1.0) - 1
    return random.gamma(counted / spread, spread) if spread else counted.astype(float)
