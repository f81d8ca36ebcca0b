"""What people call their columns and arrays. Under each of our names are the others for it, the most trusted first."""

import re
from collections.abc import Collection, Mapping

CHANNEL = ("channel", "channel_id", "channelid", "ch", "chan", "daq_channel")
CHARGE = ("charge", "q", "qdc", "adc", "amplitude", "signal", "energy")  # a unit may follow these
FILE = ("file", "filename", "file_name")
AXES = {axis: (f"{axis}_mm", axis) for axis in "xyz"}
NS_PER_UNIT = {"time_ns": 1.0, "time_ps": 1e-3, "time_us": 1e3, "time_ms": 1e6, "time_s": 1e9}

LIGHT_ARRAYS = ("patterns", "signals", "charges", "counts", "adc", "data", "events")
LABEL_ARRAYS = ("positions", "label", "labels", "pos")

HIT_LIST = {
    "channel": CHANNEL,
    "charge": (*CHARGE, "light", "value", "tot"),
    "event": ("event_id", "event", "eventid", "evt"),
    "time": (*NS_PER_UNIT, "time", "timestamp", "t"),
    "module": ("module",),
    **AXES,
}
CHANNEL_TABLE = {  # a map, or gains
    "channel": (*CHANNEL, "id"),
    "module": ("module", "region", "regionid"),
    "sensor": ("sensor", "index", "sipm", "pixel"),
    "row": ("row", "ix", "xi"),
    "column": ("column", "col", "iy", "yi", "iz"),
    "gain": ("gain",),
    "factor": ("factor", "correction"),
    "pedestal": ("pedestal", "ped", "offset", "baseline"),
    **{name: (name, f"{name}id", f"{name}_id") for name in ("port", "slave", "chip")},
    **AXES,
}
BEAM_POSITIONS = {"file": (*FILE, "name", "path"), **AXES}
SCAN_DIRECTIONS = {
    "theta_deg": ("theta_deg", "theta"),
    "phi_deg": ("phi_deg", "phi"),
    "seconds": ("seconds", "time_s", "exposure_s", "live_time_s"),
    "start_s": ("start_s",),
    "half_life_s": ("half_life_s",),
    "file": FILE,
}


def plain_name(name: str) -> str:
    """A heading such as "X (mm)" as x_mm."""
    return re.sub(r"[\s\[\]()_-]+", "_", name.lower()).strip("_")


def find_columns(known: Mapping[str, tuple[str, ...]], names: Collection[str]) -> dict[str, str]:
    """For each of our names, the one among these plain `names` that stands for it, if any does."""
    return {ours: name for ours, others in known.items() for name in others[::-1] if name in names}


def all_names(known: Mapping[str, tuple[str, ...]]) -> set[str]:
    return {name for others in known.values() for name in others}
