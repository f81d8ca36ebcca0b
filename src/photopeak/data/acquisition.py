"""How data were taken: all that decides a result, besides the rows or voxels themselves."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter, ValidationError

from photopeak._core.errors import InputError
from photopeak._core.plain import plain
from photopeak.detector.description import stored_description
from photopeak.detector.model import Detector, load_detector
from photopeak.detector.sources import Source

_FLIGHT_NS = 1e6  # more than any flight and gate
_Finite = Annotated[float, Field(allow_inf_nan=False)]
_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
# What `info`, and so each file, calls those fields that it calls otherwise.
_KEYS = {"scanner": "detector", "phantom": "source", "decays": "primaries"}


@dataclass(frozen=True, repr=False)
class Acquisition:
    """None means "not known". Whatever changes the data, such as a cut or a join, makes a new record for them."""

    scanner: dict[str, Any] | None = None  # a description's tables
    phantom: Source | None = None
    density_digest: str | None = None  # size and SHA-256 of a voxel phantom's density file, which tell it from others
    isotope: str | None = None
    activity_bq: _Amount | None = None
    source_decays: bool | None = None  # a simulated phantom had that activity at time 0, and not throughout
    distance_mm: _Amount | None = None  # from an imager to its source

    seconds: _Amount | None = None  # for which data were taken, the pauses left out
    start_ns: _Finite | None = None  # on the clock of the column `time_ns`
    pauses_ns: tuple[tuple[_Finite, _Finite], ...] = ()  # from and to, on the same clock
    frames_s: tuple[_Finite, ...] | None = None  # the edges of an image's time frames, from the start
    decays: _Amount | None = None  # that a simulation drew

    threshold_kev: _Amount | None = None  # that both ends of a line reached
    window_kev: tuple[_Amount, _Amount] | None = None
    energy_resolution: _Amount | None = None  # FWHM over 511 keV, of the energies that those limits apply to
    kept_share: Annotated[float, Field(gt=0, le=1)] | None = 1.0  # by cuts on something other than time and energy

    paired: bool | None = None  # whether events that share an `event_id` are the two photons of a pair
    efficiencies_file: str | None = None  # the PETSIRD file whose header holds the crystals' efficiencies
    channel_map: str | None = None  # the name of the map that the light has been through
    from_hits: bool = False  # the light patterns were gathered from a hit list

    @classmethod
    def from_info(cls, info: Mapping[str, Any], origin: str) -> "Acquisition":
        """The record that a file's `info` holds."""
        given = {name: plain(info[key]) for name, key in _keys().items() if key in info}
        if "hits" in info:  # which is how format 1 said it
            given["from_hits"] = True
        if given.get("scanner") is not None:
            given["scanner"] = stored_description(given["scanner"], origin)
        if isinstance(phantom := given.get("phantom"), dict):
            given = {name: phantom[name] for name in ("isotope", "activity_bq") if name in phantom} | given
        try:
            return _validator().validate_python(given) if given else cls()
        except ValidationError as failure:
            error = failure.errors()[0]
            key = _keys()[str(error["loc"][0])]
            raise InputError(f"{origin}: {key} in its info is not understood ({error['msg']}). Mend it.") from None

    def reported_in(self, info: Mapping[str, Any]) -> dict[str, Any]:
        """`info` with this record in place of any other. That is how the record is printed and stored."""
        own = {_keys()[f.name]: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}
        if self.phantom:
            own["source"] = self.phantom.model_dump(mode="json", exclude_none=True)
        if self.decays is not None:
            own["primaries"] = round(self.decays)
        return {key: value for key, value in info.items() if key not in _keys().values()} | plain(own)

    @cached_property
    def detector(self) -> Detector | None:
        return None if self.scanner is None else load_detector(self.scanner)

    @property
    def lowest_kev(self) -> float | None:
        """The higher of the threshold and the window's lower limit."""
        limits = [self.threshold_kev, self.window_kev[0] if self.window_kev else None]
        return max((limit for limit in limits if limit is not None), default=None)

    def within(self, window_kev: tuple[float, float]) -> Self:
        """After a further energy window."""
        low, high = self.window_kev or window_kev
        return replace(self, window_kev=(max(low, window_kev[0]), min(high, window_kev[1])))

    def timed(self, first_ns: float, last_ns: float) -> Self:
        """With a start and a duration, as far as the times of the first and the last row supply what is missing."""
        if self.seconds and self.start_ns is not None:
            return self
        if not self.seconds and self.decays is not None and last_ns < _FLIGHT_NS:
            return self  # timed events without an activity, whose decays are all at 0
        if self.seconds:
            counts_from_zero = first_ns >= 0 and last_ns <= 1.000001e9 * self.seconds
            return replace(self, start_ns=0.0 if counts_from_zero else first_ns)
        return replace(self, start_ns=first_ns, seconds=(last_ns - first_ns) / 1e9) if last_ns > first_ns else self

    @property
    def elapsed_s(self) -> float | None:
        """From the start to the end, pauses included."""
        return self.seconds and self.seconds + sum(stop - start for start, stop in self.pauses_ns) / 1e9

    @property
    def spans_ns(self) -> list[tuple[float, float]]:
        """From and to, of each stretch between the pauses. There are none without a start and a duration."""
        if self.start_ns is None or not self.elapsed_s:
            return []
        edges = [
            self.start_ns,
            *(edge for pause in self.pauses_ns for edge in pause),
            self.start_ns + 1e9 * self.elapsed_s,
        ]
        return list(zip(edges[::2], edges[1::2], strict=True))

    def paused_s(self, from_s: float, to_s: float) -> float:
        """How much of that time, counted from the start, lies in pauses."""
        begin, end = ((self.start_ns or 0) + 1e9 * seconds for seconds in (from_s, to_s))
        return sum(max(min(stop, end) - max(start, begin), 0) for start, stop in self.pauses_ns) / 1e9

    def remaining(self, half_life_s: float, from_s: float, to_s: float) -> float:
        """A source's mean activity while data were taken in that time, over its activity at the start."""
        rate, start = math.log(2) / half_life_s, self.start_ns or 0.0
        spans = [((a - start) / 1e9, (b - start) / 1e9) for a, b in self.spans_ns] or [(from_s, to_s)]
        spans = [(max(a, from_s), min(b, to_s)) for a, b in spans if a < to_s and b > from_s]
        decays = sum(-math.exp(-rate * a) * math.expm1(-rate * (b - a)) / rate for a, b in spans)
        return decays / sum(b - a for a, b in spans) if spans else 1.0

    @property
    def is_steady(self) -> bool:
        """Whether the source is a simulated one that kept its activity, whatever its isotope."""
        return self.phantom is not None and not self.source_decays

    def __repr__(self) -> str:
        known = self.reported_in({})
        known |= {
            key: known[key].get(label) for key, label in (("detector", "name"), ("source", "kind")) if key in known
        }
        return f"Acquisition({', '.join(f'{key}={value!r}' for key, value in known.items())})"


def merged_spans(spans: list[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for start, stop in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged


@cache
def _keys() -> dict[str, str]:
    return {field.name: _KEYS.get(field.name, field.name) for field in fields(Acquisition)}


@cache
def _validator() -> TypeAdapter[Acquisition]:
    return TypeAdapter(Acquisition)


# The default of what takes an `info` too: its record is then the one in that.
FROM_INFO = Acquisition()


def described(info: Mapping[str, Any], acquisition: Acquisition, origin: str) -> tuple[dict[str, Any], Acquisition]:
    """An object's `info` and its record, made to agree."""
    if acquisition is FROM_INFO:
        acquisition = Acquisition.from_info(info, origin)
    return acquisition.reported_in(info), acquisition
