"""An edge-preserving prior: the image's total variation, rounded off for small steps as Huber's function is.

Each EM update is followed by a weighted denoising, as in Sawatzky, Brune and Burger's EM-TV. That is solved by
Chambolle's projection, whose dual field is kept from update to update, so that a few steps are enough.

Total variation pulls on every edge, however clear: hot regions lose counts, rims sink, and the rest gains. So a rise
across the clear edges of a smoothed image is not charged, which makes the prior a Bregman distance from it. The
rounding comes after that, or it would tilt the level parts beside an edge. What counts the prior still takes go back
to their own neighbourhood.
"""

import math

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64
from scipy import ndimage

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel
from photopeak.reconstruction.pet.field import interpolation, transform_axes

_EDGE_SHARE = 0.03  # neighbours that differ by less than this share are held by a quadratic, which leaves no terraces
_CLEAR_SHARE = 0.05  # a smoothed step of this share is half way to being a clear edge
_NEIGHBOURHOOD_SIGMAS = 4.0  # of the edges' smoothing. It holds some 2,000 lines, whose count needs no prior.
_MOST_WEIGHT = 1 / 8  # in one update, which keeps the prior from taking most of a voxel
_STEPS = 2
_LINES_OF_MEAN = 10  # a neighbourhood with fewer has mostly the mean noise
_LEAST_SHARE = 0.02  # of its value, that a voxel keeps in an update: one that reached 0 would be lost for good


class TotalVariation:
    """The weight is a share of the sensitivity, and so has no unit. Each voxel's is multiplied by its `noise`."""

    def __init__(self, sensitivity: Array, noise: Array) -> None:
        seen, (_, ny, nz) = sensitivity > 0, sensitivity.shape
        self._sensitivity, self._noise, self._strides = sensitivity, noise.ravel(), (u64(ny * nz), u64(nz))
        self._links = np.zeros(seen.shape, np.uint8)  # a bit for each axis along which the next voxel is seen too
        for axis in range(3):
            own, links = np.moveaxis(seen, axis, 0), np.moveaxis(self._links, axis, 0)
            links[:-1] |= (own[:-1] & own[1:]).astype(np.uint8) << axis
        # Flat, with a plane of zeros before the dual field and one after the others.
        self._dual, self._smooth, self._steps = (np.zeros((n, seen.size + ny * nz), f32) for n in (3, 1, 1))
        self._normals = np.zeros((3, seen.size), f32)  # uphill, and of length 1 at a clear edge
        self._neighbourhoods = _Neighbourhoods(seen.shape, math.inf)

    def spare_edges(self, image: Array) -> None:
        """Those that are clear in this image cost nothing from now on."""
        sigma = _edge_smoothing(image, self._sensitivity)
        self._neighbourhoods = _Neighbourhoods(image.shape, _NEIGHBOURHOOD_SIGMAS * sigma)
        smooth = _smoothed(image, sigma)
        # A step counts against the mean level too, so that specks of haze are no edges.
        level = smooth + f32(np.sum(image * self._sensitivity) / (self._sensitivity.sum() + 1e-30) + 1e-30)
        linked = [self._links >> axis & 1 for axis in range(3)]
        steps = [np.diff(smooth, axis=axis, append=f32(0)) * linked[axis] / level for axis in range(3)]
        squares = sum(step**2 for step in steps)
        scale = np.sqrt(squares) / (squares + f32(_CLEAR_SHARE**2))
        for axis, step in enumerate(steps):  # smoothed, or a single voxel at a summit could rise for nothing
            self._normals[axis] = (_smoothed(scale * step, sigma / 2) * linked[axis]).ravel()

    def denoise(self, image: Array, before: Array, weight: float) -> None:
        """In place, after the EM update that made `image` of `before`. The expected number of lines is kept."""
        flat, smooth, steps = image.reshape(-1), self._smooth[0], self._steps[0]
        if weight > _MOST_WEIGHT:  # a shorter step of both leads to the same image
            image += f32(1 - _MOST_WEIGHT / weight) * (before - image)
            weight = _MOST_WEIGHT
        lines = self._neighbourhoods.sums(image * self._sensitivity)
        np.multiply(before.reshape(-1), self._noise, out=steps[: flat.size])
        steps *= f32(weight)
        shrink = f32(1 / (1 + _EDGE_SHARE / (12 * weight)))
        (x, y, z), (sx, sy) = self._dual, self._strides
        for step in range(_STEPS + 1):
            _primal(flat, steps, x, y, z, sx, sy, smooth)
            if step < _STEPS:
                _dual(smooth, steps, self._links.reshape(-1), tuple(self._normals), shrink, sx, sy, x, y, z)
        np.maximum(smooth[: flat.size], f32(_LEAST_SHARE) * before.reshape(-1), out=flat)
        left = self._neighbourhoods.sums(image * self._sensitivity)
        image *= self._neighbourhoods.spread(np.divide(lines, left, out=np.ones_like(left), where=left > 0))


