"""The light table: where a point's photons end, traced once on a grid over one symmetric part of a module."""

import math
from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.cached_tables import cached_table, table_name
from photopeak._core.parallel import ordered_map
from photopeak._core.progress import progress
from photopeak.detector.symmetry import channel_images, mirror_signs
from photopeak.simulation.optics.bands import Bands
from photopeak.simulation.optics.faces import FIRST_CHANNEL

STEPS = 6e9  # of photons from face to face, which is about half a minute on two cores
_FINEST_MM = 0.5
_COARSEST = 0.35  # there a pixel array gets 1% too little light
_PHOTONS_PER_NODE = 30_000, 2**16 - 1  # the fewest and the most
_MOST_BYTES = 128e6
_INSET_MM = 1e-3
_JOB_NODES = 32
_WHOLE_COLUMNS = 32  # a row is padded to the most lanes that any processor has, so that its grid is the same on all


class LightTable(NamedTuple):
    counts: Array  # [node, column of a tally]
    per_photon: float  # turns counts into the chance of a photon born, PDE included
    survival: float  # the mean PDE
    nodes: Array  # [local axis, k]: rising coordinates, padded with infinity
    shape: Array
    centre: Array
    frames: Array
    is_folded: Array  # [tangential, axial]
    images: Array  # [sector, tangential flip, axial flip, column]: where each column of `counts` goes
    sources: Array  # the same: where each comes from


class TablePlan:
    """The grid is as fine as the tracing time and the memory allow."""

    def __init__(self, bands: Bands, steps_per_photon: float, share: float = 1.0) -> None:
        self._bands, detector = bands, bands.detector
        self._mirrors = mirror_signs(detector)
        self._is_folded = np.min(self._mirrors, axis=0)[:2] < 0
        self._width = -(-(FIRST_CHANNEL + detector.channels) // _WHOLE_COLUMNS) * _WHOLE_COLUMNS
        photons = STEPS / steps_per_photon
        most = min(photons / _PHOTONS_PER_NODE[0], _MOST_BYTES / 2 / self._width)
        self.spacing_mm = _FINEST_MM
        while math.prod(map(len, self._axes())) > most and self.spacing_mm < 1e4:
            self.spacing_mm *= 1.05
        self.photons = int(np.clip(photons / math.prod(map(len, self._axes())), 1000, _PHOTONS_PER_NODE[1]))
        self.photons = max(int(share * self.photons), 1000)  # `share` of the usual tracing time
        parts = [*(array for optics in bands.optics for array in optics), bands.survival / bands.survival.sum()]
        contents = (array.tobytes() for array in [*parts, *self._axes()])
        self.name = table_name("light", __name__, str(self.photons), *contents)

    @property
    def coarseness(self) -> float:
        """The grid's step over the smallest length on which the light changes."""
        detector = self._bands.detector
        pixel = detector.solid.lattice.pixel if detector.solid.lattice else math.inf
        return self.spacing_mm / min(detector.description.sensor.pitch_mm, detector.solid.thickness, pixel)

    @property
    def objection(self) -> str | None:
        """Why a table would be wrong for this detector, if it would."""
        detector = self._bands.detector
        if detector.description.scintillator.resolution_scale < 1:
            return "its counts spread at least as Poisson's do, and the crystal's resolution_scale is below 1"
        if detector.solid.is_ring and not detector.readout.is_ring:
            return "sensors on the ring's ends break the symmetry that keeps it small"
        if detector.solid.is_staggered:
            return "its grid cannot follow the joints of both staggered layers"
        if self.coarseness > _COARSEST:
            return f"the module is so large that the grid's step would be {self.spacing_mm:.1f} mm, which is too coarse"
        return None

    def _axes(self) -> list[Array]:
        """Each stretch of scintillator has nodes at both ends, so nothing is interpolated across a joint."""
        axes = []
        for spans, is_folded in zip(self._bands.detector.solid.spans, [*self._is_folded, False], strict=True):
            kept = np.maximum(spans[spans[:, 1] > 0], 0) if is_folded else spans
            parts = [
                np.linspace(a + _INSET_MM, b - _INSET_MM, math.ceil((b - a) / self.spacing_mm) + 1) for a, b in kept
            ]
            axes.append(np.concatenate(parts))
        return axes

    def table(self, threads: int | None) -> LightTable:
        detector, axes, survival = self._bands.detector, self._axes(), float(self._bands.survival.sum())
        solid, shape = detector.solid, np.array(list(map(len, axes)))
        nodes = np.array([np.pad(axis, (0, shape.max() - len(axis)), constant_values=np.inf) for axis in axes])
        images = np.tile(np.arange(self._width, dtype=np.uint32), (len(solid.frames), 2, 2, 1))
        for signs in self._mirrors:
            for sector in range(len(solid.frames)):
                moved = FIRST_CHANNEL + np.asarray(channel_images(detector, signs, sector))
                images[sector, int(signs[0] < 0), int(signs[1] < 0), FIRST_CHANNEL:][: detector.channels] = moved
        counts = cached_table(self.name, lambda: self._trace(axes, threads))
        folds = solid.centre, solid.frames, self._is_folded, images, np.argsort(images).astype(np.int32)
        return LightTable(counts, survival / self.photons, survival, nodes, shape, *folds)

    def _trace(self, axes: list[Array], threads: int | None) -> Array:
        points = self._inside(np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3))
        cells = self._bands.detector.solid.contains(points)
        counts = np.zeros((len(points), self._width), np.uint16)

        def job(start: int) -> int:
            rows = slice(start, start + _JOB_NODES)
            tally, _ = self._bands.flash(points[rows], cells[rows], self.photons, self._bands.survival, start)
            counts[rows, : tally.shape[1]] = tally
            return start

        with progress("Building the light table, once for these optics", len(points)) as done:
            for start in ordered_map(job, range(0, len(points), _JOB_NODES), threads):
                done(start)
        return counts

    def _inside(self, local: Array) -> Array:
        """The nodes in the module's frame. Those beyond a round or slanted face move onto it."""
        solid = self._bands.detector.solid
        safe = local * [1, 1, 0] + [0, 0, local[:, 2].max()] if solid.is_ring else local * [0, 0, 1]
        points, safe = (solid.centre + x @ solid.frames[0] for x in (local, safe))
        stray = solid.contains(points) < 0
        inner, outer = safe[stray], points[stray]
        for _ in range(20):
            middle = (inner + outer) / 2
            is_in = (solid.contains(middle, -_INSET_MM / 2) >= 0)[:, None]
            inner, outer = np.where(is_in, middle, inner), np.where(is_in, outer, middle)
        points[stray] = inner
        return points
