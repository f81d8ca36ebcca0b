"""How the bars of an array shade each other: where a far source's rays first interact.

It carries a transported response over to bars that sit a little off their places, and to a direction a degree
away, as the difference between two such maps. Both use the same rays, so their sampling errors nearly cancel.
"""

import math

import numpy as np
from scipy.signal import fftconvolve

from photopeak._core.arrays import Array
from photopeak._core.jit import inline, kernel
from photopeak.simulation.base.rays import clip
from photopeak.simulation.gamma.cross_sections import gamma_tables, plain_energy_bin
from photopeak.simulation.imager.far_field import DEPTH_SLICES, FarField

_MARGIN_MM = 0.25  # as far as a bar's end can stick out
_FAINTEST = 1e-5


class Shading:
    def __init__(self, field: FarField) -> None:
        lattice, description = field.lattice, field.detector.description
        materials = [description.scintillator, description.materials[lattice.filler]]
        crystal, filler = gamma_tables(materials).attenuation[plain_energy_bin(field.line_kev)]
        self._geometry = lattice.pitch, lattice.pixel / 2, float(field.size_mm[2]), float(crystal), float(filler)
        self._spread = field.spread
        # Grazing rays stream along the gaps and over the ends, so those get as many rays as all the rest.
        gap = min(lattice.pitch - lattice.pixel, lattice.pitch / 4)
        self._strips = [
            _strips(np.add.outer(lattice.pitch * np.arange(n), [0, gap, lattice.pitch - gap]), size, [2, 6, 2] * n)
            for n, size in zip(lattice.pixels, field.size_mm[:2], strict=True)
        ]
        ends = [-_MARGIN_MM, _MARGIN_MM, field.size_mm[2] - _MARGIN_MM]
        self._strips.append(_strips(np.array(ends), field.size_mm[2] + _MARGIN_MM, [10, 2 * DEPTH_SLICES, 10]))

    def counts(self, towards: Array, shifts_mm: Array) -> Array:
        """[bar, bar, slice], per unit of fluence, for bars moved by `shifts_mm` [bar, bar, 3]."""
        signs = np.where(towards > 0, -1, 1)  # mirrored so that the rays travel up every axis
        flip = tuple(slice(None, None, sign) for sign in signs)
        struck = np.zeros((*shifts_mm.shape[:2], DEPTH_SLICES))
        shifts = np.ascontiguousarray(shifts_mm[flip[:2]] * signs)
        for axis in np.flatnonzero(towards):
            face = np.array([[-_MARGIN_MM * (axis == 2)], [abs(towards[axis])]])
            u, v, w = (face if other == axis else self._strips[other] for other in range(3))
            _shine(np.abs(towards) + 1e-12, u, v, w, shifts, *self._geometry, struck)
        return fftconvolve(struck[flip], self._spread, "same")


def _strips(starts: Array, end: float, parts: list[int]) -> Array:
    """[2, strip]: middles and widths, with the stretch from each start to the next cut into its `parts`."""
    widths = np.repeat(np.diff(starts.ravel(), append=end) / parts, parts)
    return np.array([starts.flat[0] + widths.cumsum() - widths / 2, widths])


@inline
def _absorb(rays: float, height: float, climb: float, path: float, per_mm: float, slices: Array) -> float:
    """Along one chord of a bar. `height` and `climb` are in slices. Returns the rays that get through."""
    s = min(max(int(height), 0), len(slices) - 1)
    while path > 0 and s < len(slices):
        step = min(path, (s + 1 - height) / climb)
        through = rays * math.exp(-per_mm * step)
        slices[s] += rays - through
        rays, path, height, s = through, path - step, s + 1.0, s + 1
    return rays


@kernel
def _shine(
    heading: Array,
    along_u: Array,
    along_v: Array,
    along_w: Array,
    shifts: Array,
    pitch: float,
    half: float,
    length: float,
    crystal: float,
    filler: float,
    struck: Array,
) -> None:
    (nu, nv, slices), (du, dv, dw) = struck.shape, (heading[0], heading[1], heading[2])
    per_slice = slices / length
    for a, b, c in np.ndindex(along_u.shape[1], along_v.shape[1], along_w.shape[1]):
        u, v, w = along_u[0, a], along_v[0, b], along_w[0, c]
        rays = along_u[1, a] * along_v[1, b] * along_w[1, c]
        i, j, faintest = int(u / pitch), int(v / pitch), _FAINTEST * rays
        walked, way_out = max(-w / dw, 0.0), (length + _MARGIN_MM - w) / dw
        while i < nu and j < nv and rays > faintest:
            shift = shifts[i, j]
            enter, leave = clip(0.0, math.inf, u - (i + 0.5) * pitch - shift[0], du, -half, half)
            enter, leave = clip(enter, leave, v - (j + 0.5) * pitch - shift[1], dv, -half, half)
            enter, leave = clip(enter, leave, w - shift[2], dw, 0.0, length)
            if leave > enter:
                if enter > walked and 0 < w + enter * dw < length:
                    rays *= math.exp(-filler * (enter - walked))
                height = (w - shift[2] + enter * dw) * per_slice
                rays, walked = _absorb(rays, height, dw * per_slice, leave - enter, crystal, struck[i, j]), leave
            next_u, next_v = ((i + 1) * pitch - u) / du, ((j + 1) * pitch - v) / dv
            if min(next_u, next_v) > way_out:
                break
            i, j = (i + 1, j) if next_u < next_v else (i, j + 1)
