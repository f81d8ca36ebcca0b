"""Generalised least squares, for counts whose covariance is a diagonal plus a few random patterns."""

from functools import cached_property

import numpy as np

from photopeak._core.arrays import Array


class Noise:
    """Each bin's own `variance`, and `patterns` [pattern, bin] whose amplitudes are drawn from N(0, 1).

    Whitened vectors have a place for each bin and each pattern. Their plain dot product is the one under
    the inverse covariance (Woodbury's identity).
    """

    def __init__(self, variance: Array, patterns: Array) -> None:
        self.variance, self.patterns, self.sigma = variance, patterns, np.sqrt(variance)

    @cached_property
    def basis(self) -> Array:
        """Orthonormal rows, which span what the random patterns can take up."""
        stacked = np.hstack([self.patterns / self.sigma, np.eye(len(self.patterns))])
        return np.linalg.inv(np.linalg.cholesky(stacked @ stacked.T)) @ stacked

    def cost(self, counts: Array, free: Array) -> float:
        """-2 log likelihood of the counts, less a constant, with the best amount of each `free` pattern taken out."""
        rows = np.vstack([self.patterns, free, counts])
        rows /= self.sigma
        products, random, own = rows @ rows.T, np.arange(len(self.patterns)), np.arange(len(self.patterns), len(rows))
        products[random, random] += 1
        products[own, own] = products[own, own] * (1 + 1e-11) + 1e-100  # free patterns may be zero, or alike
        # Each pivot is what the rows before leave of a row.
        pivots = np.diag(np.linalg.cholesky(products))
        return float(pivots[-1] ** 2 + 2 * np.log(pivots[random]).sum() + np.log(self.variance).sum())

    def whiten(self, counts: Array) -> Array:
        """From [..., bin] to [..., bin + pattern]."""
        padded = np.concatenate([counts / self.sigma, np.zeros((*counts.shape[:-1], len(self.basis)))], axis=-1)
        return without(self.basis, padded)

    def plus(self, variance: Array, patterns: Array) -> "Noise":
        return Noise(self.variance + variance, np.vstack([self.patterns, patterns]))


def orthonormal(rows: Array) -> Array:
    """A basis of the rows' span. They may be zero, or depend on each other."""
    rows = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)
    squares, turns = np.linalg.eigh(rows @ rows.T)
    kept = squares > 1e-11
    return (turns[:, kept] / np.sqrt(squares[kept])).T @ rows


def without(basis: Array, rows: Array) -> Array:
    """What is left of the rows outside the span of an orthonormal basis."""
    return rows - rows @ basis.T @ basis


def effective_rank(samples: Array) -> float:
    """Over how many directions the distribution of these rows spreads its power: (trace C)^2 / trace C^2."""
    products = samples @ samples.T
    own = np.diag(products)
    between = np.sum(products**2) - own @ own
    return float(np.clip((own.sum() ** 2 - own @ own) / (between + 1e-300), 1, samples.shape[1]))
