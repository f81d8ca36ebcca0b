"""Filtered backprojection in 3D, with Colsher's filter and reprojection of what was not measured (Kinahan and Rogers).

All is done on spectra along z. There a line's climb is a phase, so one matrix product backprojects all of a view's
segments onto a grid that turns with the view, and only that grid is interpolated into the image. The object is taken
to repeat along z, which does no harm, since the method is the same at every height.
"""

import math
from functools import partial

import numpy as np
from numpy import complex64 as c64
from numpy import fft
from numpy import float32 as f32
from threadpoolctl import threadpool_limits

from photopeak._core.arrays import Array
from photopeak._core.parallel import on_each_thread, ordered_map, share_of, thread_count
from photopeak._core.progress import progress
from photopeak.data.image import Grid
from photopeak.data.sinogram import Segment, Sinogram
from photopeak.reconstruction.pet.binning import rebin
from photopeak.reconstruction.pet.fbp_views import LANES, Ring, add_views, copy_known, project_view
from photopeak.reconstruction.pet.field import interpolation

_CLIMB_PLANES = 0.6  # the most that a line climbs between two samples along it
_ESTIMATE_BLUR_PLANES = 2.0  # how far rebinning may misplace a line, for the image that is reprojected
_BATCH_BYTES = 2**23  # of the views that a thread filters before all add them to the image
_MOST_SCRATCH_BYTES, _SCRATCH_VIEWS = 2**31, 5  # a view's transforms take so many times its own size


def fbp(sinogram: Sinogram, grid: Grid, threads: int | None) -> Array:
    """With a single segment it is 2D FBP, plane by plane. The ramp is cut at the Nyquist frequency."""
    if len(sinogram.segments) == 1:
        sinogram = rebin(sinogram, 0)
    plan, estimate = _Plan(sinogram, threads), None
    across = [grid.centres(axis) - sinogram.centre_mm[axis] for axis in range(2)]
    with threadpool_limits(1):
        if plan.has_gaps:
            direct = rebin(sinogram, _ESTIMATE_BLUR_PLANES * plan.spacing / plan.radius)
            estimate = _Plan(direct, threads, plan).spectra(sinogram.offsets_mm, sinogram.offsets_mm, None)
        spectra = plan.spectra(across[0], across[1], estimate)
    heights = grid.centres(2) - sinogram.centre_mm[2]
    waves = np.exp(2j * np.pi * np.outer(plan.frequencies, heights)) * plan.multiplicity[:, None] / plan.planes
    waves *= np.abs(heights) <= plan.top + plan.spacing / 2
    real_parts = np.stack([waves.real, -waves.imag], axis=1).reshape(-1, len(heights)).astype(f32)
    return (spectra.reshape(-1, spectra.shape[2])[:, : len(real_parts)] @ real_parts).reshape(grid.shape)


def _fast_length(least: int) -> int:
    """For an FFT. SciPy has such a function, and FFTs too, but takes longer to import than they do to run."""
    return min(odd << max(math.ceil(math.log2(least / odd)), 0) for odd in (1, 3, 5, 9, 15, 25, 45, 75))


