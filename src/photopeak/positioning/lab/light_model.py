"""A block's mean light as smooth functions, which are linear in their knots and so easy to fit.

A sensor's light is a function of its distance from the flash and of the flash's depth, plus a second function of its
distance from the flash's mirror image in each wall, and a third for the images in the corners. In one piece of crystal
all sensors share them, so a few thousand events fix them. Across slabs or pixels only the piece matters, not the
place within it, and each piece has its own functions for each row of sensors.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from photopeak._core.arrays import Array
from photopeak.detector.crystals import Disc
from photopeak.detector.model import Detector
from photopeak.positioning.lab.pieces import pieces_across

_WIDEST_PIECE = 1.5  # pitches; across a wider one, the light changes with the place
_STIFFNESS = 1e-4  # against bending between knots, as a share of the mean weight of the data on one
_MOST_WEIGHED, _AT_ONCE = 2**17, 2**14  # readings
_NEAR = 3.0  # pitches, within which the knots lie closest


class _Sizes(NamedTuple):
    knots: tuple[int, ...]  # of each function
    distance_bins: int  # in which they are looked up
    depth_knots: int
    depth_bins: int


# By the number of axes along which the light spreads freely: in pixels, in slabs and in one piece.
_SIZES = _Sizes((1,), 1, 3, 32), _Sizes((10, 5), 128, 4, 32), _Sizes((24, 12, 8), 512, 6, 128)


def can_model(detector: Detector) -> bool:
    """Whether it is a block that is read on one face, at the entrance or opposite it, and has no wide pieces."""
    solid, pieces = detector.solid, pieces_across(detector)
    if solid.is_ring or np.ptp(detector.readout.positions @ solid.frames[0, 2]) > 1e-3:
        return False
    widths = np.ptp(solid.hull @ solid.frames[0, :2].T, axis=0) / pieces / detector.description.sensor.pitch_mm
    return bool(np.all(widths[pieces > 1] < _WIDEST_PIECE))


def _tents(bins: int, knots: int) -> Array:
    """[bin, knot]: the weights of linear interpolation."""
    middles = (np.arange(bins) + 0.5) / bins * (knots - 1)
    return np.maximum(1 - np.abs(middles[:, None] - np.arange(knots)), 0).astype(np.float32)


def _bending(knots: int) -> Array:
    steps = np.diff(np.eye(knots), 2, axis=0)
    return steps.T @ steps


class LightModel:
    """Places are in pitches across the face, from one corner, and their depth runs from 0 to 1."""

    def __init__(self, detector: Detector, with_depth: bool = True) -> None:
        solid, pitch = detector.solid, detector.description.sensor.pitch_mm
        low, high = (function(solid.hull @ solid.frames[0].T, axis=0) for function in (np.min, np.max))
        scale = np.array([pitch, pitch, solid.thickness])
        self._frame, self._origin = (solid.frames[0].T / scale).astype(np.float32), (low / scale).astype(np.float32)
        self.size = np.append((high - low)[:2] / pitch, 1).astype(np.float32)
        self.sensors, self.pieces = self.places(detector.readout.positions)[:, :2], pieces_across(detector)
        self.free_axes = np.flatnonzero(self.pieces == 1).tolist()
        self._is_round = isinstance(detector.description.crystal, Disc)
        # Sensors of one group share their functions.
        self._group = np.unique(self.sensors.round(3) * (self.pieces > 1), axis=0, return_inverse=True)[1].ravel()
        sizes = _SIZES[len(self.free_axes)]
        self._sizes = sizes = sizes if with_depth else sizes._replace(depth_knots=2, depth_bins=1)
        self._by_distance = [_tents(sizes.distance_bins, knots) for knots in sizes.knots]
        self._by_depth = _tents(sizes.depth_bins, sizes.depth_knots)
        self._bins_shape = self.pieces.prod() * (self._group.max() + 1), sizes.depth_bins, sizes.distance_bins
        # The knots are [piece and group, depth, distance of each function in turn].
        self.set_knots(np.zeros((self._bins_shape[0], sizes.depth_knots, sum(sizes.knots))))

    def set_knots(self, knots: Array) -> None:
        self.knots = knots
        parts = np.split(self._by_depth @ knots.astype(np.float32), np.cumsum(self._sizes.knots)[:-1], axis=2)
        self._tables = [part @ tents.T for part, tents in zip(parts, self._by_distance, strict=True)]

    def places(self, points: Array) -> Array:
        """Of points in the module's frame."""
        return np.nan_to_num(points).astype(np.float32) @ self._frame - self._origin

    def piece_of(self, places: Array) -> Array:
        cells = np.clip(places[:, :2] / self.size[:2] * self.pieces, 0, self.pieces - 1).astype(np.int32)
        return cells[:, 0] * np.int32(self.pieces[1]) + cells[:, 1]

    def inside(self, places: Array) -> Array:
        places = places.clip(0, self.size)
        if self._is_round:
            radius = self.size[0] / 2
            offsets = places[:, :2] - radius
            places[:, :2] = radius + offsets * radius / np.maximum(np.hypot(*offsets.T), radius)[:, None]
        return places

    def _squared_distances(self, places: Array) -> list[list[Array]]:
        """For each function, those [event, channel] at which it is taken."""
        if not self.free_axes:
            return [[np.zeros((len(places), len(self.sensors)), np.float32)]]
        direct = [(places[:, [axis]] - self.sensors[:, axis]) ** 2 for axis in self.free_axes]
        if self._is_round:  # the images lie beyond the nearest and the farthest point of the wall
            radius = self.size[0] / 2
            offsets = places[:, :2] - radius
            outwards = offsets / np.maximum(np.hypot(*offsets.T), 1e-6)[:, None]
            images = (radius + side * 2 * radius * outwards - offsets for side in (1, -1))
            squares = [np.sum((image[:, None] - self.sensors) ** 2, axis=2) for image in images]
            return [[direct[0] + direct[1]], squares, []]
        sums = {axis: places[:, [axis]] + self.sensors[:, axis] for axis in self.free_axes}
        mirrored = [[both**2, (2 * self.size[axis] - both) ** 2] for axis, both in sums.items()]
        if len(self.free_axes) == 1:
            return [direct, mirrored[0]]
        walls = [x + direct[1] for x in mirrored[0]] + [y + direct[0] for y in mirrored[1]]
        return [[direct[0] + direct[1]], walls, [np.minimum(*mirrored[0]) + np.minimum(*mirrored[1])]]

    def _bins(self, places: Array) -> list[list[Array]]:
        """The same, as places in the functions' tables."""
        places, (_, depths, distances) = self.inside(places), self._bins_shape
        depth = np.minimum(places[:, 2] * depths, depths - 1).astype(np.int32)
        rows = (self.piece_of(places) * (self._group.max() + 1) * depths + depth)[:, None] + self._group * depths
        starts, reach = (rows * distances).astype(np.int32), float(np.linalg.norm(self.size[self.free_axes])) or 1
        scale = np.float32(distances * (reach + _NEAR) / reach)

        def binned(squares: Array) -> Array:
            distance = np.sqrt(squares)
            return starts + np.minimum(scale * distance / (distance + _NEAR), distances - 1).astype(np.int32)

        return [list(map(binned, squares)) for squares in self._squared_distances(places)]

    def mean(self, places: Array) -> Array:
        """[event, channel]."""
        light = np.zeros((len(places), len(self.sensors)), np.float32)
        step = 4 * _AT_ONCE // len(self.sensors)  # which stay in the processor's cache
        for start in range(0, len(places), step):
            for table, bins in zip(self._tables, self._bins(places[start : start + step]), strict=True):
                for own in bins:
                    light[start : start + step] += table.take(own)
        return np.maximum(light, 0, out=light)

    def score(self, places: Array, weighted: Array) -> Array:
        """The right-hand side of least squares, per event, for these `weighted` values [event, channel]."""
        parts, size = [], int(np.prod(self._bins_shape))
        for tents, bins in zip(self._by_distance, self._bins(places), strict=True):
            sums = sum((np.bincount(own.ravel(), weighted.ravel(), size) for own in bins), np.zeros(size))
            parts.append(self._by_depth.T @ (sums.reshape(self._bins_shape) @ tents))
        return np.concatenate(parts, axis=2) / len(places)

    def solve(self, places: Array, weights: Array, score: Array) -> Array:
        """The knots that have this `score`, for events like these with these weights [event, channel]."""
        count, sizes = min(_MOST_WEIGHED // len(self.sensors) + 1, len(places)), self._sizes
        places, roots = places[:count], np.sqrt(weights[:count])
        bins, width = self._bins(places), sum(sizes.knots)
        normal = np.zeros((len(score), sizes.depth_knots * width, sizes.depth_knots * width))
        # A reading bears only on its own functions, and on the two depths beside it.
        kind, depth = np.divmod(bins[0][0].ravel() // sizes.distance_bins, sizes.depth_bins)
        layer = ((depth + 0.5) / sizes.depth_bins * (sizes.depth_knots - 1)).astype(int)
        keys = kind * sizes.depth_knots + layer
        order = np.argsort(keys, stable=True)
        cuts = np.union1d(np.flatnonzero(np.diff(keys[order])) + 1, np.arange(_AT_ONCE, len(order), _AT_ONCE))
        distance_bins = [[own.ravel() % sizes.distance_bins for own in function] for function in bins]
        for rows in np.split(order, cuts):
            terms = [
                sum((tents[own[rows]] for own in function), np.zeros((len(rows), tents.shape[1]), np.float32))
                for tents, function in zip(self._by_distance, distance_bins, strict=True)
            ]
            k = layer[rows[0]]
            beside = self._by_depth[depth[rows], k : k + 2] * roots.ravel()[rows, None]
            design = (beside[:, :, None] * np.hstack(terms)[:, None]).reshape(len(rows), -1)
            normal[kind[rows[0]], k * width : (k + 2) * width, k * width : (k + 2) * width] += design.T @ design / count
        return np.linalg.solve(normal + self._stiffness(normal), score.reshape(len(score), -1, 1)).reshape(score.shape)

    def _stiffness(self, normal: Array) -> Array:
        """Images are drawn towards none. The fewer events a function has, the stiffer it is."""
        direct, *images = self._sizes.knots
        along = block_diag(_bending(direct) + 0.01 * np.eye(direct), *(_bending(n) + np.eye(n) for n in images))
        depths = self._sizes.depth_knots
        stiffness = np.kron(np.eye(depths), along) + np.kron(_bending(depths), np.eye(len(along)))
        weight = np.trace(normal, axis1=1, axis2=2) / len(stiffness)
        return _STIFFNESS * len(normal) * (weight + 0.1 * weight.mean())[:, None, None] * stiffness
