"""One manufactured copy of a pixel-array imager: what sets it apart, and how it bins a fine response."""

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import ndtr

from photopeak._core.arrays import Array
from photopeak.detector.model import Detector
from photopeak.detector.schema import SENSOR
from photopeak.simulation.base.constants import FWHM_PER_SIGMA
from photopeak.simulation.imager.far_field import DEPTH_SLICES, FarField

# Standard deviations between bars, or chips.
LIGHT_YIELD_SPREAD, _RESOLUTION, _CHIP_GAIN = 0.1, 0.12, 0.03  # relative
_DEPTH_OFFSET_MM, _DEPTH_SLOPE = 1.6, 0.15  # depth is the ratio of two SiPMs' signals, with no calibration of its own
_ALONG_BAR_MM = 0.08  # across it, a bar lies anywhere between its neighbours
_TILT_DEG = 0.7, 1.3
_FAULTY_SHARE = 0.003  # of bins: dead, and as many hot
_HOT = 3.0, 10.0  # noise triggers, in units of the bin's mean rate


def depth_bins(detector: Detector) -> int:
    """Only bars with a sensor at each end tell depth."""
    description = detector.description
    if not (detector.solid.lattice and description.faces["back"] == description.faces["front"] == SENSOR):
        return 1
    return max(round(detector.solid.thickness / description.scan.depth_fwhm_mm), 1)


def mount_tilt(rng: np.random.Generator, varies: float) -> Rotation:
    axis = rng.standard_normal(3)
    return Rotation.from_rotvec(varies * rng.uniform(*_TILT_DEG) * axis / np.linalg.norm(axis), degrees=True)


class ImagerUnit:
    """Unit 0 is the design itself. Any other number seeds a copy, which is the same for every isotope."""

    def __init__(self, field: FarField, number: int, window_kev: tuple[float, float], fwhm_at_662: float) -> None:
        rng, lattice, varies = np.random.default_rng([number, 0x1A6E]), field.lattice, float(number > 0)
        bars, length = lattice.pixels, field.size_mm[2]
        self.bins = (*bars, depth_bins(field.detector))

        def spread(sigma: float, shape: tuple[int, ...] = bars) -> Array:
            return varies * sigma * rng.standard_normal(shape).clip(-2.5, 2.5)

        light = 1 + spread(LIGHT_YIELD_SPREAD)
        chips = np.kron(1 + spread(_CHIP_GAIN, lattice.blocks), np.ones(np.floor_divide(bars, lattice.blocks)))
        fwhm_kev = fwhm_at_662 * np.sqrt(662 * field.energies_kev / light[..., None])
        sigma_kev = fwhm_kev / FWHM_PER_SIGMA * (1 + spread(_RESOLUTION))[..., None]
        low, high = (ndtr((kev / (light * chips)[..., None] - field.energies_kev) / sigma_kev) for kev in window_kev)
        self._in_window = (high - low).astype(np.float32)  # [bar, bar, energy]

        slices = length * ((np.arange(DEPTH_SLICES) + 0.5) / DEPTH_SLICES - 0.5)
        read = spread(_DEPTH_OFFSET_MM)[..., None] + (1 + spread(_DEPTH_SLOPE))[..., None] * slices
        edges = np.linspace(-length / 2, length / 2, self.bins[2] + 1)
        edges[[0, -1]] = -np.inf, np.inf
        below = ndtr((edges - read[..., None]) * FWHM_PER_SIGMA / field.detector.description.scan.depth_fwhm_mm)
        self._in_depth = np.diff(below).astype(np.float32)  # [bar, bar, slice, depth bin]

        play = varies * (lattice.pitch - lattice.pixel) / 2
        self.shifts_mm = np.dstack([rng.uniform(-play, play, (*bars, 2)), spread(_ALONG_BAR_MM)])
        self.tilt = mount_tilt(rng, varies)

        count = int(np.prod(self.bins))
        faulty = rng.permutation(count)[: int(varies) * 2 * round(_FAULTY_SHARE * count)]
        self.dead, self.hot = np.zeros(self.bins, bool), np.zeros(self.bins)
        self.dead.flat[faulty[::2]], self.hot.flat[faulty[1::2]] = True, rng.uniform(*_HOT, len(faulty) // 2)

    def in_window(self, counts: Array, power: int = 1) -> Array:
        """[bar, bar, slice]: the expected counts that pass the energy window, or with `power` 2 their variance."""
        return (counts @ self._in_window[..., None] ** power)[..., 0]

    def binned(self, counts: Array, power: int = 1) -> Array:
        """The same, on to the depth bins."""
        return (counts[..., None, :] @ self._in_depth**power)[..., 0, :] * ~self.dead

    def draw_window(self, counts: Array, rng: np.random.Generator) -> Array:
        """As `in_window`, with each count's fate drawn."""
        return rng.binomial(counts, self._in_window[:, :, None]).sum(axis=-1)

    def draw_bins(self, counts: Array, rng: np.random.Generator) -> Array:
        shares = self._in_depth / self._in_depth.sum(axis=-1, keepdims=True, dtype=float)
        return rng.multinomial(counts, shares).sum(axis=-2) * ~self.dead
