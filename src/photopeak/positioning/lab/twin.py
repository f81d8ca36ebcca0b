"""Fit a description's uncertain optics to a flood, so that its simulation is the detector's twin.

Measured and simulated events go through the same conditioning and give the same features, such as the light's
share at each distance from the anchor. Gauss-Newton steps bring the features' means together. They are weighed by
their covariance from event to event, which discounts whatever depends on where the gamma rays happened to stop.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from photopeak._core.arrays import Array
from photopeak._core.progress import progress
from photopeak.detector.schema import SENSOR, Description
from photopeak.detector.symmetry import channel_images, mirror_signs
from photopeak.positioning.lab.channel_calibration import RINGS, ChannelCalibration, ring_shares
from photopeak.positioning.lab.flood import BANDS, equalise, imitate
from photopeak.positioning.lab.spectrum import find_photopeak

# Traces a flood with these settings: the number of events, and which of the random streams.
Trace = Callable[[dict[str, Any], int, int], Array]

_ROUNDS = 0.2, 0.25, 0.3, 0.25  # shares of the time
_FEWEST_TRACED, _MOST_TRACED, _MOST_MEASURED = 150, 5000, 20_000
_MODEL_ERROR = 0.03  # of a feature's spread from event to event: no twin is better
_FEWEST_IN_GROUP, _PEDESTAL_STEPS = 8, 4
_ROUGHEST_DEG = 30  # that a description may have
_TRIAL_STEP, _LONGEST_STEP = 0.8, 1.5  # in prior spreads


class Parameter(NamedTuple):
    """Its value is the change from the description's, in units of its prior spread."""

    key: str
    setting: Callable[[float], Any]
    low: float
    high: float


def uncertain_parameters(description: Description) -> list[Parameter]:
    def loss(key: str, reflectivity: list[float]) -> Parameter:
        losses = np.maximum(1 - np.array(reflectivity), 0.005)
        return Parameter(key, lambda x: _rounded(1 - losses * np.exp(x)), -2.5, -np.log(losses.max()) - 1e-3)

    def roughness(key: str, degrees: float) -> Parameter:
        return Parameter(key, lambda x: _rounded(degrees + 10 * x), -degrees / 10, (_ROUGHEST_DEG - degrees) / 10)

    crystal, material = description.scintillator, f"materials.{description.crystal.material}"
    scale = max(crystal.resolution_scale, 1)
    found = [
        Parameter(f"{material}.photons_per_mev", lambda x: round(crystal.photons_per_mev * np.exp(0.4 * x)), -6, 2.5),
        Parameter(
            f"{material}.resolution_scale", lambda x: _rounded(np.sqrt(scale**2 + 20 * x)), (1 - scale**2) / 20, 15
        ),
        roughness("crystal.roughness_deg", description.crystal.roughness_deg),
    ]
    for name in sorted(set(description.faces.values()) - {SENSOR}):
        surface = description.surfaces[name]
        if surface.reflectivity and min(surface.reflectivity) > 0.05:
            found.append(loss(f"surfaces.{name}.reflectivity", surface.reflectivity))
        if surface.gap or surface.kind == "bare":
            own = description.crystal.roughness_deg if surface.roughness_deg is None else surface.roughness_deg
            found.append(roughness(f"surfaces.{name}.roughness_deg", own))
    return found


def _rounded(values: Any) -> Any:
    return np.squeeze(np.round(values, 4)).tolist()


class Twin(NamedTuple):
    settings: dict[str, Any]  # for `--set`
    noise_pe: float  # that the electronics add to each channel
    described: Array  # some light of the description as it was


def with_noise(light: Array, noise_pe: float, seed: int) -> Array:
    return light + np.float32(noise_pe) * np.random.default_rng(seed).standard_normal(light.shape, np.float32)


class _Features(NamedTuple):
    values: Array  # [event, feature]
    kind: Array  # of the anchor
    group: Array  # -1 for an event that is in none


