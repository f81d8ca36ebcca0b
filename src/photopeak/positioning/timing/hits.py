"""The stamps that an estimator looks at: those of a positioned event's brightest channels.

Every estimator finds when the gamma ray crossed the crystal's entrance. The time at the estimated position follows by
the speed of light, so an error in depth moves a line's end and its time together, and leaves the image alone.
"""

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.table import Batch
from photopeak.detector.solid import Solid
from photopeak.positioning.windows import Windows

MOST_HITS = 64
_LATEST_PS = 1e9


def gather_hits(windows: Windows, singles: Batch, origin: str) -> Batch:
    """From `charge`, `stamps_ps` and the estimates. The columns [event, hit] go from the brightest down.

    They are `channel`, `charge` and `stamp_ps`, which is NaN where an event has fewer hits.
    """
    detector, charge, position = windows.detector, singles["charge"], singles["position"]
    stamps_ps = singles["stamps_ps"].reshape(len(charge), -1 if len(charge) else detector.channels)
    if stamps_ps.shape != charge.shape:
        raise InputError(
            f"{origin}: stamps_ps has {stamps_ps.shape[1]} channels, and the light has {charge.shape[1]}. Give one "
            "stamp for each, NaN where it did not trigger."
        )
    if np.any(np.abs(stamps_ps) > _LATEST_PS):
        raise InputError(
            f"{origin}: stamps_ps holds a time beyond a millisecond. Give each in ps after its event's time_ns, and "
            "NaN where a channel did not trigger."
        )
    has_stamp = np.isfinite(stamps_ps) & (charge > 0) & np.isfinite(position[:, :1])
    has_stamp &= np.isin(np.arange(detector.channels), windows.read)
    if detector.readout.is_ring:  # the far side belongs to the other gamma ray
        places = detector.readout.positions
        has_stamp &= windows.members()[np.argmin((places**2).sum(axis=1) - 2 * position @ places.T, axis=1)]
    brightness = np.where(has_stamp, charge, 0).astype(np.float32)
    channel = np.argsort(-brightness, axis=1, stable=True)[:, :MOST_HITS]
    brightness = np.take_along_axis(brightness, channel, axis=1)
    return {
        "channel": channel.astype(np.int32),
        "charge": brightness,
        "stamp_ps": np.where(brightness > 0, np.take_along_axis(stamps_ps, channel, axis=1), np.nan).astype(np.float32),
        "module": singles.get("module", np.zeros(len(charge), np.int32)),
        **{name: singles[name] for name in ("position", "sigma", "energy_kev")},
    }


def has_hits(hits: Batch) -> Array:
    return hits["charge"][:, 0] > 0


def depth_mm(solid: Solid, points: Array) -> Array:
    """Behind the entrance."""
    return solid.to_local(points, solid.sector(points))[:, 2] - solid.entrance
