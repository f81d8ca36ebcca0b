"""Learn a block's light response from its flood, where no choice of the twin's optics would match.

A sensor's light is a smooth function of its distance from the flash and of the flash's depth, plus a second such
function of its distance from the flash's mirror image in each wall. All sensors share both, so a few thousand events
fix them. Each has its own gain, and counting and electronic noise. The twin's gamma rays say where the flashes are.

The response starts as the twin's, and is corrected by turns (indirect inference). An estimator positions the measured
events and a simulated flood. Both are moved until they are spread as the simulated ones truly are: in depth, under
each sensor, and along the crystal's edges. The functions are fitted to each at those positions, and the difference is
added to the response. The estimator's errors, and gamma rays that scattered, bias both fits alike, and so cancel.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from photopeak._core.arrays import Array
from photopeak.data.table import Batch, take
from photopeak.detector.model import Detector
from photopeak.positioning.lab.spectrum import find_photopeak

_ROUNDS, _DAMPING = 8, 0.6
_BAND = 2 / 3, 1.5  # of the photopeak: down to its Compton edge, since less light is collected at the walls
_MOST_FITTED, _SIMULATED = 6000, 9000  # events
_KNOTS, _IMAGE_KNOTS, _DEPTH_KNOTS = 24, 12, 6
_DISTANCE_BINS, _DEPTH_BINS = 1024, 128  # in which the functions are looked up
_STIFFNESS = 1e-4  # against bending between knots, as a share of the mean weight of the data on one
_DEPTH_LAYERS, _QUANTILES = 3, np.linspace(0.005, 0.995, 17)
_FEWEST_MATCHED = 200
_EVEN_FLOOD = 0.25  # how far the rim's share of the events may differ from the twin's, in a flood that reaches it


def has_one_face(detector: Detector) -> bool:
    """Whether it is a block that is read on one face, opposite or at the entrance."""
    depths = detector.readout.positions @ detector.solid.frames[0, 2]
    return not detector.solid.is_ring and bool(np.ptp(depths) < 1e-3)


def _tents(shares: Array, knots: int) -> Array:
    """[share, knot]: the weights of linear interpolation from 0 to 1."""
    return np.maximum(1 - np.abs(shares.clip(0, 1)[:, None] * (knots - 1) - np.arange(knots)), 0).astype(np.float32)


def _bending(knots: int) -> Array:
    steps = np.diff(np.eye(knots), 2, axis=0)
    return steps.T @ steps


class _Fitted(NamedTuple):
    knots: Array  # [depth, distance]: those of the flash, then those of its images
    gains: Array
    scatter: Array  # [2]: the typical squared residual of dim readings, and of bright ones


class Response:
    """Light is in keV, for a flash of `kev`. Lengths across the face are in pitches, and depth runs from 0 to 1."""

    def __init__(self, detector: Detector, kev: float, seed: int) -> None:
        solid, pitch = detector.solid, detector.description.sensor.pitch_mm
        low, high = (function(solid.hull @ solid.frames[0].T, axis=0) for function in (np.min, np.max))
        scale = np.array([pitch, pitch, high[2] - low[2]])
        self._frame, self._origin = (solid.frames[0].T / scale).astype(np.float32), (low / scale).astype(np.float32)
        self._size = ((high - low) / scale).astype(np.float32)
        self._sensors = self._own(detector.readout.positions)[:, :2]
        self._kev, self._random = kev, np.random.default_rng(seed)
        middles = (np.arange(_DISTANCE_BINS) + 0.5) / _DISTANCE_BINS
        self._direct, self._image = _tents(middles, _KNOTS), _tents(middles, _IMAGE_KNOTS)
        self._knots = np.zeros((_DEPTH_KNOTS, _KNOTS + _IMAGE_KNOTS))
        self._gains = np.ones(detector.channels, np.float32)
        self._kev_per_count, self._noise_variance, self._yield_spread = 1.0, 0.0, 0.0

    def _own(self, points: Array) -> Array:
        return np.nan_to_num(points).astype(np.float32) @ self._frame - self._origin

    def _distance_bins(self, places: Array) -> list[Array]:
        """[event, channel], from the flash and from each of its four images. The bins are finest close by."""
        x, y = ((places[:, [axis]] - self._sensors[:, axis]) ** 2 for axis in (0, 1))
        squares = [x + y]
        for axis, other in ((0, y), (1, x)):
            sums = places[:, [axis]] + self._sensors[:, axis]
            squares += [sums**2 + other, (2 * self._size[axis] - sums) ** 2 + other]
        reach = float(np.hypot(*self._size[:2]))
        scale = np.float32(_DISTANCE_BINS * (reach + 3) / reach)
        bins = (scale * distance / (distance + 3) for distance in map(np.sqrt, squares))
        return [np.minimum(values, _DISTANCE_BINS - 1).astype(np.int32) for values in bins]

    def _mean(self, knots: Array, places: Array, bins: list[Array]) -> Array:
        by_depth = _tents((np.arange(_DEPTH_BINS) + 0.5) / _DEPTH_BINS, _DEPTH_KNOTS) @ knots.astype(np.float32)
        direct, image = by_depth[:, :_KNOTS] @ self._direct.T, by_depth[:, _KNOTS:] @ self._image.T
        rows = np.clip(places[:, 2:] * _DEPTH_BINS, 0, _DEPTH_BINS - 1).astype(np.int32) * _DISTANCE_BINS
        light = direct.take(rows + bins[0])
        for own in bins[1:]:
            light += image.take(rows + own)
        return np.maximum(light, 0)

    def _flash(self, points: Array) -> Array:
        places = self._own(points).clip(0, self._size)
        return self._mean(self._knots, places, self._distance_bins(places))

    def light(self, truth: Batch) -> Array:
        """Of gamma rays, each as two flashes with the right centroid: its first interaction, and the rest."""
        centroid = np.nan_to_num(truth["centroid"])
        first = np.where(np.isfinite(truth["first_position"]), truth["first_position"], centroid)
        light, step = self._flash(first), truth["second_position"] - first
        if (twice := np.flatnonzero(np.sum(step**2, axis=1) > 0)).size:
            shift, step = (centroid - first)[twice], step[twice]
            later = np.clip(np.sum(shift * step, axis=1) / np.sum(step**2, axis=1), 0.02, 1)[:, None]
            light[twice] += later * (self._flash(first[twice] + shift / later) - light[twice])
        yields = self._random.normal(1, self._yield_spread, len(light)).clip(0) * truth["deposit_kev"] / self._kev
        counts = self._random.poisson(light * (yields / self._kev_per_count)[:, None]).astype(np.float32)
        noise = self._random.standard_normal(light.shape, np.float32) * np.float32(np.sqrt(self._noise_variance))
        return (counts * np.float32(self._kev_per_count) + noise) * self._gains

    def fit(
        self,
        measured: Array,
        twin: Batch,
        kev_per_count: float,
        through_readout: Callable[[Array], Array],
        locate: Callable[[Array], Array],
    ) -> float:
        """Returns how many times smaller than the twin's its gap to the flood has become; 0 with too few events.

        `measured` is conditioned light. `twin` is a simulated flood, with light on the same scale that has yet to go
        `through_readout`. `locate` gives the positions of light patterns.
        """

        def in_peak(light: Array) -> tuple[Array, Array, Array]:
            totals = light.sum(axis=1) / self._kev
            rows = np.flatnonzero((totals > _BAND[0]) & (totals < _BAND[1]))[:_MOST_FITTED]
            return self._own(locate(light[rows])), light[rows], rows

        is_single = ~np.isfinite(twin["second_position"][:, 0]) & (twin["deposit_kev"] > 0.95 * self._kev)
        singles = take(twin, np.flatnonzero(is_single)[:_MOST_FITTED])
        twin = take(twin, np.flatnonzero(twin["deposit_kev"] > 0.7 * _BAND[0] * self._kev)[:_SIMULATED])
        if len(singles["light"]) < _FEWEST_MATCHED or len((found := in_peak(measured))[1]) < _FEWEST_MATCHED:
            return 0.0
        self._knots = self._regress(self._own(singles["centroid"]), singles["light"], None).knots
        self._kev_per_count, self._noise_variance = kev_per_count, (0.3 * kev_per_count) ** 2
        peak = find_photopeak(measured.sum(axis=1))
        self._yield_spread = 0.5 * peak.sigma / peak.centre  # the rest comes with the place, and from counting
        probes = self._own(singles["centroid"][:1000])
        probe_bins, gaps = self._distance_bins(probes), []
        for turn in range(_ROUNDS + 1):  # the first only judges the twin
            places, light, rows = in_peak(through_readout(self.light(twin) if turn else twin["light"].copy()))
            if len(light) < _FEWEST_MATCHED:
                return 0.0
            true = self._own(twin["centroid"][rows])  # not even, where little light is collected at the edges
            wanted = self._regress(self._spread_like(found[0], true), found[1], self._knots)
            own = self._regress(self._spread_like(places, true), light, self._knots)
            means = [self._mean(fitted.knots, probes, probe_bins) * fitted.gains for fitted in (wanted, own)]
            gaps.append(np.abs(means[0] - means[1]).mean())
            if turn:
                self._knots = self._knots + _DAMPING * (wanted.knots - own.knots)
                self._gains *= (wanted.gains / own.gains) ** _DAMPING
                dim, bright = np.clip(wanted.scatter / own.scatter, 0.25, 4) ** _DAMPING
                self._noise_variance, self._kev_per_count = self._noise_variance * dim, self._kev_per_count * bright
        return float(gaps[0] / gaps[-1])

    def _regress(self, places: Array, light: Array, expected: Array | None) -> _Fitted:
        """Least squares, with the weights that counting would give to the light of the `expected` knots."""
        places = places.clip(0, self._size)
        bins, width, usual = self._distance_bins(places), _KNOTS + _IMAGE_KNOTS, np.float32(light.mean())
        mean = np.zeros_like(light) if expected is None else self._mean(expected, places, bins)
        weights, depth = 1 / np.sqrt(mean + usual), _tents(places[:, 2], _DEPTH_KNOTS)
        normal, target = np.zeros((_DEPTH_KNOTS * width,) * 2), np.zeros(_DEPTH_KNOTS * width)
        layer = np.minimum(places[:, 2] * (_DEPTH_KNOTS - 1), _DEPTH_KNOTS - 2).astype(int)
        for k in range(_DEPTH_KNOTS - 1):  # an event bears only on the two depths beside it
            for rows in np.array_split(found := np.flatnonzero(layer == k), len(found) * light.shape[1] // 2**14 + 1):
                images = np.sum([self._image[own[rows]] for own in bins[1:]], axis=0)
                terms = np.concatenate([self._direct[bins[0][rows]], images], axis=2) * weights[rows, :, None]
                design = (depth[rows, None, k : k + 2, None] * terms[:, :, None]).reshape(-1, 2 * width)
                both = slice(k * width, (k + 2) * width)
                normal[both, both] += design.T @ design
                target[both] += (light[rows] / self._gains * weights[rows]).ravel() @ design
        stiffness = np.kron(
            np.eye(_DEPTH_KNOTS), block_diag(_bending(_KNOTS), _bending(_IMAGE_KNOTS) + np.eye(_IMAGE_KNOTS))
        )
        stiffness += np.kron(_bending(_DEPTH_KNOTS), np.eye(width))
        knots = np.linalg.solve(normal + _STIFFNESS * np.diag(normal).mean() * stiffness, target).reshape(-1, width)
        fitted = self._mean(knots, places, bins) * self._gains
        gains = (np.sum(light * weights**2, axis=0) + 1) / (np.sum(fitted * weights**2, axis=0) + 1)
        fitted *= gains * light.sum(axis=1, keepdims=True) / np.maximum(fitted.sum(axis=1, keepdims=True), 1e-9)
        is_dim, misses = fitted <= np.quantile(fitted, 1 / 3), np.abs(light - fitted) * weights
        scatter = [np.quantile(misses[part], 0.6) ** 2 + 1e-9 if part.any() else 1 for part in (is_dim, ~is_dim)]
        return _Fitted(knots, gains / gains.mean(), np.array(scatter))

    def _spread_like(self, places: Array, reference: Array) -> Array:
        """Only the spread under one sensor is matched, so the source need not light the crystal evenly."""
        moved = places.copy()
        moved[:, 2] = _matched(places[:, 2], reference[:, 2])
        edges = np.quantile(reference[:, 2], np.linspace(0, 1, _DEPTH_LAYERS + 1)[1:-1])
        layer, own_layer = (np.searchsorted(edges, x[:, 2:]) for x in (reference, moved))
        (offset, side, on_rim), (its_offset, _, its_rim) = self._under_sensors(moved), self._under_sensors(reference)
        reaches_rim = abs(on_rim.mean() - its_rim.mean()) < _EVEN_FLOOD * its_rim.mean()
        for k in range(_DEPTH_LAYERS):
            for rim in (False, True)[: 1 + reaches_rim]:
                own, its = (own_layer == k) & (on_rim == rim), (layer == k) & (its_rim == rim)
                moved[:, :2][own] += side[own] * (_matched(offset[own], its_offset[its]) - offset[own])
        return moved

    def _under_sensors(self, places: Array) -> tuple[Array, Array, Array]:
        """Each [event, axis]: the offset from the nearest sensor's middle; the way in which that grows; and whether
        the sensor is on the rim. There it grows outwards, and elsewhere to both sides."""
        first, last = self._sensors.min(axis=0), self._sensors.max(axis=0)
        nearest = first + np.clip(np.rint(places[:, :2] - first), 0, np.rint(last - first))
        outwards = (nearest > last - 0.5).astype(int) - (nearest < first + 0.5)
        side = np.where(outwards, outwards, np.sign(places[:, :2] - nearest))
        return (places[:, :2] - nearest) * side, side, outwards != 0


def _matched(values: Array, reference: Array) -> Array:
    """Moved so that their quantiles are the reference's."""
    if min(len(values), len(reference)) < _FEWEST_MATCHED:
        return values
    own, wanted = (np.quantile(x, _QUANTILES) for x in (values, reference))
    return values + np.interp(values, own, wanted - own)
