"""A system matrix that stays loaded, for measurements as they come."""

from dataclasses import replace
from typing import Any

import numpy as np

from photopeak.data.scan import Measurement, RecordLike, SkyMap, SystemMatrix
from photopeak.options.imager import FALSE_ALARM, check_false_alarm
from photopeak.reconstruction.sky.imaging import SkyReader
from photopeak.workflows.files import obtain_record


class Locator:
    """Answers whether an imager's counts hold a source, and where, without preparing the `matrix` again.

    `background` is counts without the source, for every measurement that brings none of its own. `false_alarm` is the
    chance that background alone is called a source.
    """

    def __init__(
        self, matrix: RecordLike, background: RecordLike | None = None, *, false_alarm: float = FALSE_ALARM
    ) -> None:
        check_false_alarm("false_alarm", false_alarm)
        self._reader = SkyReader(obtain_record(matrix, SystemMatrix), false_alarm)
        self._background = None if background is None else obtain_record(background, Measurement)

    def locate(self, counts: RecordLike, seconds: float | None = None) -> dict[str, Any]:
        """The `verdict` and the `sources`, as `reconstruct` reports them. `seconds` is the exposure of bare counts."""
        return self._reader.verdicts(*self._with_background(counts, seconds))

    def image(self, counts: RecordLike, seconds: float | None = None, iterations: int | None = None) -> SkyMap:
        """The sky map by MLEM, with the verdict in its `info`."""
        return self._reader.sky_map(*self._with_background(counts, seconds), iterations, None)

    def _with_background(self, counts: RecordLike, seconds: float | None) -> tuple[Measurement, Measurement | None]:
        measurement = obtain_record(counts, Measurement)
        if seconds is not None:
            measurement = replace(measurement, seconds=np.asarray(seconds))
        return measurement, self._background if measurement.background is None else None
