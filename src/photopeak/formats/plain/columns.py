"""Which of a table's headings are the columns of events or of lines."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence

from photopeak._core.errors import InputError
from photopeak.data.events import Events
from photopeak.data.lines import Lines
from photopeak.data.table import Table
from photopeak.formats.base.names import (
    AXES,
    CHANNEL,
    CHARGE,
    DEGREES,
    EVENT,
    FWHM_PER_SIGMA,
    KEV,
    MM,
    MODULE,
    NS,
    PS,
    TIME,
    Found,
    Quantity,
    coordinate,
    match_columns,
    plain_name,
    stem_and_unit,
)

FEWEST_CHANNELS = 4  # fewer unknown columns are somebody's notes
_ENDS = [f"{axis}{end}" for end in "12" for axis in "xyz"]
# The headings that we write, for each column.
HEADINGS: dict[type[Table], dict[str, list[str]]] = {
    Events: {
        "position": ["x_mm", "y_mm", "z_mm"],
        "energy_kev": ["energy_kev"],
        "sigma": ["sigma_x_mm", "sigma_y_mm", "sigma_z_mm"],
        **{name: [name] for name in ("event_id", "module", "time_ns", "gantry_deg", "deposit_kev", "event_class")},
        "sigma_95": ["sigma95_x_mm", "sigma95_y_mm", "sigma95_z_mm"],
        "compton": ["compton"],
    },
    Lines: {
        "endpoints": [f"{end}_mm" for end in _ENDS],
        "energies_kev": ["energy1_kev", "energy2_kev"],
        "sigmas": [f"sigma_{end}_mm" for end in _ENDS],
        **{name: [name] for name, column in Lines.COLUMNS.items() if column.shape == ()},
    },
}
_UNITS = {"mm": MM, "kev": KEV, "ns": NS, "ps": PS, "deg": DEGREES}
_OTHER_NAMES = {
    **{f"{axis}_mm": quantity for axis, quantity in AXES.items()},
    **{f"{axis}1_mm": coordinate(axis, "1", "a", "start") for axis in "xyz"},
    **{f"{axis}2_mm": coordinate(axis, "2", "b", "end") for axis in "xyz"},
    **{f"energy{end}_kev": Quantity((f"energy{end}", f"e{end}"), KEV) for end in ("", "1", "2")},
    "event_id": Quantity(EVENT),
    "module": Quantity(MODULE),
    "time_ns": Quantity((*TIME, "time1", "t1"), NS),
    "delayed": Quantity(("delayed", "is_delayed", "delay")),
    "tof_ps": Quantity(("tof", "time_of_flight"), PS),
    "tof_sigma_ps": Quantity(("tof_sigma", "sigma_tof"), PS),
}
SECOND_TIME = "time2_ns"
_OTHER_TIMING = {
    "first": Quantity(("time1", "t1"), NS),
    "second": Quantity(("time2", "t2"), NS),
    "fwhm": Quantity(("tof_fwhm", "fwhm_tof"), PS),
}
_FROM_ZERO = {f"{axis}{end + 1}_mm": coordinate(axis, str(end)) for end in (0, 1) for axis in "xyz"}
_OF_LIGHT = {*CHANNEL, *CHARGE, "", "c", "s", "sipm", "sensor", "pixel", "px", "pmt", "anode", "counts", "pe"}
_NOT_LIGHT = re.compile(r"t|ts|toa|tdc|.*(time|stamp|ped|baseline|flag|pos|sigma|unnamed|level).*|[yz]")


def bare_column(row_shape: tuple[int, ...]) -> tuple[type[Table], str]:
    """n x 6 is lines, n x 3 is positions, and anything else is light."""
    return (Lines, "endpoints") if row_shape == (6,) else (Events, "position" if row_shape == (3,) else "light")


def _quantity(heading: str) -> Quantity:
    stem, unit = stem_and_unit(heading)
    return _OTHER_NAMES.get(heading, Quantity((stem,), _UNITS.get(unit)))


def find_table(origin: object, names: Sequence[str], channels: int) -> tuple[type[Table], dict[str, list[Found]]]:
    """The kind of table, and where each of its columns is. Labels beside light are x, y and z, and may lack some.

    `channels` is the number that a detector or a map leads one to expect, or 0.
    """
    stems = {stem_and_unit(name)[0] for name in names}
    ends = _FROM_ZERO if "y0" in stems and "y2" not in stems else {}
    known = {heading: _quantity(heading) for group in HEADINGS[Lines].values() for heading in group} | ends
    found = match_columns(known, names, origin)
    # One coordinate of each end could as well be two channels, such as x1 and x2 of x0 to x63.
    axes = {heading[0] for heading in HEADINGS[Lines]["endpoints"] if heading in found}
    kind: type[Table] = Lines if len(axes) > 1 else Events
    places: dict[str, list[Found]] = {}
    if kind is Events:
        known = {heading: _quantity(heading) for group in HEADINGS[Events].values() for heading in group}
        known["time_ns"] = Quantity(TIME, NS)  # here t1 is a channel's
        found = match_columns(known, names, origin)
        used = {column.place for column in found.values()}
        if light := _channels(origin, {k: name for k, name in enumerate(names) if k not in used}, channels):
            places["light"] = [Found(k, "", 1.0) for k in light]
    else:
        places |= _other_timing(origin, names, found)
    for column, headings in HEADINGS[kind].items():
        absent = [heading for heading in headings if heading not in found]
        if column == "position" and "light" in places:
            places |= {heading[0]: [found[heading]] for heading in headings if heading in found}
        elif not absent:
            places[column] = [found[heading] for heading in headings]
        elif len(absent) < len(headings):
            raise InputError(f"{origin} has no column {absent[0]}. It needs all of {', '.join(headings)}.")
    if not {"light", "position", "endpoints"} & set(places):
        listed = ", ".join(filter(None, names[:8])) + ", ..." * (len(names) > 8)
        raise InputError(
            f"{origin}: the names of the columns ({listed}) do not say what they hold. Use ch0, ch1, ... for light; "
            "x_mm, y_mm, z_mm; x1_mm to z2_mm; or event_id, channel, charge."
        )
    return kind, places


def _other_timing(origin: object, names: Sequence[str], found: dict[str, Found]) -> dict[str, list[Found]]:
    """A time of flight as each end's time, of which `time_ns` is the first; and its width as a FWHM."""
    others = match_columns(_OTHER_TIMING, names, origin)
    places = {}
    if "tof_ps" not in found and {"first", "second"} <= others.keys() and others["first"] == found.get("time_ns"):
        if others["first"].scale != others["second"].scale:
            raise InputError(f"{origin}: the times of a line's two ends differ in their unit. Give both in one.")
        places[SECOND_TIME] = [others["second"]]
    if "tof_sigma_ps" not in found and (width := others.get("fwhm")):
        places["tof_sigma_ps"] = [width._replace(scale=width.scale / FWHM_PER_SIGMA)]
    return places


