"""Sensors and their electronics: from detected photons to a charge in photoelectrons.

The charge's distribution for each number of photons is tabulated once, from microcells.py for a SiPM and from
analogue.py for the others. Drawing from that table takes a few nanoseconds a channel.
"""

import math
from statistics import NormalDist

import numpy as np
from numpy import float32 as f32
from numpy import uint32 as u32

from photopeak._core.arrays import Array
from photopeak._core.cached_tables import cached_table, table_name
from photopeak._core.jit import kernel
from photopeak.detector.model import Detector
from photopeak.detector.schema import Sensor
from photopeak.simulation.base.random import fill_bits, start_event_stream
from photopeak.simulation.readout.analogue import analogue_moments, sample_analogue_charges
from photopeak.simulation.readout.microcells import cell_count, mean_dark_counts, patch_side, sample_charges

_QUANTILE_BITS = 12
_QUANTILES = 2**_QUANTILE_BITS
_SHAPED = 17  # fewer photons have a distribution of their own; more give a normal one
_AVALANCHES = 600_000  # for each tabulated number of photons
_PATCH_AVALANCHES = 128
_FULLEST = 64  # photons per cell, beyond which the charge grows no more
_NOT_IN_TABLE = {"part", "pde", "pitch_mm", "coupling", "coupling_mm", "grid", "gain_spread", "unit"} | {
    "electronic_noise_pe",
    "threshold_pe",
    "dead_channels",
    "dead_fraction",
    "spectral_response",
    "dead_area_reflectivity",
}


class Sipms:
    def __init__(self, detector: Detector, most_photons: int) -> None:
        self._sensor = sensor = detector.description.sensor
        decay_ns = detector.description.scintillator.decay_ns
        name = table_name("sipm", __name__, sensor.model_dump_json(exclude=_NOT_IN_TABLE), str(decay_ns))
        table = cached_table(
            name, lambda: (_tabulate if sensor.kind == "sipm" else _tabulate_analogue)(sensor, decay_ns)
        )
        self._shapes = table[:-3].astype(f32)
        photons, mean, variance = table[-3:, np.isfinite(table[-3])]
        # What the light adds, per photon, changes slowly with the logarithm of their number.
        n = np.minimum(np.arange(most_photons + 1), photons[-1])
        mean, variance = (
            x[0] + n * np.interp(np.log(np.maximum(n, 1)), np.log(photons[1:]), (x[1:] - x[0]) / photons[1:])
            for x in (mean, variance)
        )
        self._moments = np.column_stack([mean, np.sqrt(np.maximum(variance, 0))]).astype(f32)

        random, shape = np.random.default_rng(sensor.unit), (detector.modules, detector.channels)
        self.gains = np.maximum(random.normal(1, sensor.gain_spread, shape), 0.05).astype(f32)
        self.gains[random.random(shape) < sensor.dead_fraction] = 0
        self.gains[:, sensor.dead_channels] = 0

    def charges(
        self, light: Array, primaries: Array, triggers: Array, modules: Array, seed: int, purpose: int
    ) -> Array:
        sensor, charges = self._sensor, np.empty(light.shape, f32)
        noise, threshold = (
            f32(sensor.electronic_noise_pe),
            f32(-np.inf if sensor.threshold_pe is None else sensor.threshold_pe),
        )
        state, bits = np.zeros(2, u32), np.zeros(light.shape[1], u32)
        tables = self._moments, self._shapes, self.gains
        _draw(light, primaries, triggers, modules, *tables, noise, threshold, seed, purpose, state, bits, charges)
        return charges


def _empty_table() -> Array:
    """Rows of standardised quantiles, the last of them normal; then photons, means and variances, padded."""
    table = np.full((_SHAPED + 4, _QUANTILES), np.nan)
    table[:-3] = [NormalDist().inv_cdf((k + 0.5) / _QUANTILES) for k in range(_QUANTILES)]
    return table


def _standard_quantiles(charges: Array) -> Array:
    return (np.quantile(charges, (np.arange(_QUANTILES) + 0.5) / _QUANTILES) - charges.mean()) / charges.std()


def _tabulate_analogue(sensor: Sensor, decay_ns: float) -> Array:
    random, table, photons = np.random.default_rng(0), _empty_table(), np.array([0, 1, 1e12])  # both moments are linear
    table[-3:, : len(photons)] = photons, *analogue_moments(sensor, decay_ns, photons)
    for k in range(_SHAPED):
        if (charges := sample_analogue_charges(sensor, decay_ns, k, 2**17, random)).std() > 0:
            table[k] = _standard_quantiles(charges)
    return table


def _tabulate(sensor: Sensor, decay_ns: float) -> Array:
    random, cells, table = np.random.default_rng(0), cell_count(sensor), _empty_table()
    most = min(_FULLEST * cells, 4e6)
    wanted = [*range(_SHAPED), *np.geomspace(24, most, math.ceil(math.log(most / 24, 1.6)) + 1)]
    k = 0
    for photons in wanted:
        # Mean and variance both grow with the area, so a patch stands for a crowded sensor.
        side = patch_side(sensor, photons, _PATCH_AVALANCHES if photons >= _SHAPED else 10**9)
        patches = cells / side**2 if side < round(math.sqrt(cells)) else 1.0
        on_patch = round(photons / patches)
        if k and on_patch * patches <= table[-3, k - 1]:
            continue
        trials = int(np.clip(_AVALANCHES / (on_patch + mean_dark_counts(sensor) / patches + 1), 500, 2**17))
        charges = sample_charges(sensor, decay_ns, on_patch, side, trials, random)
        table[-3:, k] = on_patch * patches, charges.mean() * patches, charges.var() * patches
        if photons < _SHAPED and charges.std() > 0:
            table[k] = _standard_quantiles(charges)
        k += 1
    return table


@kernel
def _draw(
    light: Array,
    primaries: Array,
    triggers: Array,
    modules: Array,
    moments: Array,
    shapes: Array,
    gains: Array,
    noise: f32,
    threshold: f32,
    seed: int,
    purpose: int,
    state: Array,
    bits: Array,
    charges: Array,
) -> None:
    normal, most, channels = shapes[_SHAPED], u32(len(moments) - 1), np.uint64(light.shape[1])
    for row in range(len(light)):
        start_event_stream(state, seed, purpose, primaries[row], triggers[row])
        fill_bits(state, bits)
        photons, gain, charge = light[row], gains[modules[row]], charges[row]
        for c in range(channels):
            n, quantile = min(u32(photons[c]), most), bits[c] >> u32(32 - _QUANTILE_BITS)
            charge[c] = moments[n, 0] + moments[n, 1] * shapes[min(n, u32(_SHAPED)), quantile]
        for c in range(channels):
            charge[c] *= gain[c]
        if noise > 0:
            for c in range(channels):
                charge[c] += noise * normal[bits[c] & u32(_QUANTILES - 1)] * f32(gain[c] > 0)
        for c in range(channels):
            charge[c] *= f32(charge[c] >= threshold)