class _Plan:
    """What all views share. Given a plan to be `like`, it has the same frequencies."""

    def __init__(self, sinogram: Sinogram, threads: int | None, like: "_Plan | None" = None) -> None:
        self._sinogram, segments, offsets = sinogram, sinogram.segments, sinogram.offsets_mm
        self._threads = thread_count(threads)
        self.spacing: float = like.spacing if like else min(map(sinogram.plane_mm, segments))
        self.top, self.radius = max(sinogram.heights_mm(segment)[-1] for segment in segments), float(offsets[-1])
        own_planes = _fast_length(round(2 * self.top / self.spacing) + 3)
        self.planes: int = like.planes if like else own_planes
        self.frequencies = fft.rfftfreq(self.planes, self.spacing)
        self.multiplicity = np.where(np.arange(len(self.frequencies)) * 2 % self.planes == 0, 1, 2)
        self._resampling = [self._to_common_planes(segment) for segment in segments]
        is_uneven = any(len(segment.values) < len(segments[len(segments) // 2].values) for segment in segments)
        self.has_gaps = len(segments) > 1 and (
            is_uneven or any(ordered_map(lambda segment: np.isnan(segment.values.max()), segments, threads))
        )

        # A place along a line is its share of the way from the middle to an end, since all ends of a segment are
        # equally far apart in z.
        differences = np.array([(segment.lowest + segment.highest) / 2 for segment in segments])
        rises = differences * sinogram.ring_pitch_mm / 2
        most_share = self.radius / sinogram.radius_mm
        samples = 2 + math.ceil(2 * most_share * np.abs(rises).max() / (_CLIMB_PLANES * self.spacing))
        climbs = np.outer(np.linspace(-most_share, most_share, samples), rises)
        firsts = np.array([sinogram.heights_mm(segment)[0] for segment in segments])
        # [frequency, place, segment]
        self._back = np.exp(-2j * np.pi * self.frequencies[:, None, None] * (climbs + firsts)).astype(c64)
        self._forward = np.ascontiguousarray(self._back.conj().transpose(0, 2, 1))
        self._secants = np.sqrt(1 + sinogram.slopes(differences[:, None], offsets) ** 2).astype(f32)
        angles = sinogram.angles_rad
        self._views = np.column_stack([np.cos(angles), np.sin(angles), sinogram.shifts_mm]).astype(f32)
        self._ring = Ring(f32(sinogram.bin_mm), f32(sinogram.radius_mm), f32(most_share))
        self._turning_shape = len(offsets), samples, LANES * math.ceil(2 * len(self.frequencies) / LANES)
        self._padded = _fast_length(2 * len(offsets))
        self._filter = (self.planes * self._short_filter()).astype(c64)  # complex, or each product would convert it

    def _to_common_planes(self, segment: Segment) -> Array | None:
        if self._sinogram.plane_mm(segment) == self.spacing:
            return None
        heights = self._sinogram.heights_mm(segment)
        return interpolation(heights, np.arange(heights[0], heights[-1] + self.spacing / 2, self.spacing))

    def _short_filter(self) -> Array:
        """From the middle of a longer impulse response, whose tails would else wrap round and raise the image by 1%."""
        half = self._padded // 2
        response = fft.ifft(self._colsher(2 * self._padded).astype(f32)).real
        return fft.fft(np.concatenate([response[..., : self._padded - half], response[..., -half:]], axis=-1)).real

    def _colsher(self, size: int) -> Array:
        """[frequency along z, segment, frequency across], times the solid angle of a view of the segment."""
        sinogram = self._sinogram
        # The ramp from its impulse response (Ramachandran and Lakshminarayanan), which keeps the mean right.
        lag = np.minimum(np.arange(size), size - np.arange(size))
        response = np.where(lag == 0, 0.25, -(lag % 2) / (np.pi * np.maximum(lag, 1)) ** 2)
        ramp, per_view = fft.fft(response).real / sinogram.bin_mm, np.pi / len(sinogram.angles_rad)
        if len(sinogram.segments) == 1:
            return ramp * per_view
        edges = np.array([(segment.lowest - 0.5, segment.highest + 0.5) for segment in sinogram.segments])
        sines = np.sin(np.arctan(sinogram.slopes(edges)))
        axial = self.frequencies[:, None, None]
        across = np.hypot(ramp, axial * sinogram.slopes(edges.mean(axis=1))[:, None])
        whole = np.hypot(across, axial)
        # The length of the great circle round that frequency which lies among the measured directions.
        arc = 4 * np.arcsin(np.minimum(np.abs(sines).max() * whole / across, 1))
        return whole / arc * 2 * per_view * np.diff(sines)

    def spectra(self, x: Array, y: Array, estimate: Array | None) -> Array:
        """[x, y, real and imaginary part of each frequency]. An `estimate` is such an array, on the bins' offsets.

        The threads filter some views each, and then add all of those to their own parts of the one image.
        """
        image, places = np.zeros((len(x), len(y), self._turning_shape[2]), f32), (x.astype(f32), y.astype(f32))
        view_bytes = 4 * (self.planes * self._secants.size + math.prod(self._turning_shape))
        each = max(_BATCH_BYTES // view_bytes, 2)
        most = 1 + _MOST_SCRATCH_BYTES // ((each + _SCRATCH_VIEWS) * view_bytes)
        workers = min(self._threads, len(self._views), most)
        rounds = math.ceil(len(self._views) / (each * workers))
        turning = np.zeros((math.ceil(len(self._views) / rounds), *self._turning_shape), f32)

        def filter_views(views: slice, worker: int) -> None:
            own = share_of(views.stop - views.start, worker, workers)
            completed = self._completed(slice(views.start + own.start, views.start + own.stop), estimate)
            for data, onto in zip(completed, turning[own], strict=True):
                onto.view(c64)[..., : len(self.frequencies)] = np.moveaxis(self._backprojected(data), 0, 2)

        def add(views: slice, worker: int) -> None:
            scratch = np.empty((2, len(y)), f32)
            add_views(turning, self._views[views], self._ring, *places, worker, workers, image, scratch)

        with progress("Backprojecting", rounds) as done:
            for k in range(rounds):
                for phase in (filter_views, add):
                    on_each_thread(partial(phase, share_of(len(self._views), k, rounds)), workers)
                done(k + 1)
        return image

    def _completed(self, views: slice, estimate: Array | None) -> Array:
        """[view, plane, segment, bin], each segment from its own first plane."""
        data = np.zeros((views.stop - views.start, self.planes, *self._secants.shape), f32)
        if estimate is not None:
            for view, onto in zip(self._views[views], data, strict=True):
                turning = np.zeros(self._turning_shape, f32)
                project_view(estimate, view, self._ring, turning)
                by_frequency = np.moveaxis(turning.view(c64), 2, 0)[: len(self.frequencies)]
                spectra = self._forward @ np.ascontiguousarray(by_frequency).mT
                np.multiply(fft.irfft(spectra, self.planes, axis=0), self._secants, out=onto)
        for k, (segment, resampling) in enumerate(zip(self._sinogram.segments, self._resampling, strict=True)):
            if resampling is None:
                copy_known(segment.values, views.start, k, data)
            else:
                copy_known(np.tensordot(resampling, segment.values[:, views], 1), 0, k, data)
        return data

    def _backprojected(self, data: Array) -> Array:
        """[frequency, bin, place]"""
        bins = data.shape[2]
        spectra: Array = np.zeros((len(self.frequencies), data.shape[1], self._padded), c64)
        # NumPy's FFTs stay in single precision only if they scale, so each does, and the filter undoes it.
        fft.rfft(data, axis=0, norm="forward", out=spectra[..., :bins])
        fft.fft(spectra, norm="ortho", out=spectra)
        spectra *= self._filter
        return fft.ifft(spectra, norm="ortho", out=spectra)[..., :bins].mT @ self._back.mT
