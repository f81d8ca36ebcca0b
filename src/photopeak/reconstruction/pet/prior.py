"""An edge-preserving prior: the image's total variation, rounded off for small steps as Huber's function is.

Each EM update is followed by a weighted denoising, as in Sawatzky, Brune and Burger's EM-TV. That is solved by
Chambolle's projection, whose dual field is kept from update to update, so that a few steps are enough.

Total variation pulls on every edge, however clear: hot regions lose counts, rims sink, and the rest gains. So the
variation along the clear edges of a smoothed image is not charged, which makes the prior a Bregman distance from it.
"""

import math

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64
from scipy import ndimage

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel

_EDGE_SHARE = 0.03  # neighbours that differ by less than this share are held by a quadratic, which leaves no terraces
_CLEAR_SHARE = 0.05  # a smoothed step of this share is half way to being a clear edge
_MOST_WEIGHT = 1 / 8  # in one update, which keeps the prior from taking most of a voxel
_STEPS = 2
_LEAST_SHARE = 0.02  # of its value, that a voxel keeps in an update: one that reached 0 would be lost for good


class TotalVariation:
    """The weight is a share of the sensitivity, and so has no unit."""

    def __init__(self, sensitivity: Array) -> None:
        seen, (_, ny, nz) = sensitivity > 0, sensitivity.shape
        self._sensitivity, self._strides = sensitivity.ravel(), (u64(ny * nz), u64(nz))
        # The data's pull is noisier where there are fewer lines, by this much.
        typical = sensitivity[seen].mean() if seen.any() else 1
        self._noise = np.sqrt(np.divide(typical, sensitivity, out=np.zeros_like(sensitivity), where=seen)).ravel()
        self._links = np.zeros(seen.shape, np.uint8)  # a bit for each axis along which the next voxel is seen too
        for axis in range(3):
            own, links = np.moveaxis(seen, axis, 0), np.moveaxis(self._links, axis, 0)
            links[:-1] |= (own[:-1] & own[1:]).astype(np.uint8) << axis
        # Flat, with a plane of zeros before the dual field and one after the others.
        self._dual, self._smooth, self._steps = (np.zeros((n, seen.size + ny * nz), f32) for n in (3, 1, 1))
        self._edge_pull = np.zeros(seen.size, f32)

    def spare_edges(self, image: Array) -> None:
        """Those that are clear in this image cost nothing from now on."""
        sigma = self._edge_smoothing(image)
        smooth = _smoothed(image, sigma)
        # A step counts against the mean level too, so that specks of haze are no edges.
        level = smooth + f32(self._expected(image.reshape(-1)) / (self._sensitivity.sum() + 1e-30) + 1e-30)
        steps = [np.diff(smooth, axis=k, append=f32(0)) * (self._links >> k & 1) / level for k in range(3)]
        squares = sum(step**2 for step in steps)
        scale = np.sqrt(squares) / (squares + f32(_CLEAR_SHARE**2))
        pull = np.sum([np.diff(scale * step, axis=k, prepend=f32(0)) for k, step in enumerate(steps)], axis=0)
        self._edge_pull = _smoothed(pull, sigma).ravel()  # else a single bright voxel would be spared too

    def _edge_smoothing(self, image: Array) -> float:
        """A Gaussian's sigma, in voxels, that takes in so many lines that their counting noise is no clear edge."""
        lines = _smoothed(image, 1).ravel() * self._sensitivity
        per_voxel = float(
            np.sum(lines**2, dtype=float) / (lines.sum(dtype=float) + 1e-30)
        )  # where a typical line began
        voxels = 1 / (_CLEAR_SHARE**2 * per_voxel + 1e-30)
        sigma = voxels ** (1 / 3) / math.sqrt(4 * math.pi)  # it averages noise as a box of that many voxels does
        return min(max(sigma, 1), max(image.shape))

    def denoise(self, image: Array, before: Array, weight: float) -> None:
        """In place, after the EM update that made `image` of `before`. The expected number of lines is kept."""
        flat, smooth, steps = image.reshape(-1), self._smooth[0], self._steps[0]
        if weight > _MOST_WEIGHT:  # a shorter step of both leads to the same image
            image += f32(1 - _MOST_WEIGHT / weight) * (before - image)
            weight = _MOST_WEIGHT
        expected = self._expected(flat)
        np.multiply(before.reshape(-1), self._noise, out=steps[: flat.size])
        steps *= f32(weight)
        flat -= steps[: flat.size] * self._edge_pull
        shrink = f32(1 / (1 + _EDGE_SHARE / (12 * weight)))
        (x, y, z), (sx, sy) = self._dual, self._strides
        for step in range(_STEPS + 1):
            _primal(flat, steps, x, y, z, sx, sy, smooth)
            if step < _STEPS:
                _dual(smooth, steps, self._links.reshape(-1), shrink, sx, sy, x, y, z)
        np.maximum(smooth[: flat.size], f32(_LEAST_SHARE) * before.reshape(-1), out=flat)
        if expected > 0:
            flat *= f32(expected / self._expected(flat))

    def _expected(self, flat: Array) -> float:
        return float(np.sum(flat * self._sensitivity))


def _smoothed(image: Array, sigma_voxels: float) -> Array:
    return ndimage.gaussian_filter(image, sigma_voxels, truncate=2)


@kernel
def _primal(image: Array, steps: Array, x: Array, y: Array, z: Array, sx: u64, sy: u64, smooth: Array) -> None:
    for v in range(u64(len(image))):
        at = v + sx
        smooth[v] = image[v] + steps[v] * (x[at] - x[v] + y[at] - y[at - sy] + z[at] - z[at - u64(1)])


@kernel
def _dual(
    smooth: Array, steps: Array, links: Array, shrink: f32, sx: u64, sy: u64, x: Array, y: Array, z: Array
) -> None:
    for v in range(u64(len(links))):
        at, here, link, next_z = v + sx, smooth[v], links[v], v + u64(1)
        rate = f32(1) / (f32(6) * (steps[v] + max(steps[at], steps[v + sy], steps[next_z])) + f32(1e-30))
        a = f32(link & 1) * shrink * (x[at] + rate * (smooth[at] - here))
        b = f32(link >> 1 & 1) * shrink * (y[at] + rate * (smooth[v + sy] - here))
        c = f32(link >> 2 & 1) * shrink * (z[at] + rate * (smooth[next_z] - here))
        scale = f32(1) / max(f32(math.sqrt(a * a + b * b + c * c)), f32(1))
        x[at], y[at], z[at] = a * scale, b * scale, c * scale
