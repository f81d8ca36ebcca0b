"""`reconstruct` for a direction-finding imager: from counts to a sky map, and the sources in it."""

import dataclasses
import math
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.parallel import thread_count
from photopeak.data.agreement import check_conditions, same_bins
from photopeak.data.scan import (
    MOST_VALUES,
    Measurement,
    SkyMap,
    SystemMatrix,
    background_counts,
    shape_text,
)
from photopeak.reconstruction.sky.projector import SkyProjector, sky_maps
from photopeak.reconstruction.sky.sources import SourceFinder

DEFAULT_ITERATIONS = 1000


def reconstruct_sky(
    measurement: Measurement,
    system: SystemMatrix,
    background: Measurement | None,
    iterations: int | None,
    threads: int | None,
) -> SkyMap:
    """`info["sources"]` lists the sources, strongest first; for several measurements, it has a list for each."""
    iterations = DEFAULT_ITERATIONS if iterations is None else iterations
    threads = thread_count(threads)
    check_conditions(measurement.origin, measurement.acquisition, system.origin, system.acquisition)
    shape = _leading_shape(measurement, system)
    if background is not None:
        measurement = _with_background(measurement, background, system)
    projector, rows, bins = SkyProjector(system), math.prod(shape), system.response[0].size
    if rows * math.prod(projector.shape) > MOST_VALUES:
        most = MOST_VALUES // math.prod(projector.shape)
        raise InputError(f"{measurement.origin} holds over {most:,} measurements, which is the limit. Split it.")
    seen = measurement.counts.reshape(rows, bins)[:, projector.bins].astype(float)
    expected_background = np.broadcast_to(background_counts(measurement, rows, bins), (rows, bins))[:, projector.bins]
    if not seen.any():
        raise InputError(f"{measurement.origin}: every count is zero. Check that it is the right file.")
    seconds = np.ones(rows) if measurement.seconds is None else measurement.one_each("seconds", rows)

    with threadpool_limits(1):
        finder = SourceFinder(projector)
        sources = [finder.find(*pair) if pair[0].any() else [] for pair in zip(seen, expected_background, strict=True)]
    for found, time in zip(sources, seconds, strict=True):
        for source in found:
            source["strength"] /= float(time)
    images = sky_maps(projector, seen, expected_background, iterations, threads) / seconds[:, None, None].astype(
        np.float32
    )
    info: dict[str, Any] = {"iterations": int(iterations), "bins_left_out": bins - len(projector.bins)}
    info |= {"measurements": rows, "sources": sources} if shape else {"sources": sources[0]}
    theta, phi = projector.grid.fine
    return SkyMap(theta, phi, images.reshape(*shape, *projector.shape), info=info)


def _leading_shape(measurement: Measurement, system: SystemMatrix) -> tuple[int, ...]:
    shape = measurement.counts.shape
    for axes in range(len(shape)):
        # Flat counts suit any matrix. A flat matrix takes bins only in the same number.
        if same_bins(shape[axes:], system.bins):
            return shape[:axes]
    raise InputError(
        f"{measurement.origin}: counts is {shape_text(shape)}, but {system.origin} has {shape_text(system.bins)} "
        "bins. Save the counts with those bins last, in the same order."
    )


def _with_background(measurement: Measurement, background: Measurement, system: SystemMatrix) -> Measurement:
    """Without both exposures, they are taken to be equal."""
    if measurement.background is not None:
        raise InputError(f"{measurement.origin} has its own background. Leave --background out.")
    _leading_shape(background, system)
    check_conditions(background.origin, background.acquisition, system.origin, system.acquisition)
    seconds: Array | None = background.seconds
    return dataclasses.replace(measurement, background=background.counts, background_seconds=seconds)
