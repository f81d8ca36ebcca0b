"""How far a line may lie from its decay, as weights on the levels of an image pyramid.

Lines are told apart by one number, their predicted sideways uncertainty, which picks a row of the weights.
"""

import math

import numpy as np
from numpy import float32 as f32

from photopeak._core.arrays import Array
from photopeak._core.jit import inline
from photopeak.reconstruction.operators.pyramid import level_sigmas

ROWS = 64  # row 0 is for lines without an uncertainty
_LEAST_SIGMA_MM, _ROWS_PER_OCTAVE = 0.01, 6
ROW_SIGMAS_MM = np.append(0.0, _LEAST_SIGMA_MM * 2 ** (np.arange(ROWS - 1) / _ROWS_PER_OCTAVE))

# Errors have long tails, since some Compton events look like single deposits. Over their predicted sigma they
# follow nearly one law: these shares of Gaussians of these widths.
ERROR_SHARES, ERROR_WIDTHS = np.array([0.5, 0.35, 0.15]), np.array([0.65, 1.5, 3.2])
# A sigma far above the usual comes from doubt between two places, one of which is right. So errors grow more slowly.
_DOUBT_POWER = 0.7
# Wide errors are cut short by the crystal's sides, and attenuation changes across them. Modelled in full, they would
# make edges overshoot. So the scale levels off towards this.
_MOST_SCALE_MM = 6.0
_LEAST_WEIGHT = 0.03
_MOST_LEVELS = 7


@inline
def psf_row(line: Array, sigmas: Array) -> int:
    """From the ends' sigmas across the line, where it passes the z axis."""
    x, y, z = line[3] - line[0], line[4] - line[1], line[5] - line[2]
    along = min(max(-(line[0] * x + line[1] * y) / (x * x + y * y + f32(1e-12)), f32(0)), f32(1))
    squared = x * x + y * y + z * z
    variance = f32(0)
    for axis, part in enumerate((x, y, z)):
        at_axis = ((f32(1) - along) * sigmas[axis]) ** 2 + (along * sigmas[3 + axis]) ** 2
        variance += at_axis * (f32(1) - part * part / squared) / f32(2)
    if not variance > 0:
        return 0
    octaves = math.log2(min(variance, f32(1e6)) / _LEAST_SIGMA_MM**2) / 2
    return min(max(int(1.5 + _ROWS_PER_OCTAVE * octaves), 1), ROWS - 1)


def quantile_sigma_mm(lines: Array, share: float) -> float:
    """The sigma that this share of those with an uncertainty keep within, given how many `lines` each row has."""
    return float(ROW_SIGMAS_MM[1 + np.searchsorted(lines[1:].cumsum(), share * lines[1:].sum())])


def error_scales_mm(lines: Array) -> Array:
    """For each row, what `ERROR_WIDTHS` are multiplied by, given how many `lines` each has."""
    usual = quantile_sigma_mm(lines, 0.5)
    scales = np.minimum(ROW_SIGMAS_MM, usual * (ROW_SIGMAS_MM / usual) ** _DOUBT_POWER)
    return scales / (1 + scales / _MOST_SCALE_MM)


def psf_weights(voxel_mm: float, lines: Array, positron_mm: Array | None, tilt_mm: float) -> Array:
    """[row, level], fitted to the modulation transfer function of each row that has `lines`.

    `positron_mm` is a sample of distances from decay to annihilation, and `tilt_mm` the sigma from non-collinearity.
    """
    from scipy.optimize import nnls  # slow to import, and lines without a blur do not need it

    frequencies = np.geomspace(1e-3, 0.5, 48) / voxel_mm

    def gaussians(sigmas: Array) -> Array:
        return np.exp(-2 * (np.pi * np.outer(frequencies, sigmas)) ** 2)

    physics = gaussians(np.array([tilt_mm]))[:, 0]
    if positron_mm is not None:
        physics *= np.sinc(2 * np.outer(frequencies, positron_mm)).mean(axis=1)
    levels, weights = gaussians(level_sigmas(voxel_mm, _MOST_LEVELS)), np.zeros((ROWS, _MOST_LEVELS))
    scales_mm = error_scales_mm(lines)
    for row in np.flatnonzero(lines):
        weights[row] = nnls(levels, physics * (gaussians(scales_mm[row] * ERROR_WIDTHS) @ ERROR_SHARES))[0]
        weights[row] *= weights[row] > _LEAST_WEIGHT * weights[row].sum()
        weights[row] /= weights[row].sum()
    return weights[:, : np.flatnonzero(weights.any(axis=0)).max(initial=0) + 1]
