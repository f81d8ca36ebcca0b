"""Filtered backprojection in 3D, with Colsher's filter and reprojection of what was not measured (Kinahan and Rogers).

All is done on spectra along z. There a line's climb is a phase, so one matrix product backprojects all of a view's
segments onto a grid that turns with the view, and only that grid is interpolated into the image. The object is taken
to repeat along z, which does no harm, since the method is the same at every height.
"""

import math

import numpy as np
from numpy import complex64 as c64
from numpy import float32 as f32
from numpy import uint64 as u64
from scipy import fft
from threadpoolctl import threadpool_limits

from photopeak._core.arrays import Array
from photopeak._core.jit import inline, kernel
from photopeak._core.parallel import ordered_map, thread_count
from photopeak._core.progress import progress
from photopeak.data.image import Grid
from photopeak.data.sinogram import Segment, Sinogram
from photopeak.reconstruction.pet.binning import rebin
from photopeak.reconstruction.pet.field import interpolation

_CLIMB_PLANES = 0.6  # the most that a line climbs between two samples along it
_ESTIMATE_BLUR_PLANES = 2.0  # how far rebinning may misplace a line, for the image that is reprojected
_MOST_SCRATCH_BYTES = 2**31


def fbp(sinogram: Sinogram, grid: Grid, threads: int | None) -> Array:
    """With a single segment it is 2D FBP, plane by plane. The ramp is cut at the Nyquist frequency."""
    if len(sinogram.segments) == 1:
        sinogram = rebin(sinogram, 0)
    plan, estimate = _Plan(sinogram), None
    across = [grid.centres(axis) - sinogram.centre_mm[axis] for axis in range(2)]
    with threadpool_limits(1):
        if plan.has_gaps:
            direct = rebin(sinogram, _ESTIMATE_BLUR_PLANES * plan.spacing / plan.radius)
            estimate = _Plan(direct, plan).spectra(sinogram.offsets_mm, sinogram.offsets_mm, None, threads)
        spectra = plan.spectra(across[0], across[1], estimate, threads)
    heights = grid.centres(2) - sinogram.centre_mm[2]
    waves = np.exp(2j * np.pi * np.outer(plan.frequencies, heights)) * plan.multiplicity[:, None] / plan.planes
    waves *= np.abs(heights) <= plan.top + plan.spacing / 2
    real_parts = np.stack([waves.real, -waves.imag], axis=1).reshape(-1, len(heights)).astype(f32)
    return (spectra.reshape(-1, len(real_parts)) @ real_parts).reshape(grid.shape)