def _features(conditioning: ChannelCalibration, light: Array, kev: float) -> _Features:
    channels = conditioning.channels
    anchors, totals, rings = ring_shares(channels, light, ~channels.is_rim)
    own = channels.belongs[anchors] & conditioning.live
    shares = light * own / np.maximum(totals, 1e-9)[:, None]
    roots = np.sqrt(shares)
    far = own & (channels.pitches > RINGS[2])[anchors]
    grain = np.sum((roots - roots @ channels.averaging(conditioning.live)) ** 2, axis=1, where=far)
    band = np.select([(totals >= low * kev) & (totals < high * kev) for low, high in BANDS], range(len(BANDS)), -1)
    in_peak = band == len(BANDS) - 1
    energy = (totals / kev - 1) * in_peak  # below the peak, a real spectrum has scatter that the twin lacks
    silent = np.sum(own & (light == 0), axis=1) / own.sum(axis=1).clip(1)
    others = np.sqrt(ring_shares(channels, light, channels.is_rim)[2]), np.sqrt(grain), silent, energy, np.abs(energy)
    values = np.column_stack([np.sqrt(rings), *others]).astype(float)
    return _Features(values, channels.windows.kinds[anchors], band + in_peak * channels.from_rim[anchors])


class Comparison:
    """Gaps between simulated features and the measured ones at the same kind of anchor."""

    def __init__(self, conditioning: ChannelCalibration, readings: Array, kev: float) -> None:
        self._conditioning, self._kev = conditioning, kev
        found = _features(conditioning, conditioning(readings), kev)
        self._groups = len(BANDS) + 2
        shape, kept = (self._groups, len(conditioning.channels.windows.places)), found.group >= 0
        cell, values = (found.group[kept], found.kind[kept]), found.values[kept]
        self._counts, self._means = np.zeros(shape), np.zeros((*shape, values.shape[1]))
        np.add.at(self._counts, cell, 1)
        np.add.at(self._means, cell, values)
        self._means /= np.maximum(self._counts, 1)[..., None]
        self._own = self._residuals(found)

    def _residuals(self, found: _Features) -> list[Array]:
        cell = found.group, found.kind
        residuals, usable = found.values - self._means[cell], self._counts[cell] >= 3
        return [residuals[usable & (found.group == group)] for group in range(self._groups)]

    def gaps(self, light: Array) -> tuple[Array, Array]:
        """[group, feature], and the events in each group."""
        parts = self._residuals(_features(self._conditioning, imitate(self._conditioning, light, self._kev), self._kev))
        return np.array([part.sum(axis=0) / max(len(part), 1) for part in parts]), np.array(list(map(len, parts)))

    def whitening(self, counts: Array) -> tuple[Array, Array]:
        """[group, feature, feature]: turns gaps into spreads between events. And standard errors per spread."""
        size = self._means.shape[-1]
        matrices, worth = np.zeros((self._groups, size, size)), np.zeros(self._groups)
        for group, (own, count) in enumerate(zip(self._own, counts, strict=True)):
            if len(own) >= 5 * size and count >= _FEWEST_IN_GROUP:
                covariance = np.cov(own.T)
                # Shares add up to 1, and some features are constant, so a few combinations hardly vary at all.
                covariance += np.diag(0.02 * np.diag(covariance) + 1e-6)
                matrices[group] = np.linalg.inv(np.linalg.cholesky(covariance))
                worth[group] = (1 / len(own) + 1 / count + _MODEL_ERROR**2) ** -0.5
        return matrices, worth

    def mismatch(self, light: Array) -> float:
        """Less the part that chance gives."""
        gaps, counts = self.gaps(light)
        matrices, worth = self.whitening(counts)
        used = worth > 0
        squares = np.mean(np.einsum("gij,gj->gi", matrices, gaps)[used] ** 2, axis=1) - 1 / counts[used]
        return float(np.sqrt(max(np.sum(squares * counts[used]) / max(counts[used].sum(), 1), 0)))


