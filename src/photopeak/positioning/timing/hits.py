"""The stamps that an estimator looks at: those of a positioned event's brightest channels.

Every estimator finds when the gamma ray crossed the crystal's entrance. The time at the estimated position follows by
the speed of light, so an error in depth moves a line's end and its time together, and leaves the image alone.
"""

import math

import numpy as np

from photopeak._core.any_array import as_type, from_each_row, library_of, like, look_up, rising_order
from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.table import Batch
from photopeak.detector.solid import Solid
from photopeak.positioning.windows import Windows

MOST_HITS = 64
_LATEST_PS = 1e9


def check_stamps(singles: Batch, origin: str) -> None:
    channels, stamps = (math.prod(singles[name].shape[1:]) for name in ("charge", "stamps_ps"))
    if stamps != channels:
        raise InputError(
            f"{origin}: stamps_ps has {stamps} channels, and the light has {channels}. Give one stamp for each, NaN "
            "where it did not trigger."
        )
    if np.any(np.abs(singles["stamps_ps"]) > _LATEST_PS):
        raise InputError(
            f"{origin}: stamps_ps holds a time beyond a millisecond. Give each in ps after its event's time_ns, and "
            "NaN where a channel did not trigger."
        )


def gather_hits(windows: Windows, singles: Batch) -> Batch:
    """From `charge`, `stamps_ps` and the estimates. The columns [event, hit] go from the brightest down.

    They are `channel`, `charge` and `stamp_ps`, which is NaN where an event has fewer hits.
    """
    detector, charge, position = windows.detector, singles["charge"], singles["position"]
    xp, stamps_ps = library_of(charge), singles["stamps_ps"].reshape(charge.shape)
    has_stamp = xp.isfinite(stamps_ps) & (charge > 0) & xp.isfinite(position[:, :1])
    has_stamp = has_stamp & like(charge, np.isin(np.arange(detector.channels), windows.read))
    if detector.readout.is_ring:  # the far side belongs to the other gamma ray
        places = like(charge, detector.readout.positions)
        nearest = ((places**2).sum(axis=1) - 2 * as_type(position, "float64") @ places.T).argmin(axis=1)
        has_stamp = has_stamp & look_up(windows.members(), nearest)
    brightness = xp.where(has_stamp, as_type(charge, "float32"), 0)
    channel = rising_order(-brightness, MOST_HITS)
    brightness = from_each_row(brightness, channel)
    return {
        "channel": as_type(channel, "int32"),
        "charge": brightness,
        "stamp_ps": xp.where(brightness > 0, as_type(from_each_row(stamps_ps, channel), "float32"), np.nan),
        "module": singles["module"] if "module" in singles else xp.zeros_like(channel[:, 0]),
        **{name: singles[name] for name in ("position", "sigma", "energy_kev")},
    }


def has_hits(hits: Batch) -> Array:
    return hits["charge"][:, 0] > 0


def depth_mm(solid: Solid, points: Array) -> Array:
    """Behind the entrance."""
    return solid.to_local(points, solid.sector(points))[:, 2] - float(solid.entrance)
