"""From a sinogram's counts to line integrals."""

import numpy as np
from threadpoolctl import threadpool_limits

from photopeak._core.arrays import Array
from photopeak._core.parallel import ordered_map
from photopeak.data.sinogram import Segment, Sinogram
from photopeak.reconstruction.pet.bin_efficiency import BinEfficiency
from photopeak.reconstruction.pet.bin_nodes import Nodes, spaced
from photopeak.reconstruction.pet.binning import bin_lines
from photopeak.reconstruction.pet.field import interpolation
from photopeak.reconstruction.pet.gaps import fill_gaps
from photopeak.reconstruction.pet.sensitivity import LineFunction

_MOST_NODES = {"slope": 13, "plane": 33, "view": 121, "bin": 33}
_NODE_MM = {"plane": 2.0, "bin": 1.0}
_BINS_AT_ONCE = 100_000  # which stay in the cache


def correct(
    sinogram: Sinogram,
    efficiency: BinEfficiency,
    attenuation_factor: LineFunction,
    additive: LineFunction,
    threads: int | None,
) -> None:
    """Turn counts into integrals of decays per mm3. The functions of lines are smooth, so they are interpolated."""
    segments = sinogram.segments
    tallest = max(segments, key=lambda segment: len(segment.values))
    top = segments[-1].highest + 0.5
    differences = np.linspace(-top, top, _MOST_NODES["slope"] if top * sinogram.slopes(1) > 0.15 else 3)
    heights = spaced(sinogram.heights_mm(tallest), _NODE_MM["plane"], _MOST_NODES["plane"])
    angles = np.linspace(0, np.pi, min(len(sinogram.angles_rad) + 1, _MOST_NODES["view"]))
    offsets = spaced(sinogram.offsets_mm, _NODE_MM["bin"], _MOST_NODES["bin"])
    nodes = Nodes(sinogram, heights, angles, offsets)

    def table(function: LineFunction) -> Array:
        return function(endpoints.reshape(-1, 6)).reshape(endpoints.shape[:-1])

    endpoints = np.stack(
        list(ordered_map(lambda d: bin_lines(sinogram, d, heights, angles, offsets), differences, threads))
    )
    # The share of a decay's directions, and the area, that one ring difference of a bin takes in.
    slopes = sinogram.slopes(differences[:, None, None, None], offsets)
    opening = sinogram.slopes(1, offsets) * (1 + slopes**2) ** -1.5 / (2 * len(sinogram.angles_rad))
    responses = (opening * sinogram.bin_mm**2 * efficiency.usual).astype(np.float32) * table(attenuation_factor)
    extras = table(additive)
    has_extras, planes_at_once = extras.any(), max(_BINS_AT_ONCE // tallest.values[0].size, 1)

    def correct_segment(segment: Segment) -> None:
        span = segment.highest - segment.lowest + 1
        within = segment.lowest - 0.5 + span * (np.arange(16) + 0.5) / 16
        weights = interpolation(differences, within).mean(axis=0)
        secant = np.sqrt(1 + sinogram.slopes(within.mean(), offsets) ** 2)
        response = nodes.at_planes(np.tensordot(weights, responses, 1) * (span / secant), segment)
        extra, slow = nodes.at_planes(np.tensordot(weights, extras, 1), segment), efficiency.slow_part(segment)
        for first in range(0, len(segment.values), planes_at_once):
            planes = slice(first, first + planes_at_once)
            counts, seen = segment.values[planes], efficiency.of_bins(slow[planes])
            counts /= np.maximum(nodes.at_bins(response[planes]), np.float32(1e-20))
            if has_extras:
                counts -= seen * nodes.at_bins(extra[planes])
            fill_gaps(counts, seen)

    with threadpool_limits(1):
        list(ordered_map(correct_segment, segments, threads))