class _Fit:
    """Its values are the optics', the variance of the electronics' noise, a pedestal, and each zone's gain."""

    def __init__(
        self, conditioning: ChannelCalibration, readings: Array, kev: float, trace: Trace, is_scan: bool
    ) -> None:
        self.conditioning, self._readings, self._kev, self._trace = conditioning, readings, kev, trace
        self._equalise = partial(equalise, is_scan=is_scan)
        channels = conditioning.channels
        detector = channels.windows.detector
        self.optics = uncertain_parameters(detector.description)
        self._mirrors = [channel_images(detector, signs) for signs in mirror_signs(detector)]
        bounds = [(p.low, p.high) for p in self.optics] + [(0, 100)] + [(-20, 20)] * (channels.zone.max() + 2)
        self._low, self._high = np.array(bounds).T
        self._noise = len(self.optics)  # its place among the values
        spread = max(np.log(conditioning.gain[conditioning.live]).std(), 0.05)
        self._zone_gain = spread / np.sqrt(np.bincount(channels.zone))  # what chance gives
        # Covers that were put on together are likely to fall short of their data sheets together.
        is_loss = np.array(
            [p.key.endswith("reflectivity") for p in self.optics] + [False] * (len(bounds) - self._noise)
        )
        self._prior = np.vstack(
            [np.eye(len(bounds)), 3 * (np.diag(is_loss) - is_loss / max(is_loss.sum(), 1))[is_loss]]
        )
        self.values = np.zeros(len(self._low))
        self._slopes: Array | None = None
        trace(self.settings(self.values), 1, 0)  # loads the kernels
        self.start, self.traced = time.monotonic(), 0
        self.described = self.light(self.values, _FEWEST_TRACED, 0)
        each = 1 / channels.belongs.sum(axis=1).mean()
        self._noise_pe = 0.1 * each * find_photopeak(channels.spots(self.described)[1]).centre
        self._pedestal_kev = 0.6 * each * kev

    def settings(self, values: Array) -> dict[str, Any]:
        return {p.key: p.setting(x) for p, x in zip(self.optics, values, strict=False)}

    def noise_pe(self, values: Array) -> float:
        return float(self._noise_pe * np.sqrt(values[self._noise]))

    def light(self, values: Array, events: int, stream: int) -> Array:
        self.traced += events
        return self._trace(self.settings(values), events, stream)

    def _changed(self, change: Array) -> ChannelCalibration:
        gain, (pedestal, *zones) = self.conditioning.gain, change[self._noise + 1 :]
        return replace(
            self.conditioning,
            pedestal=self.conditioning.pedestal + pedestal * self._pedestal_kev * gain[gain > 0].mean() * (gain > 0),
            gain=gain * np.exp(self._zone_gain * zones)[self.conditioning.channels.zone],
        ).with_peak_at(self._kev, self._readings)

    def step(self, events: int, for_each_slope: int, stream: int) -> None:
        values = self.values
        light = self.light(values, events, stream)
        if not values.any():
            self.described = light
        mirrored = with_noise(np.concatenate([light[:, m] for m in self._mirrors]), self.noise_pe(values), stream)
        if not values.any() and np.any(self.conditioning.least_light > 0):
            self._find_pedestal(mirrored)
        self.conditioning = self._equalise(self.conditioning, self._readings, self._kev, mirrored, iterations=3)
        comparison = Comparison(self.conditioning, self._readings, self._kev)
        gaps, counts = comparison.gaps(mirrored)
        if for_each_slope:  # noise flattens the steps, so slopes are averaged over the rounds
            slopes = self._find_slopes(comparison, light, for_each_slope, stream)
            self._slopes = slopes if self._slopes is None else (self._slopes + slopes) / 2
        matrices, worth = comparison.whitening(counts / len(self._mirrors))
        weighed = matrices * worth[:, None, None]
        rows = np.concatenate([*(weighed @ self._slopes), self._prior])
        targets = -np.concatenate([*np.einsum("gij,gj->gi", weighed, gaps), self._prior @ values])
        bounds = np.maximum(self._low - values, -_LONGEST_STEP), np.minimum(self._high - values, _LONGEST_STEP)
        change = lsq_linear(rows, targets, bounds).x
        self.conditioning, self.values = self._changed(change), np.clip(values + change, self._low, self._high)

    def _find_pedestal(self, light: Array) -> None:
        """Behind a threshold it can lie far from the first guess, and the optics would be bent to make up for it."""
        unit = np.eye(len(self.values))[self._noise + 1]
        for _ in range(_PEDESTAL_STEPS):
            self.conditioning = self._equalise(self.conditioning, self._readings, self._kev, light, iterations=2)
            comparison = Comparison(self.conditioning, self._readings, self._kev)
            gaps, counts = comparison.gaps(light)
            lower = Comparison(self._changed(-0.3 * unit), self._readings, self._kev).gaps(light)[0]
            matrices, worth = comparison.whitening(counts / len(self._mirrors))
            gap, slope = (np.einsum("g,gij,gj->gi", worth, matrices, x).ravel() for x in (gaps, (gaps - lower) / 0.3))
            change = np.clip(-gap @ slope / (slope @ slope + 1), -1, 1)
            if abs(change) < 0.15:
                return
            self.conditioning = self._changed(change * unit)

    def _find_slopes(self, comparison: Comparison, light: Array, events: int, stream: int) -> Array:
        """[group, feature, value]. Every trial has the same gamma rays."""
        values, units = self.values, np.eye(len(self.values))

        def gaps(of: Array, at: Array, against: Comparison = comparison) -> Array:
            return against.gaps(with_noise(of, self.noise_pe(at), stream))[0]

        base, columns = gaps(light[:events], values), []
        for k in range(len(self.optics)):
            room = {1: self._high[k] - values[k], -1: values[k] - self._low[k]}
            sign = max(room, key=lambda s: (min(room[s], _TRIAL_STEP), s * (-1) ** stream))
            step = sign * min(room[sign], _TRIAL_STEP)
            columns.append((gaps(self.light(values + step * units[k], events, stream), values) - base) / step)
        base = gaps(light, values)
        columns.append(gaps(light, values + units[self._noise]) - base)
        for unit in units[self._noise + 1 :]:
            other = Comparison(self._changed(-0.3 * unit), self._readings, self._kev)
            columns.append((gaps(light, values, other) - base) / -0.3)
        return np.stack(columns, axis=-1)


def fit_twin(
    conditioning: ChannelCalibration, readings: Array, kev: float, trace: Trace, seconds: float, is_scan: bool
) -> tuple[Twin, ChannelCalibration]:
    """The twin, and the conditioning with gains and pedestals to match it. It takes about `seconds`."""
    fit = _Fit(conditioning, readings[:_MOST_MEASURED], kev, trace, is_scan)
    with progress("Fitting the twin", len(_ROUNDS)) as done:
        for stream, share in enumerate(_ROUNDS):
            events = share * seconds * fit.traced / (time.monotonic() - fit.start)
            if stream < len(_ROUNDS) - 1:
                few = int(np.clip(events / (len(fit.optics) + 2), _FEWEST_TRACED, _MOST_TRACED))
                fit.step(2 * few, few, stream)
            else:  # slopes need only be rough, so the last round spends all on the gaps
                fit.step(int(np.clip(events, 4 * _FEWEST_TRACED, 4 * _MOST_TRACED)), 0, stream)
            done(stream + 1)
    return Twin(fit.settings(fit.values), fit.noise_pe(fit.values), fit.described), fit.conditioning
