"""Coincidence time resolution: the widths of the distribution of errors in a time difference.

The histogram is smoothed by a Gaussian kernel, with Tukey's "twicing" to undo the broadening. No shape is fitted, so
the narrow peak and long tails of Cerenkov light are measured as they are. Intervals come from the bootstrap.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak.metrics.peaks import profile_peak

FEWEST_EVENTS = 200
_BINS, _BINS_IN_A_CORE = 4096, 32
_RESAMPLES, _FINEST_PS = 100, 0.01
_KERNEL_IN_CORES = 0.9  # times the count to the power -1/9, at which twicing's bias and the noise balance


class Spectrum(NamedTuple):
    times_ps: Array
    counts: Array  # smoothed, on a scale where the highest is 1
    widths: dict[str, Any]


def coincidence_spectrum(errors_ps: Array, of_singles: bool) -> Spectrum:
    """Errors `of_singles` are each one detector's, and the spectrum is that of the difference of any two."""
    ordered, count = np.sort(errors_ps.astype(float)), len(errors_ps)
    quarter = count // 4
    spans = ordered[quarter:] - ordered[: count - quarter]
    # The shortest quarter finds a peak on tails. It is scaled to a Gaussian's sigma, and spans a converter's bin.
    steps = np.diff(ordered)[np.diff(ordered) > _FINEST_PS]
    core_ps = max(float(spans.min()) / 0.637, 2 * float(steps.min()) if len(steps) else _FINEST_PS)
    centre_ps, bin_ps = ordered[spans.argmin() + quarter // 2], core_ps / _BINS_IN_A_CORE
    times_ps = (np.arange(2 * _BINS) - _BINS) * bin_ps
    bins = np.clip(np.rint((ordered - centre_ps) / bin_ps) + _BINS, _BINS // 2, 3 * _BINS // 2).astype(int)
    shares = np.bincount(bins, minlength=2 * _BINS) / count
    samples = np.vstack([count * shares, np.random.default_rng(0).multinomial(count, shares, _RESAMPLES)])
    samples[:, [_BINS // 2, 3 * _BINS // 2]] = 0  # which hold all that lies beyond

    kernel_bins = _KERNEL_IN_CORES * _BINS_IN_A_CORE * count ** (-1 / 9)
    gaussian = np.exp(-2 * (np.pi * kernel_bins * np.fft.rfftfreq(2 * _BINS)) ** 2)
    transforms = np.fft.rfft(samples)
    if of_singles:  # the autocorrelation, less each event's pairing with itself
        transforms = np.abs(transforms) ** 2 - samples.sum(axis=1, keepdims=True)
    curves = np.fft.irfft(transforms * gaussian * (2 - gaussian))
    curves = np.fft.fftshift(curves, axes=1) if of_singles else curves

    widths: dict[str, Any] = {"events": count}
    for name, level in (("fwhm", 0.5), ("fwtm", 0.1)):
        found = np.array([bin_ps * profile_peak(curve, int(curve.argmax()), level)[1] for curve in curves])
        widths[f"ctr_{name}_ps"] = float(found[0])
        widths[f"ctr_{name}_95_ps"] = (found[0] + 1.96 * found[1:].std() * np.array([-1, 1])).tolist()
    return Spectrum(times_ps + (0 if of_singles else centre_ps), curves[0] / curves[0].max(), widths)


def widths_by(values: Array, edges: Array, unit: str, errors_ps: Array, of_singles: bool) -> list[dict[str, Any]]:
    """For each stretch between the edges that has enough events, with their median error."""
    rows = []
    for low, high in pairwise(edges):
        inside = errors_ps[(values >= low) & (values < high)]
        if len(inside) >= FEWEST_EVENTS:
            widths = coincidence_spectrum(inside, of_singles).widths
            rows.append({f"from_{unit}": float(low), f"to_{unit}": float(high), **widths})
            rows[-1]["bias_ps"] = float(np.median(inside))
    return rows