class _Plan:
    """What all views share. Given a plan to be `like`, it has the same frequencies."""

    def __init__(self, sinogram: Sinogram, like: "_Plan | None" = None) -> None:
        self._sinogram, segments, offsets = sinogram, sinogram.segments, sinogram.offsets_mm
        self.spacing: float = like.spacing if like else min(map(sinogram.plane_mm, segments))
        self.top, self.radius = max(sinogram.heights_mm(segment)[-1] for segment in segments), float(offsets[-1])
        own_planes = fft.next_fast_len(round(2 * self.top / self.spacing) + 3, real=True)
        self.planes: int = like.planes if like else own_planes
        self.frequencies = fft.rfftfreq(self.planes, self.spacing)
        self.multiplicity = np.where(np.arange(len(self.frequencies)) * 2 % self.planes == 0, 1, 2)
        self._resampling = [self._to_common_planes(segment) for segment in segments]
        self.has_gaps = len(segments) > 1 and any(
            len(segment.values) < len(segments[len(segments) // 2].values) or np.isnan(segment.values).any()
            for segment in segments
        )

        # A place along a line is its share of the way from the middle to an end, since all ends of a segment are
        # equally far apart in z.
        differences = np.array([(segment.lowest + segment.highest) / 2 for segment in segments])
        rises = differences * sinogram.ring_pitch_mm / 2
        self._most_share = self.radius / sinogram.radius_mm
        samples = 2 + math.ceil(2 * self._most_share * np.abs(rises).max() / (_CLIMB_PLANES * self.spacing))
        climbs = np.outer(np.linspace(-self._most_share, self._most_share, samples), rises)
        firsts = np.array([sinogram.heights_mm(segment)[0] for segment in segments])
        # [frequency, place, segment]
        self._back = np.exp(-2j * np.pi * self.frequencies[:, None, None] * (climbs + firsts)).astype(c64)
        self._forward = np.ascontiguousarray(self._back.conj().transpose(0, 2, 1))
        self._secants = np.sqrt(1 + sinogram.slopes(differences[:, None], offsets) ** 2).astype(f32)
        self._views = np.column_stack([sinogram.angles_rad, sinogram.shifts_mm])
        self._padded = fft.next_fast_len(2 * len(offsets))
        self._filter = self._colsher()

    def _to_common_planes(self, segment: Segment) -> Array | None:
        if self._sinogram.plane_mm(segment) == self.spacing:
            return None
        heights = self._sinogram.heights_mm(segment)
        return interpolation(heights, np.arange(heights[0], heights[-1] + self.spacing / 2, self.spacing))

    def _colsher(self) -> Array:
        """[frequency along z, segment, frequency across], times the solid angle of a view of the segment."""
        sinogram, size = self._sinogram, self._padded
        # The ramp from its impulse response (Ramachandran and Lakshminarayanan), which keeps the mean right.
        lag = np.minimum(np.arange(size), size - np.arange(size))
        response = np.where(lag == 0, 0.25, -(lag % 2) / (np.pi * np.maximum(lag, 1)) ** 2)
        ramp, per_view = fft.fft(response).real / sinogram.bin_mm, np.pi / len(sinogram.angles_rad)
        if len(sinogram.segments) == 1:
            return (ramp * per_view).astype(f32)
        edges = np.array([(segment.lowest - 0.5, segment.highest + 0.5) for segment in sinogram.segments])
        sines = np.sin(np.arctan(sinogram.slopes(edges)))
        axial = self.frequencies[:, None, None]
        across = np.hypot(ramp, axial * sinogram.slopes(edges.mean(axis=1))[:, None])
        whole = np.hypot(across, axial)
        # The length of the great circle round that frequency which lies among the measured directions.
        arc = 4 * np.arcsin(np.minimum(np.abs(sines).max() * whole / across, 1))
        return (whole / arc * 2 * per_view * np.diff(sines)).astype(f32)

    def spectra(self, x: Array, y: Array, estimate: Array | None, threads: int | None) -> Array:
        """[x, y, real and imaginary part of each frequency]. An `estimate` is such an array, on the bins' offsets."""
        shape, angles = (len(x), len(y), 2 * len(self.frequencies)), self._sinogram.angles_rad
        workers = min(thread_count(threads), 1 + _MOST_SCRATCH_BYTES // (4 * math.prod(shape)))
        with progress("Backprojecting", len(angles)) as done:

            def work(worker: int) -> Array:
                total = np.zeros(shape, f32)
                for view in range(worker, len(angles), workers):
                    turning = self._backprojected(self._completed(view, estimate))
                    _add_view(turning, *self._geometry(view), x, y, total)
                    if not worker:
                        done(view)
                return total

            total, *others = ordered_map(work, range(workers), workers)
        for other in others:
            total += other
        return total

    def _geometry(self, view: int) -> tuple[float, float, float, float, float]:
        sinogram, (angle, shift) = self._sinogram, self._views[view]
        return angle, shift, float(sinogram.bin_mm), float(sinogram.radius_mm), float(self._most_share)

    def _completed(self, view: int, estimate: Array | None) -> Array:
        """[plane, segment, bin], each segment from its own first plane."""
        sinogram = self._sinogram
        if estimate is None:
            data = np.zeros((self.planes, *self._secants.shape), f32)
        else:
            turning = np.zeros((self._secants.shape[1], self._back.shape[1], estimate.shape[2]), f32)
            _project_view(estimate, *self._geometry(view), turning)
            spectra = self._forward @ np.ascontiguousarray(turning.view(c64).T)
            data = fft.irfft(spectra, self.planes, axis=0, overwrite_x=True)
            data *= self._secants
        for k, (segment, resampling) in enumerate(zip(sinogram.segments, self._resampling, strict=True)):
            values = segment.values[:, view] if resampling is None else resampling @ segment.values[:, view]
            _copy_known(values, data[:, k])
        return data

    def _backprojected(self, data: Array) -> Array:
        """[bin, place, real and imaginary part of each frequency]"""
        spectra = fft.fft(fft.rfft(data, axis=0), self._padded, axis=2)
        spectra *= self._filter
        filtered = fft.ifft(spectra, axis=2, overwrite_x=True)[..., : data.shape[2]]
        return np.ascontiguousarray((self._back @ filtered).T).view(f32)


@kernel
def _copy_known(values: Array, onto: Array) -> None:
    for plane in range(u64(values.shape[0])):
        for k in range(u64(values.shape[1])):
            if values[plane, k] == values[plane, k]:
                onto[plane, k] = values[plane, k]


@inline
def _split(place: float, size: int) -> tuple[int, f32]:
    """The lower of two neighbours, and how far the place lies towards the other."""
    low = min(max(int(place), 0), size - 2)
    return low, f32(min(max(place - low, 0.0), 1.0))


@kernel
def _add_view(
    turning: Array,
    angle: float,
    shift: float,
    bin_mm: float,
    radius: float,
    most_share: float,
    x: Array,
    y: Array,
    image: Array,
) -> None:
    bins, places = turning.shape[:2]
    cosine, sine, rim = math.cos(angle), math.sin(angle), (bins - 1) // 2 * bin_mm
    for i in range(len(x)):
        for j in range(len(y)):
            if x[i] ** 2 + y[j] ** 2 > rim**2:
                continue
            offset = x[i] * cosine + y[j] * sine
            share = (y[j] * cosine - x[i] * sine) / math.sqrt(radius**2 - offset**2)
            b, u = _split((offset - shift) / bin_mm + bins // 2, bins)
            p, v = _split((share / most_share + 1) / 2 * (places - 1), places)
            rows, column = (turning[b, p], turning[b, p + 1], turning[b + 1, p], turning[b + 1, p + 1]), image[i, j]
            for k in range(u64(len(column))):
                near, far = rows[0][k] + v * (rows[1][k] - rows[0][k]), rows[2][k] + v * (rows[3][k] - rows[2][k])
                column[k] += near + u * (far - near)


@kernel
def _project_view(
    image: Array, angle: float, shift: float, bin_mm: float, radius: float, most_share: float, turning: Array
) -> None:
    """Steps of one bin along each line, shared between the two nearest places."""
    bins, places = turning.shape[:2]
    cosine, sine, middle, rim = math.cos(angle), math.sin(angle), bins // 2, (bins - 1) // 2
    for b in range(bins):
        offset = b - middle + shift / bin_mm
        reach, run = int(math.sqrt(max(rim**2 - offset**2, 0))), math.sqrt(radius**2 - (offset * bin_mm) ** 2)
        for step in range(-reach, reach + 1):
            i, u = _split(middle + offset * cosine - step * sine, bins)
            j, v = _split(middle + offset * sine + step * cosine, bins)
            p, w = _split((step * bin_mm / run / most_share + 1) / 2 * (places - 1), places)
            rows = image[i, j], image[i, j + 1], image[i + 1, j], image[i + 1, j + 1]
            low, high, weights = turning[b, p], turning[b, p + 1], (f32(bin_mm * (1 - w)), f32(bin_mm * w))
            for k in range(u64(len(low))):
                near, far = rows[0][k] + v * (rows[1][k] - rows[0][k]), rows[2][k] + v * (rows[3][k] - rows[2][k])
                low[k] += weights[0] * (near + u * (far - near))
                high[k] += weights[1] * (near + u * (far - near))