def _channels(origin: object, names: dict[int, str], expected: int) -> list[int]:
    """Columns that differ only in their numbers, such as ch0_adc and ch1_adc, in the order of those numbers.

    Several such families (A1 to H8; top0, bottom0) are one pattern, as they stand. Names without numbers are light only
    if there are just as many as `expected`.
    """
    families: dict[str, list[tuple[list[int], int]]] = defaultdict(list)
    for k, name in names.items():
        if numbers := re.findall(r"\d+", name):
            families[re.sub(r"\d+", "#", plain_name(name))].append((list(map(int, numbers)), k))
    words = {family: re.findall("[a-z]+", family) or [""] for family in families}
    is_grid = len(families) > 2 and sorted(families) == [f"{chr(ord('a') + k)}#" for k in range(len(families))]
    large = [family for family, members in families.items() if len(members) >= FEWEST_CHANNELS]
    if not is_grid:
        large = [family for family in large if not any(map(_NOT_LIGHT.fullmatch, words[family]))]
        large = [family for family in large if _OF_LIGHT.intersection(words[family])] or large
        if (
            len(large) > 1
            and _OF_LIGHT.intersection(words[large[0]])
            and expected != sum(len(families[f]) for f in large)
        ):
            first, second = (names[families[family][0][1]] for family in large[:2])
            raise InputError(f"{origin}: both {first} and {second} could be a channel's light. Keep one kind.")
    if len(large) == 1:
        members = sorted(families[large[0]])
        for (numbers, k), (following, _) in itertools.pairwise(members):
            if numbers == following:
                raise InputError(f"{origin}: two columns are called '{names[k]}'. Keep one.")
        return [k for _, k in members]
    if large:
        return sorted(k for family in large for _, k in families[family])
    named = [k for k, name in names.items() if name and name != "index"]
    return named if len(named) == expected else []