def noise_of_update(image: Array, sensitivity: Array, halves_apart: Array) -> tuple[float, Array]:
    """Of the factor by which EM multiplies a voxel: its typical value, and each voxel's over that.

    `halves_apart` is the difference between the back projections of two halves of the lines. The noise is larger where
    the sensitivity is low, and where few lines pass, as through a hot rod in cold surroundings.
    """
    lines, squares = image * sensitivity, image * halves_apart**2
    inverse = np.divide(1, sensitivity, out=np.zeros_like(sensitivity), where=sensitivity > 0)
    total = lines.sum(dtype=float) + 1e-30
    typical = max(math.sqrt(np.sum(squares * inverse, dtype=float) / total), 1e-6)
    near = _Neighbourhoods(image.shape, _NEIGHBOURHOOD_SIGMAS * _edge_smoothing(image, sensitivity))
    mean = f32(squares.sum(dtype=float) / total)
    local = (near.sums(squares) + _LINES_OF_MEAN * mean) / (near.sums(lines) + _LINES_OF_MEAN)
    return typical, near.spread(np.sqrt(local)) * np.sqrt(inverse) / f32(typical)


class _Neighbourhoods:
    """Linear B-splines on knots about so many voxels apart. They sum to 1 everywhere, so no count is lost."""

    def __init__(self, shape: tuple[int, ...], spacing: float) -> None:
        knots = (np.linspace(0, size - 1, round(size / spacing) + 1) for size in shape)
        self._splines = [interpolation(at, np.arange(size)) for at, size in zip(knots, shape, strict=True)]

    def sums(self, image: Array) -> Array:
        return transform_axes(image, [splines.T for splines in self._splines])

    def spread(self, at_knots: Array) -> Array:
        return transform_axes(at_knots, self._splines)


def _edge_smoothing(image: Array, sensitivity: Array) -> float:
    """A Gaussian's sigma, in voxels, that takes in so many lines that their counting noise is no clear edge."""
    lines = _smoothed(image, 1) * sensitivity
    per_voxel = np.sum(lines**2, dtype=float) / (lines.sum(dtype=float) + 1e-30)  # where a typical line began
    voxels = 1 / (_CLEAR_SHARE**2 * per_voxel + 1e-30)
    sigma = voxels ** (1 / 3) / math.sqrt(4 * math.pi)  # it averages noise as a box of that many voxels does
    return float(np.clip(sigma, 1, max(max(image.shape) / _NEIGHBOURHOOD_SIGMAS, 1)))


def _smoothed(image: Array, sigma_voxels: float) -> Array:
    return ndimage.gaussian_filter(image, sigma_voxels, truncate=2)


@kernel
def _primal(image: Array, steps: Array, x: Array, y: Array, z: Array, sx: u64, sy: u64, smooth: Array) -> None:
    for v in range(u64(len(image))):
        at = v + sx
        smooth[v] = image[v] + steps[v] * (x[at] - x[v] + y[at] - y[at - sy] + z[at] - z[at - u64(1)])


@kernel
def _dual(
    smooth: Array,
    steps: Array,
    links: Array,
    normals: tuple[Array, ...],
    shrink: f32,
    sx: u64,
    sy: u64,
    x: Array,
    y: Array,
    z: Array,
) -> None:
    """The field is kept within a unit ball round minus the normal."""
    nx, ny, nz = normals
    for v in range(u64(len(links))):
        at, here, link, next_z = v + sx, smooth[v], links[v], v + u64(1)
        rate = f32(1) / (f32(6) * (steps[v] + max(steps[at], steps[v + sy], steps[next_z])) + f32(1e-30))
        a = nx[v] + f32(link & 1) * shrink * (x[at] + rate * (smooth[at] - here))
        b = ny[v] + f32(link >> 1 & 1) * shrink * (y[at] + rate * (smooth[v + sy] - here))
        c = nz[v] + f32(link >> 2 & 1) * shrink * (z[at] + rate * (smooth[next_z] - here))
        scale = f32(1) / max(f32(math.sqrt(a * a + b * b + c * c)), f32(1))
        x[at], y[at], z[at] = a * scale - nx[v], b * scale - ny[v], c * scale - nz[v]
