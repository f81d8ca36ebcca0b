"""Learn a block's light response from its flood, where no choice of the twin's optics would match.

The response is a `LightModel`, with counting and electronic noise. The twin's gamma rays say where the flashes are.
It starts as the twin's, and is corrected by turns (indirect inference). The measured events and a simulated flood are
positioned by the present response. Both are moved until they are spread as the simulated ones truly are: in depth,
under each sensor, and along the crystal's edges. What is then left over in the measured light, less what is left over
in the simulated, corrects the response and the gains. Errors of position, and gamma rays that scattered, bias both
alike, and so cancel.

A readout that gives little more than the light's centroid is matched in its spread across the whole face.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.progress import progress
from photopeak.data.table import Batch, rows_in, take
from photopeak.detector.model import Detector
from photopeak.positioning.lab.channel_calibration import ChannelCalibration
from photopeak.positioning.lab.light_model import LightModel
from photopeak.positioning.lab.linearity import (
    LEAST_BEND,
    STRONG_BEND,
    bend_of,
    bent,
    can_bend,
    noise_per_bend,
    with_pedestal_like,
)
from photopeak.positioning.lab.multiplexed import Signals
from photopeak.positioning.lab.pieces import fair_handicaps, pieces_across
from photopeak.positioning.lab.spectrum import find_photopeak

_ROUNDS, _FEWEST_ROUNDS = 24, 8
_AVERAGED = 4  # the last rounds take ever smaller steps, which averages their noise
_BAND = 2 / 3, 1.5  # of the photopeak: down to its Compton edge, since less light is collected at the walls
_MOST_FITTED, _MOST_FITTED_CELLS = 6000, 2**20  # events, and their readings
_FEWEST_MATCHED = 200
_DEPTH_LAYERS, _QUANTILES = 3, np.linspace(0.005, 0.995, 17)
_EDGES = 0.02, 0.98  # quantiles
_EVEN_FLOOD = 0.25  # how far the rim's share of the events may differ from the twin's, in a flood that reaches it
_TRIED_DEPTHS, _NEWTON_STEPS, _PROBE, _LONGEST_STEP = 5, 2, 0.08, 0.4  # lengths are those of the model's places
_PRIOR_SPREAD = np.array([0.5, 0.5, 0.3], np.float32)  # of a step
_FIRST_ROUNDS = 3  # in which slabs and pixels are given even shares, and the pedestal waits
_BRIGHTNESS_SHARE = 0.5  # of an event's excess brightness that is fitted; the crystal's own spread is in it too
_LEAST_NOISE = 0.25  # counts; less would change no position, and leave the fit no slope to climb
_LEVELS = 0.2, 0.45, 0.7, 0.85, 0.94  # quantiles of the readings
_ROUNDS_A_BEND, _NOISE_RIDGE = 3, 0.02


class _Residuals(NamedTuple):
    """What is left over in a flood's light."""

    score: Array  # for the model's knots
    gains: Array
    amplifiers: Array  # the relative errors of a multiplexed readout's gains
    noise: Array  # the typical squared residual of readings, from the dim to the bright
    levels: Array  # their light
    top: float  # that of a typical event's brightest
    yield_variance: float
    places: Array
    weights: Array  # [event, channel]


