"""What a reconstruction knows of the scanner: from a description, or from the cylinder that the lines fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import Any, Protocol, TypeAlias

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.cached_tables import cached_table, table_name
from photopeak._core.errors import InputError
from photopeak.data.image import Image
from photopeak.data.lines import Lines
from photopeak.data.table import Batch, concatenate, take
from photopeak.detector.locate import locate
from photopeak.detector.model import Detector, DetectorLike, Settings, load_detector
from photopeak.detector.placement import FieldOfView, turned
from photopeak.reconstruction.pet.cylinder import Cylinder, fit_cylinder
from photopeak.reconstruction.pet.pixels import Pixels, find_pixels
from photopeak.reconstruction.pet.sensitivity import averaged_over_stops, geometric_sensitivity, sensitivity_grid

_SAMPLE_PLACES, _SAMPLE_ROWS = 20, 2500
_THRESHOLD_STEP_KEV = 50  # it hardly shapes the sensitivity, whose level comes from a simulation; so tables are shared
_MOST_STOPS = 36  # more are averaged by as many of them
_MOST_BESIDE, _ROUNDING_MM = 0.005, 0.15  # the share of ends that may lie further than that beside their crystal
_MOST_MISSES = 0.35  # the share of lines that may meet no crystal


class DetectionChance(Protocol):
    """That both photons of a pair are detected. The simulator knows it."""

    attenuation_per_mm: float  # of the crystal
    fingerprint: str  # differs between any two whose chances could

    def along_lines(self, endpoints: Array, gantry_deg: float = 0.0) -> Array: ...


ChanceOf: TypeAlias = Callable[[Detector, float], DetectionChance]  # given an energy threshold in keV


class Scanner(ABC):
    view: FieldOfView
    radius_mm: float  # at which lines typically end
    detector: Detector | None = None
    pixels: Pixels | None = None  # if the lines end in their middles
    is_continuous = False  # it has monolithic crystals
    ends_leave_crystals = False  # their errors take them into the gaps, as no positioning would
    turns_endpoints = False  # they were given in the gantry's frame

    @abstractmethod
    def efficiency(self, endpoints: Array) -> Array:
        """The chance that a pair on each line [n, 6] is detected."""

    @property
    @abstractmethod
    def sensitivity(self) -> Image:
        """The same for a pair from each place."""

    @property
    def info(self) -> dict[str, Any]:
        return {"ends_spread_over_mm": self.pixels.size_mm.round(3).tolist()} if self.pixels else {}

    def check_lines(self, endpoints: Array, origin: str) -> None:
        """Lines in another frame, or from another scanner, would give a plausible but wrong image."""
        if self.detector and (misses := np.mean(self.efficiency(endpoints) == 0)) > _MOST_MISSES:
            raise InputError(
                f"{origin}: {misses:.0%} of the lines meet no pair of crystals of {self.detector.name}. Give them in "
                "the scanner's frame, with z = 0 in its middle; if it turned, set acquisition.gantry_deg."
            )


@lru_cache(maxsize=1)  # for a script that tries several settings on the same lines
def _cylinder_sensitivity(cylinder: Cylinder, threads: int | None) -> Image:
    return Image(geometric_sensitivity(cylinder.efficiency, cylinder.view, threads), sensitivity_grid(cylinder.view))


class _Assumed(Scanner):
    def __init__(self, endpoints: Array, origin: str, threads: int | None) -> None:
        self._cylinder, self._threads = fit_cylinder(endpoints, origin), threads
        self.view, self.radius_mm = self._cylinder.view, self._cylinder.radius_mm
        self.pixels = find_pixels(endpoints, None)

    def efficiency(self, endpoints: Array) -> Array:
        return self._cylinder.efficiency(endpoints)

    @cached_property
    def sensitivity(self) -> Image:
        return _cylinder_sensitivity(self._cylinder, self._threads)

    @property
    def info(self) -> dict[str, Any]:
        cylinder = {"radius_mm": self.radius_mm, "z_mm": [self.view.z_low_mm, self.view.z_high_mm]}
        return super().info | {"assumed_cylinder": cylinder}


class _Described(Scanner):
    detector: Detector

    def __init__(
        self,
        detector: Detector,
        sample: Batch,
        origin: str,
        threshold_kev: float,
        chance_of: ChanceOf,
        threads: int | None,
    ) -> None:
        view = detector.field_of_view
        if view is None or not detector.sees_pairs:
            raise InputError(f"{detector.origin} cannot see pairs. Place at least two modules that face the z axis.")
        endpoints, corners = sample["endpoints"], detector.placement.copies(detector.solid.hull)
        self.radius_mm = float(np.median(np.hypot(endpoints[:, 0::3], endpoints[:, 1::3])))
        outer = np.hypot(corners[..., 0], corners[..., 1]).max()
        if not 0.8 * view.radius_mm < self.radius_mm < 1.5 * outer:
            raise InputError(
                f"{origin}: the endpoints lie about {self.radius_mm:.3g} mm from the axis, but the crystals of "
                f"{detector.name} lie {view.radius_mm:.3g} to {outer:.3g} mm from it. Give them in mm, with z as "
                "the axis."
            )
        self.detector, self.view, self.is_continuous = detector, view, detector.solid.lattice is None
        threshold_kev = max(threshold_kev, (detector.description.acquisition.energy_window_kev or [0.0])[0])
        self._chance = chance_of(detector, _THRESHOLD_STEP_KEV * round(threshold_kev / _THRESHOLD_STEP_KEV))
        self._threads = threads
        self._stops = np.array(detector.description.acquisition.gantry_deg or [0.0])
        if "gantry_deg" in sample:
            turned_back = turn_lines(endpoints, -sample["gantry_deg"])
            as_given, at_rest = (np.mean(self._chance.along_lines(lines) > 0) for lines in (endpoints, turned_back))
            self.turns_endpoints = bool(as_given > at_rest + 0.05)
            endpoints = endpoints if self.turns_endpoints else turned_back
        self.pixels = find_pixels(endpoints, detector, self._chance.attenuation_per_mm)
        self.ends_leave_crystals = _share_beside_crystals(endpoints[:_SAMPLE_ROWS], detector) > _MOST_BESIDE

    def efficiency(self, endpoints: Array) -> Array:
        stops = np.sort(self._stops)
        stops = stops[((np.arange(most := min(len(stops), _MOST_STOPS)) + 0.5) * len(stops) / most).astype(int)]
        return np.mean([self._chance.along_lines(endpoints, stop) for stop in stops], axis=0)

    @cached_property
    def sensitivity(self) -> Image:
        view, name = self.view, table_name("pairs", __name__, self._chance.fingerprint)
        values = cached_table(name, lambda: geometric_sensitivity(self._chance.along_lines, view, self._threads))
        still = Image(values, sensitivity_grid(view))
        return averaged_over_stops(still, self._stops) if self._stops.any() else still

    @property
    def info(self) -> dict[str, Any]:
        return super().info | ({"endpoints_turned_by_gantry": True} if self.turns_endpoints else {})


def _share_beside_crystals(endpoints: Array, detector: Detector) -> float:
    solid, points = detector.solid, locate(detector, endpoints.reshape(-1, 3))[1]
    local, axes = solid.to_local(points, solid.sector(points)), [1] if solid.is_ring else [0, 1]
    beyond = np.abs(local - np.clip(local, *solid.local_bounds))[:, axes]
    return float(np.mean(beyond.max(axis=1) > _ROUNDING_MM))


def turn_lines(endpoints: Array, degrees: Array | float) -> Array:
    with np.errstate(invalid="ignore"):
        return turned(endpoints.reshape(-1, 2, 3), np.reshape(degrees, (-1, 1))).reshape(-1, 6)


def find_scanner(
    lines: Lines,
    detector: DetectorLike | None,
    set: Settings,
    threshold_kev: float,
    chance_of: ChanceOf,
    threads: int | None,
) -> Scanner:
    sample = _sample(lines)
    if (detector := detector or lines.acquisition.detector) is None:
        if set:
            raise InputError(f"{lines.origin} does not say which detector saw it, so --set has none. Give --detector.")
        return _Assumed(sample["endpoints"], lines.origin, threads)
    described = load_detector(detector, set)
    if "gantry_deg" in lines and described.description.acquisition.gantry_deg is None:
        described = load_detector(described, {"acquisition.gantry_deg": _gantry_stops(lines)})
    return _Described(described, sample, lines.origin, threshold_kev, chance_of, threads)


def sample_batches(lines: Lines, names: list[str]) -> Iterator[Batch]:
    """Some rows from all over the file."""
    step = max(len(lines) // _SAMPLE_PLACES, _SAMPLE_ROWS)
    return (lines.read(slice(k, k + _SAMPLE_ROWS), names) for k in range(0, len(lines), step))


def _sample(lines: Lines) -> Batch:
    """Of usable lines."""
    names = ["endpoints", "gantry_deg"]
    for parts in (sample_batches(lines, names), lines.batches(names)):
        usable = concatenate([take(part, is_usable(part["endpoints"])) for part in parts])
        if len(usable["endpoints"]):
            return usable | {"endpoints": usable["endpoints"].astype(np.float32)}
    raise InputError(f"{lines.origin}: every line has NaN or zero length. Check the endpoints' columns.")


def is_usable(endpoints: Array) -> Array:
    return (np.abs(endpoints) < 1e15).all(axis=1) & (endpoints[:, :3] != endpoints[:, 3:]).any(axis=1)


def _gantry_stops(lines: Lines) -> list[float]:
    """To the nearest half degree."""
    halves = np.unique(np.concatenate([np.unique(np.rint(2 * b["gantry_deg"])) for b in lines.batches(["gantry_deg"])]))
    if not np.isfinite(halves).all():
        raise InputError(f"{lines.origin}: gantry_deg holds NaN. Give each line its angle, or remove the column.")
    return [float(half / 2) for half in np.unique(halves % 720)]
