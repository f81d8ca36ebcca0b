"""Imagers drawn from a seed, in closed form: few bins or many, smooth or sharp, on a ring, a cap or the sphere."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from toy_imager import vectors

import photopeak


class Imager(NamedTuple):
    response: Callable  # from unit vectors [n, 3] to relative counts [n, bin]
    theta_deg: np.ndarray  # of its scan
    phi_deg: np.ndarray
    bins: tuple[int, ...] = (-1,)

    def matrix(self, counts, rng):
        """Calibrated from a scan with about so many counts in each direction."""
        rates = self.response(vectors(self.theta_deg, self.phi_deg))
        seen = rng.poisson(rates * counts / rates.sum(axis=1).mean()).reshape(len(rates), *self.bins)
        scan = photopeak.Scan(self.theta_deg, self.phi_deg, 1.0, seen)
        return photopeak.calibrate(scan, threads=1)

    def directions(self, count, rng):
        """Evenly over what was scanned, off the grid."""
        low, high = np.cos(np.radians([self.theta_deg.max(), self.theta_deg.min()]))
        return vectors(np.degrees(np.arccos(rng.uniform(low, high, count))), rng.uniform(0, 360, count))

    def shares(self, directions):
        counts = self.response(directions)
        return counts / counts.sum(axis=1, keepdims=True)

    def background(self, rng):
        """Shares of a background from the whole sphere, up to 1.9 times as bright on one side as on the other."""
        rank = np.arange(2000) + 0.5
        sky = vectors(np.degrees(np.arccos(1 - rank / 1000)), rank * 137.508)
        side = rng.normal(size=3)
        counts = (1 + 0.3 * sky @ side / np.linalg.norm(side)) @ self.response(sky)
        return counts / counts.sum()


def _grid(thetas, step):
    return [x.ravel() for x in np.meshgrid(np.array(thetas, float), np.arange(0, 360.0, step), indexing="ij")]


def counters(normals, rng):
    gains = rng.uniform(0.8, 1.2, len(normals))
    return lambda towards: gains * (0.1 + np.logaddexp(0, 5 * towards @ normals.T) / 5)


def block(shape, attenuation, rng):
    """Bins that shade each other, by the way out of their box."""
    half = np.array(shape) / 2
    places = np.moveaxis(np.indices(shape), 0, -1).reshape(-1, 3) + 0.5 - half
    gains = rng.lognormal(0, 0.08, len(places))

    def response(towards):
        ways = [
            (half[k] - np.sign(towards[:, k, None]) * places[:, k]) / (abs(towards[:, k, None]) + 1e-9)
            for k in range(3)
        ]
        return gains * np.exp(-attenuation * np.minimum.reduce(ways))

    return response


def solid_block(shape, attenuation, rng):
    """The same, with each bin filled by 27 points, so that a face lights up gradually as it turns to the source."""
    points = block([3 * n for n in shape], attenuation / 3, rng)
    split = [size for n in shape for size in (n, 3)]
    return lambda towards: points(towards).reshape(-1, *split).mean(axis=(2, 4, 6)).reshape(len(towards), -1)


def mask(pixels, rng):
    """A random mask of 4 mm cells, 60 mm above 48 mm of pixels, inside a shield that lets 5% through."""
    summed = np.pad((rng.random((40, 40)) < 0.5).cumsum(axis=0).cumsum(axis=1), (1, 0))
    edges = np.linspace(-24, 24, pixels + 1)

    def response(towards):
        up = np.maximum(towards[:, 2], 1e-3)
        cells = [((edges + 60 * (towards[:, k] / up)[:, None]) / 4 + 20).clip(0, 40) for k in range(2)]
        x, y = (np.diff(np.maximum(1 - abs(c[..., None] - np.arange(41)), 0), axis=1) for c in cells)
        return 0.05 + (x @ summed @ y.mT).reshape(len(towards), -1).clip(0) * up[:, None] * (pixels / 12) ** 2

    return response


def draw(name, rng):
    sphere, hemisphere = _grid(range(0, 181, 15), 15), _grid(range(0, 91, 10), 10)
    if name == "four counters":
        return Imager(counters(vectors(np.array([0, 109.5, 109.5, 109.5]), np.array([0, 0, 120, 240])), rng), *sphere)
    if name == "ring":
        return Imager(counters(vectors(np.full(8, 90), np.arange(8) * 45 + rng.normal(0, 5, 8)), rng), *_grid([90], 5))
    if name == "twelve counters":
        rank = np.arange(12) + 0.5
        return Imager(counters(vectors(np.degrees(np.arccos(1 - rank / 6)), rank * 137.5), rng), *sphere)
    if name == "smooth block":
        return Imager(block((6, 6, 4), 0.3, rng), *hemisphere)
    if name == "solid block":
        return Imager(solid_block((8, 8, 4), 0.6, rng), *hemisphere, (8, 8, 4))
    if name == "sharp block":
        return Imager(block((16, 16, 5), 1.0, rng), *hemisphere, (16, 16, 5))
    return Imager(mask({"mask": 24, "large mask": 70}[name], rng), *_grid(np.arange(0, 15, 2), 7.5))


NAMES = "four counters", "ring", "twelve counters", "smooth block", "solid block", "sharp block", "mask", "large mask"