class Response:
    """Light is in keV, for a flash of `kev`. `multiplex` gives the patterns of a readout that sums sensors."""

    def __init__(self, detector: Detector, kev: float, seed: int, multiplex: Callable[[Array], Array]) -> None:
        matrix = detector.readout.matrix
        self._signals = None if matrix is None else Signals(matrix, multiplex)
        self._sees_width = self._signals is None or self._signals.tell_width
        # In a centroid, one piece at another depth would pass for its neighbour.
        self._model = LightModel(detector, with_depth=self._sees_width or pieces_across(detector).prod() == 1)
        # Across the face: the axes along which places are found in the crystal's frame, and not in the sensors'.
        self.follows_crystal = (self._model.pieces > 1) | (not self._sees_width)
        self._kev, self._random = kev, np.random.default_rng(seed)
        self._kev_per_count, self._noise_variance, self._yield_variance = 1.0, 0.0, 0.0
        self._most = min(_MOST_FITTED, _MOST_FITTED_CELLS // detector.channels)
        self.conditioning: ChannelCalibration

    def light(self, truth: Batch) -> Array:
        """Of gamma rays, each as two flashes with the right centroid: its first interaction, and the rest."""
        model, centroid = self._model, np.nan_to_num(truth["centroid"])
        first = np.where(np.isfinite(truth["first_position"]), truth["first_position"], centroid)
        light, step = model.mean(model.places(first)), truth["second_position"] - first
        if (twice := np.flatnonzero(np.sum(step**2, axis=1) > 0)).size:
            shift, step = (centroid - first)[twice], step[twice]
            later = np.clip(np.sum(shift * step, axis=1) / np.sum(step**2, axis=1), 0.02, 1)[:, None]
            light[twice] += later * (model.mean(model.places(first[twice] + shift / later)) - light[twice])
        yields = self._random.normal(1, np.sqrt(self._yield_variance), len(light)).clip(0)
        yields *= truth["deposit_kev"] / self._kev / self._kev_per_count
        counts = self._random.poisson(light * yields[:, None]).astype(np.float32)
        noise = self._random.standard_normal(light.shape, np.float32) * np.float32(np.sqrt(self._noise_variance))
        return self._read(counts * np.float32(self._kev_per_count) + noise)

    def _read(self, light: Array) -> Array:
        return light if self._signals is None else self._signals.read(self.conditioning, light)

    def fit(
        self, conditioning: ChannelCalibration, readings: Array, twin: Batch, kev_per_count: float, seconds: float
    ) -> bool:
        """Returns whether there were events enough. `self.conditioning` is then the one that goes with the response.

        `twin` is a simulated flood, with its sensors' light in keV. Short `seconds` make for fewer rounds.
        """
        model, kev, self.conditioning = self._model, self._kev, conditioning
        readings = readings[: 4 * self._most]
        if self._signals is not None:  # its patterns' unevenness is not the sensors'
            self.conditioning = replace(conditioning, gain=1.0 * conditioning.live).with_peak_at(kev, readings)
        is_single = ~np.isfinite(twin["second_position"][:, 0]) & (twin["deposit_kev"] > 0.95 * kev)
        singles = take(twin, np.flatnonzero(is_single)[: self._most])
        if rows_in(singles) < _FEWEST_MATCHED:
            return False
        self._start_from(singles, kev_per_count, self.conditioning(readings))
        truth = {name: column for name, column in twin.items() if name != "light"}
        truth = take(truth, truth["deposit_kev"] > 0.2 * kev)
        start, last = time.monotonic(), _ROUNDS
        with progress("Learning the light response", _ROUNDS) as done:
            for turn in range(_ROUNDS):
                if turn >= last:
                    break
                if turn >= _FEWEST_ROUNDS - _AVERAGED and time.monotonic() - start > seconds * turn / (
                    turn + _AVERAGED
                ):
                    last = min(last, turn + _AVERAGED)
                rays = take(truth, (turn * 2 * self._most + np.arange(2 * self._most)) % rows_in(truth))
                simulated = self.light(rays)
                damping = 1 / max(turn - (last - _AVERAGED) + 1, 1)
                if turn >= _FIRST_ROUNDS and turn % 2 == 0:
                    self.conditioning = with_pedestal_like(self.conditioning, readings, simulated, kev, damping)
                measured, simulated = self.conditioning(readings), self.conditioning.censored(simulated)
                rows, own_rows = self._in_band(measured), self._in_band(simulated)
                if min(len(rows), len(own_rows)) < _FEWEST_MATCHED:
                    return False
                # Those in the band are not even, where little light is collected at the edges.
                true = model.places(rays["centroid"][own_rows])
                by_shares = turn < _FIRST_ROUNDS or not self._sees_width
                wanted, own = self._correct(measured[rows], simulated[own_rows], true, by_shares, damping)
                # The response needs some rounds to follow each change of the curve.
                may_bend = (
                    can_bend(self.conditioning) and turn % _ROUNDS_A_BEND == 0 and _ROUNDS_A_BEND < turn < last - 2
                )
                self._match_noise(wanted, own, readings, may_bend, damping)
                done(turn + 1)
        return True

    def _start_from(self, singles: Batch, kev_per_count: float, measured: Array) -> None:
        model, light = self._model, singles["light"]
        places, weights = model.places(singles["centroid"]), np.full_like(light, 1 / light.mean())
        # A piece that the twin makes dim would fall out of the photopeak for good, and a twin that is too sharp has
        # been made too bright for a readout that clips.
        if model.pieces.prod() > 1 or self.conditioning.ceiling is not None:
            piece = model.piece_of(places)
            light = (
                light * self._kev / (np.bincount(piece, light.sum(axis=1)) / np.bincount(piece).clip(1))[piece, None]
            )
        for _ in range(2):  # the second time with the weights that counting gives
            score = model.score(places, weights * (light - model.mean(places)))
            model.set_knots(model.knots + model.solve(places, weights, score))
            weights = 1 / (model.mean(places) + light.mean())
        self._kev_per_count, self._noise_variance = kev_per_count, (_LEAST_NOISE * kev_per_count) ** 2
        peak = find_photopeak(measured.sum(axis=1))
        self._peak_variance = (peak.sigma / peak.centre) ** 2
        self._yield_variance = self._peak_variance / 4  # the rest comes with the place, and by counting

    def _in_band(self, light: Array) -> Array:
        totals = light.sum(axis=1) / self._kev
        return np.flatnonzero((totals > _BAND[0]) & (totals < _BAND[1]))[: self._most]

    def _correct(
        self, measured: Array, simulated: Array, true: Array, by_shares: bool, damping: float
    ) -> list[_Residuals]:
        model, found = self._model, []
        for light in (measured, simulated):
            located = self._locate(light, true if by_shares else None)
            found.append(self._residuals(light, located, self._spread_like(located, true)))
        wanted, own = found
        # Each knot is weighed by both floods, so that no step is far too long where one of them has few events.
        order = self._random.permutation(len(measured) + len(simulated))
        places, weights = (
            np.vstack(both)[order] for both in ((wanted.places, own.places), (wanted.weights, own.weights))
        )
        model.set_knots(model.knots + damping * model.solve(places, weights, wanted.score - own.score))
        # What the sensors of a piece's row share is left to its own functions.
        gains, row = wanted.gains / own.gains, self.conditioning.channels.piece_row
        gains /= (np.bincount(row, gains) / np.bincount(row))[row]
        self.conditioning = replace(self.conditioning, gain=self.conditioning.gain * gains ** (damping / 2))
        if self._signals is not None:
            self._signals.gains *= np.exp(damping / 2 * (wanted.amplifiers - own.amplifiers))
        variance = self._yield_variance + damping * (wanted.yield_variance - own.yield_variance)
        self._yield_variance = float(np.clip(variance, 0, self._peak_variance))
        return found

    def _match_noise(
        self, wanted: _Residuals, own: _Residuals, readings: Array, may_bend: bool, damping: float
    ) -> None:
        """Electronic noise, counting noise and the readout's curve, by the noise at each level of light.

        Whatever the response fails to fit adds noise to the bright readings, so a linear readout is never bent for it.
        """
        gaps, bend = np.log(wanted.noise / own.noise).clip(-1.5, 1.5), bend_of(self.conditioning, readings)
        electronic = self._noise_variance / (self._noise_variance + self._kev_per_count * own.levels)
        slopes = np.column_stack([electronic, 1 - electronic])

        def steps(slopes: Array, gaps: Array) -> Array:
            return np.linalg.solve(slopes.T @ slopes + _NOISE_RIDGE * np.eye(slopes.shape[1]), slopes.T @ gaps)

        if may_bend and bend < STRONG_BEND:
            rates = noise_per_bend(bend, own.levels / own.top, own.levels[-2] / own.top)
            new = bend + np.clip(steps(np.column_stack([slopes, -rates]), gaps)[2], -1, 1)
            new *= new > LEAST_BEND
            self.conditioning, gaps = bent(self.conditioning, readings, new, self._kev), gaps + rates * (new - bend)
        dim, bright = np.exp(damping * steps(slopes, gaps).clip(-1.5, 1.5))
        self._kev_per_count *= bright
        self._noise_variance = max(self._noise_variance * dim, (_LEAST_NOISE * self._kev_per_count) ** 2)

    def _brightness(self, of: Array, against: Array, light: Array) -> Array:
        """[event, 1]: the ratio of two sums, over the channels in which `light` is not clipped."""
        if (most := self.conditioning.most_light) is not None:
            of, against = of * (light < most), against * (light < most)
        return of.sum(axis=1, keepdims=True) / np.maximum(against.sum(axis=1, keepdims=True), 1e-9)

    def _compared(self, light: Array, mean: Array) -> tuple[Array, Array, Array, Callable[[Array], Array]]:
        """Each event's brightness against its `mean`; [event, channel] the residuals at that, and their weights; and
        a function that gives the part of any change in the light that the readout can see."""
        scale = self._brightness(light, mean, light)
        light = self.conditioning.completed(light, mean * scale)
        scale = light.sum(axis=1, keepdims=True) / np.maximum(mean.sum(axis=1, keepdims=True), 1e-9)
        expected = mean * scale
        weights = 1 / (expected + np.float32(self._noise_variance / self._kev_per_count + 0.3 * expected.mean()))
        visible = np.asarray if self._signals is None else self._signals.visible_part(self.conditioning, weights)
        return scale, visible(light - expected), weights, visible

    def _unamplified(self, light: Array) -> Array:
        return light if self._signals is None else self._signals.unamplified(self.conditioning, light)

    def _locate(self, light: Array, shared_like: Array | None) -> Array:
        """The likeliest of a grid of places, then Gauss-Newton steps from there.

        With `shared_like`, each slab or pixel gets the share of the events that it has of those places.
        """
        model = self._model
        counts = np.append(np.where(model.pieces > 1, model.pieces, np.ceil(2 * model.size[:2])), _TRIED_DEPTHS)
        nodes = ((np.indices(counts.astype(int).tolist()).reshape(3, -1).T + 0.5) / counts * model.size).astype(
            np.float32
        )
        roots = np.sqrt(self.conditioning.censored(self._read(model.mean(nodes))))
        likeness = np.sqrt(light) @ (roots / np.maximum(np.linalg.norm(roots, axis=1, keepdims=True), 1e-9)).T
        if shared_like is not None and model.pieces.prod() > 1:
            piece, count = model.piece_of(nodes), model.pieces.prod()
            likeness /= np.maximum(np.sqrt(light.sum(axis=1, keepdims=True)), 1e-9)
            best = np.column_stack([likeness[:, piece == k].max(axis=1) for k in range(count)])
            likeness += fair_handicaps(best, np.bincount(model.piece_of(shared_like), minlength=count))[piece]
        places, axes = nodes[likeness.argmax(axis=1)], [*model.free_axes, 2]
        light = self._unamplified(light)
        prior = np.diag(self._kev_per_count / _PRIOR_SPREAD[axes] ** 2)
        for _ in range(_NEWTON_STEPS):
            places = model.inside(places)
            mean = model.mean(places)
            scale, residuals, weights, visible = self._compared(light, mean)
            if (most := self.conditioning.most_light) is not None and self._signals is None:
                weights *= (light < most) | (residuals > 0)  # a clipped reading says only that it is no less
            slopes = []
            for axis in axes:
                probe = np.where(places[:, [axis]] < model.size[axis] / 2, _PROBE, -_PROBE).astype(np.float32)
                moved = model.mean(places + probe * np.eye(3, dtype=np.float32)[axis])
                moved *= self._brightness(mean, moved, light)
                slopes.append(visible(moved - mean) * (scale / probe))
            jacobian = np.stack(slopes, axis=1)
            weighed = jacobian * weights[:, None]
            step = np.linalg.solve(weighed @ jacobian.transpose(0, 2, 1) + prior, weighed @ residuals[..., None])
            places[:, axes] += step[..., 0].clip(-_LONGEST_STEP, _LONGEST_STEP)
        return places

    def _residuals(self, light: Array, located: Array, places: Array) -> _Residuals:
        """The noise shows where the events were `located`, and the mean light at the `places` they were moved to."""
        model, light = self._model, self._unamplified(light)
        mean = model.mean(located)
        scale, residuals, weights, _ = self._compared(light, mean)
        misses, expected = residuals**2 * weights, mean * scale
        # Gamma rays that scattered far fit badly, and count less.
        badness = np.sum(misses, axis=1, keepdims=True)
        trust = 1 / (1 + badness / (2 * np.median(badness) + 1e-9))
        trust /= trust.mean()
        # Under a threshold, the noise cannot be seen.
        seen = expected >= self.conditioning.least_light
        level = np.searchsorted(np.quantile(expected[seen][:100_000], _LEVELS), expected[seen])
        counts, squares, levels = (
            np.bincount(level, (trust**2 * values)[seen], len(_LEVELS) + 1) + 1e-9
            for values in (seen, misses, expected)
        )
        top = float(np.quantile(light.max(axis=1), 0.75))
        spread = np.diff(np.quantile(scale, [0.5, 0.8413]))[0]  # below the peak lies the Compton edge

        mean = model.mean(places)
        scale, residuals, weights, _ = self._compared(light, mean)
        residuals = (residuals + _BRIGHTNESS_SHARE * (scale - 1).clip(-0.5, 0.5) * mean) * trust
        weighted = residuals * weights
        amplifiers = np.zeros(0)
        if self._signals is not None:
            amplifiers = self._signals.gain_errors(self.conditioning, mean, residuals, weights)
        gains = 1 + np.sum(weighted * mean, axis=0) / (np.sum(weights * mean**2, axis=0) + 1)
        gains = gains.clip(0.5, 2)
        score, noise = model.score(places, weighted), squares / counts
        gains /= gains.mean()
        return _Residuals(score, gains, amplifiers, noise, levels / counts, top, spread**2, places, weights)

    def _spread_like(self, places: Array, reference: Array) -> Array:
        """Only the spread under one sensor is matched, so the source need not light the crystal evenly."""
        moved, free = places.copy(), self._model.pieces == 1
        moved[:, 2] = _matched(places[:, 2], reference[:, 2])
        if not self._sees_width:
            return self._spread_across(moved, reference)
        edges = np.quantile(reference[:, 2], np.linspace(0, 1, _DEPTH_LAYERS + 1)[1:-1])
        layer, own_layer = (np.searchsorted(edges, x[:, 2:]) for x in (reference, moved))
        (offset, side, on_rim), (its_offset, _, its_rim) = self._under_sensors(moved), self._under_sensors(reference)
        reaches_rim = abs(np.mean(on_rim & free) - np.mean(its_rim & free)) < _EVEN_FLOOD * np.mean(its_rim & free)
        for k in range(_DEPTH_LAYERS):
            for rim in (False, True)[: 1 + reaches_rim]:
                own, its = (own_layer == k) & (on_rim == rim) & free, (layer == k) & (its_rim == rim) & free
                moved[:, :2][own] += side[own] * (_matched(offset[own], its_offset[its]) - offset[own])
        return moved

    def _spread_across(self, places: Array, reference: Array) -> Array:
        """A centroid alone has no scale but the flood's. So the edges are centred, and the spread from the middle is
        matched. A flux that slopes across the crystal changes neither."""
        moved, free = places.copy(), self._model.free_axes
        offsets, wanted = (
            x[:, free] - np.quantile(x[:, free], _EDGES, axis=0).mean(axis=0) for x in (places, reference)
        )
        middle = self._model.size[free] / 2
        if free:
            distances = _matched((np.abs(offsets) / middle).ravel(), (np.abs(wanted) / middle).ravel())
            moved[:, free] = middle * (1 + np.sign(offsets) * distances.reshape(offsets.shape))
        return moved

    def _under_sensors(self, places: Array) -> tuple[Array, Array, Array]:
        """Each [event, axis]: the offset from the nearest sensor's middle; the way in which that grows; and whether
        the sensor is on the rim. There it grows outwards, and elsewhere to both sides."""
        first, last = self._model.sensors.min(axis=0), self._model.sensors.max(axis=0)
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
