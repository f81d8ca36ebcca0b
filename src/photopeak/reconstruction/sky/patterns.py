"""What the source search needs of a system matrix, worked out once for all measurements."""

import numpy as np
from scipy.spatial import KDTree

from photopeak._core.arrays import Array
from photopeak.data.scan import SystemMatrix, angle_between_deg, angles_of, solid_angles, unit_vectors
from photopeak.data.sky_grid import distinct_directions, local_weights, tangents
from photopeak.reconstruction.sky.least_squares import effective_rank
from photopeak.reconstruction.sky.projector import SkyProjector

# These bound the work, and hardly change a result.
_MOST_NODES, _FEW_VALUES, _MOST_VALUES = 4000, 1_000_000, 20_000_000
_MISSES, _MODES = 16, 16
_SPHERE = unit_vectors(np.degrees(np.arccos(np.linspace(-0.999, 0.999, 500))), np.arange(500) * 137.508)


class Patterns:
    """Patterns are counts per second from the scan's source, in the projector's bins.

    `nodes` are the directions that are searched, `areas` their shares of the scanned sky, and `responses` their
    patterns. `unscanned` is the share of the sphere that they leave out.
    `isotropic` is the mean pattern. `variety` holds the main ways in which patterns differ, for one count,
    and `rank` is about how many such ways there are. A source's fit takes up three, and with them the share `hidden`
    of an error's amplitude: nearly all in a block, and little in a coded mask.
    """

    def __init__(self, matrix: SystemMatrix, projector: SkyProjector) -> None:
        self.grid, self.shape, self.bins = projector.grid, matrix.bins, projector.bins
        gridded = self.grid.on_grid(matrix.response).reshape(np.prod(self.grid.shape), -1)[:, self.bins]
        self._roots, self._floor = np.sqrt(gridded, order="C"), 1e-6 * float(gridded.mean())
        self._lay_nodes(len(projector.bins))
        self.responses = np.vstack([self.towards(x) for x in np.array_split(self.nodes, len(self.nodes) // 64 + 1)])
        self.squares, self.totals = self.responses**2, self.responses.sum(axis=1, dtype=float)
        self.isotropic = self.areas @ self.responses
        self.variety, self.rank = self._variety()
        self.hidden = min(float(np.sqrt(3 / self.rank)), 1.0)
        self.scan_seconds = np.inf if matrix.scan_seconds is None else float(matrix.scan_seconds.sum())
        self._scanned, which = distinct_directions(matrix.directions)
        self._rows, self._tree = np.unique(which, return_index=True)[1], KDTree(self._scanned)
        self._matrix = matrix

    def _lay_nodes(self, bins: int) -> None:
        """As dense as the scan's own grid; denser if that is cheap, and thinner if it is huge."""
        grid, size = self.grid, np.prod(self.grid.shape)
        power = 1 / max(sum(n > 1 for n in grid.shape), 1)
        finer = min(int((min(_MOST_NODES, _FEW_VALUES / bins) / size) ** power), 4)
        stride = 1 / finer if finer else np.ceil((size / min(_MOST_NODES, _MOST_VALUES / bins)) ** power)
        theta, phi = (
            np.interp(np.arange(0, len(x) - 1 + end, stride), np.arange(len(x)), x)
            for x, end in ((grid.theta_deg, 1e-6), (grid.closed_phi, -1e-6 if grid.wraps else 1e-6))
        )
        covered = grid.covers(theta, phi)
        self.nodes, which = distinct_directions(unit_vectors(theta[:, None], phi)[covered])
        areas = np.bincount(which, np.broadcast_to(solid_angles(theta)[:, None], covered.shape)[covered])
        self.unscanned = 1 - float(np.mean(self.beyond_deg(_SPHERE) < 1e-3))
        self.areas, self.spacing_deg = areas / areas.sum(), (grid.step_deg or 1.0) * stride

    def _variety(self) -> tuple[Array, float]:
        some = np.random.default_rng(0).choice(len(self.nodes), 256, p=self.areas)
        mean = self.isotropic / self.isotropic.sum()
        scaled = (self.responses[some] / self.isotropic.sum() - mean) / np.sqrt(mean * len(some))
        modes = np.linalg.eigh(scaled @ scaled.T)[1][:, -_MODES:].T @ scaled * np.sqrt(mean)
        return modes, effective_rank(scaled)

    def towards(self, directions: Array) -> Array:
        """[direction, bin], anywhere. A spline of the square roots follows shadows well, and is never negative."""
        down, across = (self.grid.basis(axis, angle) for axis, angle in enumerate(angles_of(directions)))
        weights = (down[:, :, None] * across[:, None]).reshape(len(directions), len(self._roots))
        near = np.flatnonzero(np.abs(weights).max(axis=0, initial=0) > 1e-6)
        return np.maximum(weights[:, near] @ self._roots[near], 0) ** 2 + self._floor

    def mirrored(self, patterns: Array) -> Array:
        """With the bins reversed along the axis where that changes the first pattern most."""
        whole = np.full((len(patterns), np.prod(self.shape)), np.nan)
        whole[:, self.bins] = patterns
        flips = [np.flip(whole.reshape(-1, *self.shape), axis + 1) for axis in range(len(self.shape))]
        flips = [flip.reshape(whole.shape)[:, self.bins] for flip in flips]
        return max((np.where(np.isnan(x), patterns, x) for x in flips), key=lambda x: np.abs(x[0] - patterns[0]).sum())

    def at_edge(self) -> Array:
        """The mean, over the unscanned sky, of the nearest scanned direction's pattern."""
        return self.towards(self.within(_SPHERE[self.beyond_deg(_SPHERE) >= 1e-3], 0)).mean(axis=0, dtype=float)

    def slopes(self, directions: Array) -> Array:
        """[direction, 2, bin]: the change for each radian along the two tangents."""
        nudge = np.radians(self.grid.step_deg or 1.0) / 50
        turns = nudge * tangents(directions)
        ahead, behind = (self.towards((directions[:, None] + x).reshape(-1, 3)) for x in (turns, -turns))
        return (ahead - behind).reshape(len(directions), 2, len(self.bins)).astype(float) / (2 * nudge)

    def within(self, directions: Array, steps: float = 0.2) -> Array:
        """The nearest directions at most so many `steps` beyond the grid. The splines can be believed a little way."""
        return self.grid.drawn_in(unit_vectors(*self.grid.nearest_within(*angles_of(directions), steps)))

    def beyond_deg(self, directions: Array, steps: float = 0.2) -> Array:
        return angle_between_deg(directions, self.within(directions, steps))

    def noise(self, directions: Array) -> Array:
        """[2, direction]: the matrix's variance over its response, in what looks like a source and on average."""
        rows = self._rows[self._tree.query(directions)[1]]
        times = self._matrix.pointing_seconds, self._matrix.equivalent_seconds
        return np.array([np.zeros(len(rows)) if seconds is None else 1 / seconds[rows] for seconds in times])

    def bends(self, direction: Array) -> Array:
        """[sample, bin]: fourth differences of the pattern along the grid, to which a spline's error is proportional.

        Where they are under twice the second differences (for white noise, 3.4 times), the grid resolves the pattern,
        and they are scaled down by that much. The sum of their outer products adds the two axes' covariances.
        """
        grid, angles, found = self.grid, angles_of(direction), [np.zeros((0, len(self.bins)))]
        for axis in np.flatnonzero(np.array(grid.shape) > 1).tolist():
            along = grid.nodes_around(axis, *angles, 6)
            line = self.towards(unit_vectors(angles[0], along) if axis else unit_vectors(along, angles[1]))
            second, fourth = (np.diff(line.astype(float), order, axis=0) for order in (2, 4))
            powers = [np.mean(x**2 / line.mean(axis=0)) + 1e-30 for x in (second, fourth)]
            found.append(fourth * np.sqrt(min(powers[1] / powers[0] / 2**2, 1) / len(fourth)))
        return np.vstack(found)

    def misses(self, direction: Array) -> Array:
        """[sample, bin]: how interpolation misses the scanned directions nearby, when each is left out in turn.

        The sum of their outer products is the misses' covariance.
        """
        if (count := min(_MISSES, len(self._scanned) - 1)) < 1:
            return np.zeros((0, len(self.bins)))
        near = self._tree.query(direction, list(range(1, count + 1)))[1]
        weights = local_weights(self._scanned, self._scanned[near], leave_out=True)
        used, response = np.unique(weights.indices), self._matrix.response.reshape(len(self._matrix.response), -1)
        missed = response[self._rows[near]] - weights[:, used] @ response[self._rows[used]]
        return missed[:, self.bins] / np.sqrt(count)
