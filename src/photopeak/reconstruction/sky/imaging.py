"""`reconstruct` for a direction-finding imager: from counts to a sky map, and the sources in it."""

import dataclasses
import math
import warnings
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, PhotopeakWarning
from photopeak._core.parallel import thread_count
from photopeak.data.agreement import check_conditions, same_bins
from photopeak.data.scan import (
    MOST_VALUES,
    Measurement,
    SkyMap,
    SystemMatrix,
    background_counts,
    measured_background,
    shape_text,
)
from photopeak.options.imager import FALSE_ALARM
from photopeak.reconstruction.sky.projector import SkyProjector, sky_maps
from photopeak.reconstruction.sky.sources import SourceFinder

DEFAULT_ITERATIONS = 1000


def reconstruct_sky(
    measurement: Measurement,
    system: SystemMatrix,
    background: Measurement | None,
    iterations: int | None,
    threads: int | None,
    false_alarm: float | None = None,
) -> SkyMap:
    return SkyReader(system, false_alarm).sky_map(measurement, background, iterations, threads)


class SkyReader:
    """A system matrix, prepared for any number of measurements."""

    def __init__(self, system: SystemMatrix, false_alarm: float | None = None) -> None:
        self._system, self._false_alarm = system, FALSE_ALARM if false_alarm is None else false_alarm
        self._libraries = ThreadpoolController()
        with self._libraries.limit(limits=1):
            self._projector = SkyProjector(system)
            self._finder = SourceFinder(system, self._projector, self._false_alarm)

    def verdicts(self, measurement: Measurement, background: Measurement | None) -> dict[str, Any]:
        """The verdict, the sources and what goes with them. For several measurements each entry is a list."""
        measurement, shape, seen = self._checked(measurement, background)
        rows, bins = len(seen), self._system.response[0].size
        seconds = [None] * rows if measurement.seconds is None else measurement.one_each("seconds", rows).tolist()
        counts, exposures = None, np.ones(rows)
        if measurement.background is not None:
            counts, exposures = measured_background(measurement, rows, bins)
        answers = []
        with self._libraries.limit(limits=1):
            for k in range(rows):
                own = None if counts is None else counts[k, self._projector.bins].astype(float)
                answers.append(self._finder.find(seen[k], own, exposures[k], seconds[k]))
        if not shape:
            return answers[0] | {"false_alarm": self._false_alarm}
        names = dict.fromkeys(name for answer in answers for name in answer)
        listed = {name: [answer.get(name) for answer in answers] for name in names}
        return {"measurements": rows} | listed | {"false_alarm": self._false_alarm}

    def sky_map(
        self, measurement: Measurement, background: Measurement | None, iterations: int | None, threads: int | None
    ) -> SkyMap:
        """By MLEM, with the verdicts in its `info`."""
        iterations, projector = DEFAULT_ITERATIONS if iterations is None else iterations, self._projector
        measurement, shape, seen = self._checked(measurement, background)
        rows, bins = len(seen), self._system.response[0].size
        if rows * math.prod(projector.shape) > MOST_VALUES:
            most = MOST_VALUES // math.prod(projector.shape)
            raise InputError(f"{measurement.origin} holds over {most:,} measurements, which is the limit. Split it.")
        if not seen.any():
            raise InputError(f"{measurement.origin}: every count is zero. Check that it is the right file.")
        info = self.verdicts(measurement, None)
        if unexplained := np.count_nonzero(np.array(info["verdict"]) == "unexplained"):
            warnings.warn(
                f"{measurement.origin}: in {unexplained} of {rows} measurements, neither background nor sources in the "
                "scanned directions explain the counts. Turn the imager, or measure the background again.",
                PhotopeakWarning,
                stacklevel=2,
            )
        expected = np.broadcast_to(background_counts(measurement, rows, bins), (rows, bins))[:, projector.bins]
        images = sky_maps(projector, seen, expected, iterations, thread_count(threads))
        if measurement.seconds is not None:
            images /= measurement.one_each("seconds", rows)[:, None, None].astype(np.float32)
        info |= {"iterations": int(iterations), "bins_left_out": bins - len(projector.bins)}
        theta, phi = projector.grid.fine
        return SkyMap(theta, phi, images.reshape(*shape, *projector.shape), info=info)

    def _checked(
        self, measurement: Measurement, background: Measurement | None
    ) -> tuple[Measurement, tuple[int, ...], Array]:
        """With its background; the shape of its rows; and their counts in the projector's bins."""
        system = self._system
        check_conditions(measurement.origin, measurement.acquisition, system.origin, system.acquisition)
        shape = _leading_shape(measurement, system)
        if background is not None:
            measurement = _with_background(measurement, background, system)
        return (
            measurement,
            shape,
            measurement.counts.reshape(math.prod(shape), -1)[:, self._projector.bins].astype(float),
        )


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
