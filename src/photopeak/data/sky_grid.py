"""Interpolation between the directions of a scan: by splines on a grid, and by local fits where they scatter."""

from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from scipy.interpolate import make_interp_spline
from scipy.spatial import KDTree

from photopeak._core.arrays import Array
from photopeak.data.scan import angle_between_deg, unit_vectors

_NEIGHBOURS = 16
_SAME = 4  # decimals of a unit vector: 0.006 degrees


def distinct_directions(directions: Array) -> tuple[Array, Array]:
    """Each direction once, and which of those each row is. All rows at a pole are one direction."""
    _, first, which = np.unique(directions.round(_SAME) + 0.0, axis=0, return_index=True, return_inverse=True)
    return directions[first], which.ravel()


def summing(which: Array, groups: int) -> Any:
    """The sparse matrix that adds up the rows of each group."""
    return sparse.csr_array((np.ones(len(which)), (which, np.arange(len(which)))), (groups, len(which)))


def spacing_deg(distinct: Array) -> float:
    """The step of a square grid that is as dense as these directions mostly are."""
    k = min(8, len(distinct) - 1)
    reach = KDTree(distinct).query(distinct[:: len(distinct) // 2000 + 1], [k + 1])[0]
    return float(np.degrees(np.median(reach)) * np.sqrt(np.pi / (k + 1)) * 1.1) or 1.0


def tangents(directions: Array) -> Array:
    """[..., 2, 3]: unit vectors towards greater theta and greater phi."""
    x, y, z = directions[..., 0], directions[..., 1], directions[..., 2]
    phi = np.arctan2(y, x)
    cos, sin = np.cos(phi), np.sin(phi)
    both = np.stack([z * cos, z * sin, -np.hypot(x, y), -sin, cos, np.zeros_like(phi)], axis=-1)
    return both.reshape(*directions.shape[:-1], 2, 3)


def local_weights(distinct: Array, wanted: Array, leave_out: bool = False) -> Any:
    """Sparse [wanted, distinct]: cubic radial interpolation on each one's tangent plane.

    With `leave_out`, the nearest direction is passed over, which predicts each from its neighbours.
    """
    k = min(_NEIGHBOURS, len(distinct) - leave_out)
    tree, parts = KDTree(distinct), []
    for chunk in np.array_split(wanted, len(wanted) // 4096 + 1):
        reach, near = tree.query(chunk, list(range(1 + leave_out, 1 + leave_out + k)))
        offsets = (distinct[near] - chunk[:, None]) / np.maximum(reach[:, -1:, None], 1e-9)
        terms = np.dstack([np.ones(near.shape), offsets @ tangents(chunk).mT])
        squares = np.sum(offsets**2, axis=2)
        apart = np.maximum(squares[:, None] + squares[..., None] - 2 * offsets @ offsets.mT, 0)
        # The ridges keep directions that nearly coincide, or that lie in one line, from blowing up.
        system = np.block(
            [[apart * np.sqrt(apart) + 1e-5 * np.eye(k), terms], [terms.mT, np.zeros((len(chunk), 3, 3))]]
        ) - 1e-6 * np.diag([0] * (k + 1) + [1, 1])
        target = np.hstack([squares**1.5, np.broadcast_to([1.0, 0, 0], (len(chunk), 3))])
        weights = np.linalg.solve(system, target[..., None])[:, :k, 0]
        starts = np.arange(0, near.size + 1, k)
        parts.append(sparse.csr_array((weights.ravel(), near.ravel(), starts), (len(chunk), len(distinct))))
    return sparse.vstack(parts, format="csr")


class SkyGrid:
    """A scan's own grid of theta and phi, or one as dense if its directions are scattered.

    `step_deg` is the grid's own, and `scan_step_deg` that of the scan. `phi_deg` rises, and passes 360 where an arc
    crosses phi = 0. `fine` are the pixels of its images.
    """

    def __init__(self, theta_deg: Array, phi_deg: Array, pixel_deg: float = 1.0) -> None:
        theta, phi = theta_deg.round(3), phi_deg.round(3) % 360
        at_pole = theta % 180 == 0
        self.theta_deg, row = np.unique(theta, return_inverse=True)
        self.phi_deg = np.unique(phi if at_pole.all() else phi[~at_pole])
        self._scattered: Array | None = None
        if not self._take_own_grid(row, phi, at_pole):
            self._resample(unit_vectors(theta_deg, phi_deg))
        self.shape = len(self.theta_deg), len(self.phi_deg)
        self.step_deg = float(max(np.median(np.diff(x)) if len(x) > 1 else 0 for x in (self.theta_deg, self._arc)))
        self.scan_step_deg = self.step_deg if self._scattered is None else spacing_deg(self._scattered)
        self.fine = _pixels(self.theta_deg, pixel_deg), _pixels(self.closed_phi, pixel_deg)[: -self.wraps or None]
        self._spline = cache(self._make_spline)

    def _take_own_grid(self, row: Array, phi: Array, at_pole: Array) -> bool:
        rows, columns = len(self.theta_deg), len(self.phi_deg)
        if rows * columns > 3 * len(row):
            return False
        gaps = np.diff(self.phi_deg, append=self.phi_deg[0] + 360)
        self.wraps = bool(columns > 2 and gaps.max() <= min(2.5 * np.median(gaps), 120))
        first = 0 if self.wraps else (gaps.argmax() + 1) % columns
        column = np.searchsorted(self.phi_deg, phi) % columns
        cells = summing(row * columns + (column - first) % columns, rows * columns)
        self.phi_deg = np.concatenate([self.phi_deg[first:], self.phi_deg[:first] + 360])
        empty = np.flatnonzero(cells.sum(axis=1) == 0)
        if np.any(self.theta_deg[empty // columns] % 180 != 0):
            return False
        cells = cells + summing(empty, rows * columns) @ summing(row, rows)[empty // columns]  # a pole serves every phi
        self._weights = sparse.diags_array(1 / cells.sum(axis=1)) @ cells
        return True

    def _resample(self, directions: Array) -> None:
        distinct, which = distinct_directions(directions)
        spacing = spacing_deg(distinct)
        step = max(round(spacing * 0.8), 1) if spacing > 0.6 else spacing
        low, high = self.theta_deg[[0, -1]]
        low, high = 0 if low < spacing else low, 180 if high > 180 - spacing else high
        self.theta_deg = np.linspace(low, high, round((high - low) / step) + 1)
        widest = np.sin(np.radians(np.clip(90, low, high)))
        self.phi_deg = np.linspace(0, 360, int(np.clip(round(360 * widest / step), 12, 720)), endpoint=False)
        nodes, pooling = (
            unit_vectors(self.theta_deg[:, None], self.phi_deg).reshape(-1, 3),
            summing(which, len(distinct)),
        )
        self._weights = local_weights(distinct, nodes) @ sparse.diags_array(1 / pooling.sum(axis=1)) @ pooling
        self._scattered, self.wraps, self._tree = distinct, True, KDTree(distinct)
        # The widest gap between neighbours: any hole inside the scan is about that near to a direction.
        self._reach_deg = float(np.degrees(self._tree.query(distinct, [min(3, len(distinct))])[0].max()))

    @property
    def closed_phi(self) -> Array:
        return np.append(self.phi_deg, self.phi_deg[0] + 360) if self.wraps else self.phi_deg

    @property
    def _arc(self) -> Array:
        """Phi as degrees on the sky, where the grid is widest."""
        return self.phi_deg * np.sin(np.radians(self.theta_deg)).max()

    def on_grid(self, values: Array) -> Array:
        """From [direction, ...bins] to [theta, phi, bin], none negative."""
        flat = values.reshape(len(values), -1).astype(np.float32, copy=False)
        return np.maximum(self._weights.astype(np.float32) @ flat, 0).reshape(*self.shape, -1)

    def sample(self, theta_deg: Array, phi_deg: Array, values: Array) -> Array:
        """From [direction, ...bins] in any other directions to this grid's [theta, phi, bin]."""
        other = SkyGrid(theta_deg, phi_deg)
        return np.moveaxis(other.refined(other.on_grid(values), (self.theta_deg, self.phi_deg)), 0, 2).clip(0)

    def covers(self, theta_deg: Array, phi_deg: Array) -> Array:
        """[theta, phi]: whether the scan came near."""
        wanted = unit_vectors(theta_deg[:, None], phi_deg)
        if self._scattered is None:
            return np.ones(wanted.shape[:2], bool)
        nearest = self._scattered[self._tree.query(wanted)[1]]
        return angle_between_deg(wanted, nearest) < 3 * self.step_deg

    def nearest_within(self, theta_deg: Array, phi_deg: Array, steps: float) -> tuple[Array, Array]:
        """Drawn in to so many `steps` beyond the grid."""
        margin = np.array([-1, 1]) * self.step_deg * steps
        phi_deg = (
            phi_deg
            if self.wraps
            else self._unwrapped(phi_deg).clip(*self.phi_deg[[0, -1]] + margin * (self.shape[1] > 1))
        )
        return theta_deg.clip(*self.theta_deg[[0, -1]] + margin * (self.shape[0] > 1)), phi_deg

    def drawn_in(self, directions: Array) -> Array:
        """Those that lie beyond the reach of every scattered direction, moved to within that of the nearest."""
        if self._scattered is None:
            return directions
        nearest = self._scattered[self._tree.query(directions)[1]]
        apart = np.maximum(angle_between_deg(directions, nearest), 1e-9)[:, None]
        moved = nearest + (directions - nearest) * np.minimum(self._reach_deg / apart, 1)
        return moved / np.linalg.norm(moved, axis=1, keepdims=True)

    def nodes_around(self, axis: int, theta_deg: Array, phi_deg: Array, count: int) -> Array:
        """Evenly spaced thetas (axis 0) or phis (1) within the grid, as far apart as the scan's directions there."""
        nodes, angle = (self.closed_phi, self._unwrapped(phi_deg)) if axis else (self.theta_deg, theta_deg)
        cell = np.clip(np.searchsorted(nodes, angle) - 1, 0, len(nodes) - 2)
        step = float(nodes[cell + 1] - nodes[cell])
        if self._scattered is not None:
            step = self.scan_step_deg / (max(float(np.sin(np.radians(theta_deg))), 1e-6) if axis else 1)
        step = min(step, np.ptp(nodes) / (count - 1))
        first = nodes[cell] - step * (count // 2 - 1)
        if not (axis and self.wraps):
            first = np.clip(first, nodes[0], nodes[-1] - step * (count - 1))
        return first + step * np.arange(count)

    def _unwrapped(self, phi_deg: Array) -> Array:
        middle = (self.phi_deg[0] + self.phi_deg[-1]) / 2
        return (phi_deg - middle + 180) % 360 + middle - 180

    def basis(self, axis: int, at: Array, degree: int = 3) -> Array:
        """[at, node]: the interpolating spline along theta (axis 0) or phi (axis 1)."""
        weights = self._spline(axis, degree)(self._unwrapped(at) if axis else at)
        return np.where(np.abs(weights) < 1e-9, 0, weights).astype(np.float32)  # or products turn denormal, and slow

    def _make_spline(self, axis: int, degree: int) -> Any:
        nodes = self.closed_phi if axis else self.theta_deg
        values, periodic = np.eye(self.shape[axis]), axis == 1 and self.wraps
        values = np.vstack([values, values[:1]]) if periodic else values
        spline = make_interp_spline(
            nodes, values, min(degree, len(nodes) - 1), bc_type="periodic" if periodic else None
        )
        spline.extrapolate = "periodic" if periodic else True
        return spline

    def refined(self, gridded: Array, pixels: tuple[Array, Array] | None = None) -> Array:
        """From [theta, phi, bin] to the spline's images [bin, theta, phi], by default on the `fine` pixels."""
        down, across = (self.basis(axis, at) for axis, at in enumerate(pixels or self.fine))
        return down @ np.ascontiguousarray(np.moveaxis(gridded, 2, 0)) @ across.T


def _pixels(nodes: Array, pixel_deg: float) -> Array:
    """As fine as `pixel_deg`, and no coarser than the nodes."""
    return np.linspace(nodes[0], nodes[-1], max(round(float(nodes[-1] - nodes[0]) / pixel_deg) + 1, len(nodes)))
