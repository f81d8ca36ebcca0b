"""What people call their columns and arrays. Under each of our names are the others for it, the most trusted first."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from photopeak._core.errors import InputError
from photopeak._core.invocation import warn

# How many of our units each of theirs is. "" is a heading without a unit.
MM = {"mm": 1.0, "": 1.0, "cm": 10.0, "m": 1e3, "um": 1e-3}
KEV = {"kev": 1.0, "mev": 1e3, "ev": 1e-3}
NS = {"ns": 1.0, "ps": 1e-3, "us": 1e3, "ms": 1e6, "s": 1e9, "sec": 1e9}
PS = {unit: 1e3 * ns for unit, ns in NS.items()}
DEGREES = {"deg": 1.0, "degrees": 1.0, "\N{DEGREE SIGN}": 1.0, "rad": 180 / math.pi}
FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
_OF_READINGS = "adc", "adu", "lsb", "pc", "fc", "pe", "p.e.", "mv", "v", "a.u.", "au", "counts", "photons", "ticks"
UNITS = frozenset({*MM, *KEV, *NS, *DEGREES, *_OF_READINGS} - {""})


class Quantity(NamedTuple):
    stems: tuple[str, ...]
    units: Mapping[str, float] | None = None  # None if any will do, as for a reading or a number


class Found(NamedTuple):
    place: int
    unit: str
    scale: float  # to our unit


def coordinate(axis: str, *ends: str) -> Quantity:
    """Of a point, or of one of a line's `ends`."""
    bases = axis, f"pos{axis}", f"{axis}pos", f"position{axis}", f"{axis}position"
    if not ends:
        return Quantity((*bases, f"beam{axis}", f"{axis}beam", f"stage{axis}", f"true{axis}", f"{axis}true"), MM)
    after = (base + end for end in ends for base in bases)
    before = (word + end + axis for end in ends for word in ("", "p", "pos", "position", "end", "det", "hit"))
    return Quantity((*after, *before), MM)


CHANNEL = ("channel", "channel_id", "ch", "chan", "daq_channel", "channel_no", "channel_number", "ch_id")
CHARGE = ("charge", "q", "qdc", "adc", "amplitude", "amp", "signal", "energy", "light", "value", "tot", "npe")
EVENT = ("event_id", "event", "evt", "evt_id", "event_no", "event_nr", "event_number", "event_num")
TIME = ("time", "timestamp", "t", "ts")
MODULE = ("module", "module_id")
FILE = ("file", "filename", "file_name")
AXES = {axis: coordinate(axis) for axis in "xyz"}

LIGHT_ARRAYS = ("patterns", "signals", "charges", "counts", "adc", "data", "events")
LABEL_ARRAYS = ("positions", "label", "labels", "pos")
_HARMLESS = re.compile(r"|index(_level_\d+)?|level_\d+|unnamed:_\d+|idx|row|entry|no\.?|#|notes?|comments?|remarks?")

HIT_LIST = {
    "channel": Quantity(CHANNEL),
    "charge": Quantity(CHARGE),
    "event": Quantity(EVENT),
    "time": Quantity(TIME),
    "module": Quantity(MODULE),
    "run": Quantity(("run", "run_id")),
    **AXES,
}
CHANNEL_TABLE = {  # a map, or gains
    "channel": Quantity((*CHANNEL, "id")),
    "module": Quantity((*MODULE, "region", "region_id")),
    "sensor": Quantity(("sensor", "sensor_id", "sipm", "pixel", "index")),
    "row": Quantity(("row", "ix", "xi")),
    "column": Quantity(("column", "col", "iy", "yi", "iz")),
    "gain": Quantity(("gain",)),
    "factor": Quantity(("factor", "correction")),
    "pedestal": Quantity(("pedestal", "ped", "offset", "baseline")),
    **{name: Quantity((name, f"{name}_id")) for name in ("port", "slave", "chip")},
    **AXES,
}
BEAM_POSITIONS = {"file": Quantity((*FILE, "name", "path")), "module": Quantity(MODULE), **AXES}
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


def stem_and_unit(heading: str) -> tuple[str, str]:
    """Of "Pos X (cm)", "pos_x_cm" or "pos x / cm": posx and cm. In brackets, any word is a unit."""
    heading = re.sub("[\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}]", "u", heading.lower().strip())
    if match := re.fullmatch(r"(.+?)[(\[] *([^\d()\[\]]+?) *[)\]]", heading):
        stem, unit = match.groups()
    else:
        stem, _, unit = plain_name(heading.replace("/", " ")).rpartition("_")
        if not stem or unit not in UNITS:
            stem, unit = heading, ""
    return plain_name(stem).replace("_", ""), unit


def match_columns(known: Mapping[str, Quantity], headings: Sequence[str], origin: object) -> dict[str, Found]:
    """Where each quantity is. One that has several common units, such as energy, is not found without its own."""
    split, found = list(map(stem_and_unit, headings)), {}
    for ours, (stems, units) in known.items():
        ranks = [stem.replace("_", "") for stem in stems]
        places = [k for k, (stem, unit) in enumerate(split) if stem in ranks and (units is None or unit or "" in units)]
        if not places:
            continue
        k = min(places, key=lambda k: (split[k][1] not in (units or NS), ranks.index(split[k][0]), not split[k][1]))
        if split.count(split[k]) > 1:
            raise InputError(f"{origin}: two columns are called '{headings[k]}'. Keep one.")
        unit = split[k][1]
        if units is None or unit in units:
            found[ours] = Found(k, unit, units[unit] if units else 1.0)
        elif units is MM:
            raise InputError(f"{origin}: the unit of '{headings[k]}' is not known. Give it in mm, cm, m or um.")
    return found


def note_left_out(info: dict[str, Any], origin: object, headings: Iterable[str]) -> None:
    """Name unused columns in the result, and warn of those that might have mattered."""
    if named := [heading for heading in headings if heading]:
        info["columns_left_out"] = list(dict.fromkeys([*info.get("columns_left_out", ()), *named]))
    if unknown := [heading for heading in named if not _HARMLESS.fullmatch(plain_name(heading))]:
        listed = ", ".join(unknown[:12]) + f" and {len(unknown) - 12} more" * (len(unknown) > 12)
        warn(f"{origin}: left out, since name or unit do not say what they are for: {listed}.")


def find_columns(known: Mapping[str, tuple[str, ...]], names: Collection[str]) -> dict[str, str]:
    """For each of our names, the one among these plain `names` that stands for it, if any does."""
    return {ours: name for ours, others in known.items() for name in others[::-1] if name in names}


def all_names(known: Mapping[str, tuple[str, ...]] | Mapping[str, Quantity]) -> set[str]:
    """Plain names, and stems."""
    return {
        name.replace("_", "") if isinstance(others, Quantity) else name
        for others in known.values()
        for name in (others.stems if isinstance(others, Quantity) else others)
    }
