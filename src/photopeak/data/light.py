"""Light patterns from a user, checked against the detector that they are said to come from."""

from collections.abc import Iterable, Iterator

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.events import Events
from photopeak.data.table import Batch, rows_in
from photopeak.detector.model import Detector


def face_labels(labels: Array, detector: Detector) -> Array:
    """A stage's x and y as the module's x and z, where y is its depth and they spread too far to be depths."""
    solid, y = detector.solid, labels[np.isfinite(labels[:, 1]), 1]
    if solid.is_ring or abs(solid.frames[0, 2, 1]) < 0.5 or not len(y) or np.isfinite(labels[:, 2]).any():
        return labels
    return labels[:, [0, 2, 1]] if np.ptp(y) > 1.25 * solid.thickness + 1 else labels


def check_light(events: Events, detector: Detector) -> None:
    if "light" not in events:
        raise InputError(
            f"{events.origin} holds no light. Give patterns of {detector.channels} channels, or simulate "
            "with --optics trace."
        )
    shape = events.row_shape("light")
    if not detector.readout.accepts(shape):
        raise InputError(
            f"{events.origin}: light has {' x '.join(map(str, shape))} channels, but {detector.name} has "
            f"{detector.channels}. Give one row per event, in the order that `photopeak show` draws."
        )
    if (recorder := events.acquisition.detector) and not recorder.same_module_as(detector):
        raise InputError(
            f"{events.origin} comes from a detector whose crystal or sensors differ from those of "
            f"{detector.name}. Use the same description for both."
        )


def light_batches(events: Events, detector: Detector, also: Iterable[str]) -> Iterator[Batch]:
    """Batches with flat, finite light, and those of the columns in `also` that exist."""
    start = 0
    for batch in events.batches(["light", *also]):
        light = batch["light"].reshape(-1, detector.channels)
        if light.dtype.kind == "f" and not np.abs(light).max() < 1e15:
            row, channel = np.argwhere(~(np.abs(light) < 1e15))[0]
            raise InputError(
                f"{events.origin}: light is {light[row, channel]} in event {start + row}, channel {channel} "
                "(counting from 0). Write 0 for a channel without signal, or remove the event."
            )
        if "module" in batch:
            unknown = ~np.isin(batch["module"], np.arange(detector.modules))
            if unknown.any():
                raise InputError(
                    f"{events.origin}: module is {batch['module'][unknown.argmax()]} in event "
                    f"{start + unknown.argmax()}. Number the modules from 0 to {detector.modules - 1}."
                )
            batch["module"] = batch["module"].astype(np.int32)
        start += rows_in(batch)
        yield batch | {"light": light}
