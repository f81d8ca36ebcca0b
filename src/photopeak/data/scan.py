"""What a direction-finding gamma imager records, and what is made of it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.acquisition import FROM_INFO, Acquisition, described

MOST_DIRECTIONS = 200_000
MOST_VALUES = 100_000_000  # directions x bins, or measurements x bins
_LARGEST_COUNT = 1e15


def unit_vectors(theta_deg: Array, phi_deg: Array) -> Array:
    """[..., 3], with the pole third. Only the angles between them matter, so this is no instrument's frame."""
    theta, phi = np.broadcast_arrays(np.radians(theta_deg), np.radians(phi_deg))
    return np.stack([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)], axis=-1)


def angles_of(vectors: Array) -> tuple[Array, Array]:
    x, y, z = vectors[..., 0], vectors[..., 1], vectors[..., 2]
    return np.degrees(np.arctan2(np.hypot(x, y), z)), np.degrees(np.arctan2(y, x)) % 360


def angle_between_deg(a: Array, b: Array) -> Array:
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b), axis=-1), np.sum(a * b, axis=-1)))


def solid_angles(theta_deg: Array) -> Array:
    """Of one pixel in each row of an even grid, relative to a pixel on the equator."""
    half = np.radians(np.ptp(theta_deg) / max(len(theta_deg) - 1, 1) or 1.0) / 2
    low, high = (np.clip(np.radians(theta_deg) + side, 0, np.pi) for side in (-half, half))
    return (np.cos(low) - np.cos(high)) / (2 * np.sin(half))


def shape_text(shape: tuple[int, ...]) -> str:
    return " x ".join(f"{n:,}" for n in shape) or "1"


@dataclass(eq=False, repr=False, kw_only=True)
class Record:
    """A few named arrays, checked when it is made. Its `acquisition` may know the isotope and the energy window."""

    KIND: ClassVar[str]
    info: dict[str, Any] = field(default_factory=dict)
    acquisition: Acquisition = FROM_INFO
    origin: str = ""  # what messages call it

    def __post_init__(self) -> None:
        self.origin = self.origin or f"the {self.KIND}"
        self.info, self.acquisition = described(self.info, self.acquisition, self.origin)

    def _numbers(self, name: str, least: float = -np.inf, mend: str = "Mend it.") -> Array:
        """The field as an array of finite numbers."""
        values = np.asarray(getattr(self, name))
        if values.dtype.kind not in "iuf" or not 0 < values.size <= MOST_VALUES:
            raise InputError(
                f"{self.origin}: {name} holds {values.size:,} values of {values.dtype}. Save it as real numbers, "
                f"from 1 to {MOST_VALUES:,} of them."
            )
        if not (values.min() >= least and max(values.max(), -float(values.min())) < _LARGEST_COUNT):
            place = np.argwhere(np.atleast_1d(~((values >= least) & (np.abs(values) < _LARGEST_COUNT))))[0]
            value = np.atleast_1d(values)[tuple(place)]
            raise InputError(f"{self.origin}: {name}{place.tolist()} is {value:g} (counting from 0). {mend}")
        return values

    def _counts(self, name: str) -> Array:
        return self._numbers(name, 0, "Give raw counts, none negative, and any background as `background`.")

    def one_each(self, name: str, count: int, least: float = -np.inf) -> Array:
        """The field as `count` numbers, for which one may stand."""
        values = self._numbers(name, least, "Give a time above 0." if least > 0 else "Mend it.").astype(float).ravel()
        if len(values) not in (1, count):
            raise InputError(f"{self.origin}: {name} has {len(values):,} values. Give 1, or {count:,}.")
        return np.broadcast_to(values, count).copy()

    def __repr__(self) -> str:
        shapes = (f"{name} {shape_text(v.shape)}" for name, v in vars(self).items() if isinstance(v, np.ndarray))
        return f"{type(self).__name__}({', '.join(shapes)})"


@dataclass(eq=False, repr=False)
class Directed(Record):
    """One row for each direction of a source: theta from the pole, and phi round it."""

    theta_deg: Array
    phi_deg: Array

    @property
    def directions(self) -> Array:
        return unit_vectors(self.theta_deg, self.phi_deg)

    def _rows(self, name: str, values: Array) -> Array:
        """Check the directions, and that `values` has a row for each."""
        count = max(np.size(self.theta_deg), np.size(self.phi_deg))
        if count > MOST_DIRECTIONS:
            raise InputError(f"{self.origin} has over {MOST_DIRECTIONS:,} directions, which is the limit. Use fewer.")
        self.theta_deg, self.phi_deg = self.one_each("theta_deg", count), self.one_each("phi_deg", count)
        if values.ndim < 2 or len(values) != count:
            raise InputError(
                f"{self.origin}: {name} is {shape_text(values.shape)}, but there are {count:,} directions. Save it "
                "with the directions first and the bins after them."
            )
        if not -1e-3 < self.theta_deg.min() <= self.theta_deg.max() < 180.001:
            raise InputError(
                f"{self.origin}: theta_deg runs from {self.theta_deg.min():g} to {self.theta_deg.max():g}. Give the "
                "angle from the pole, 0 to 180; for an elevation that is 90 minus it."
            )
        small = {"theta_deg": self.theta_deg.max() < 3.15, "phi_deg": np.abs(self.phi_deg).max() < 6.3}
        for angle, step in (("theta_deg", self.theta_deg), ("phi_deg", self.phi_deg)):
            if small[angle] and len(np.unique(step)) > 2 and np.abs(step * 20 - np.round(step * 20)).max() > 1e-3:
                raise InputError(f"{self.origin}: {angle} looks like radians. Convert it to degrees.")
        return values


@dataclass(eq=False, repr=False)
class Scan(Directed):
    """Counts [direction, ...bins] from a point source in known directions.

    `background` holds counts without the source, taken in `background_seconds`, or else in the same time
    as the counts. With `half_life_s`, decay is counted from the first `start_s`.
    """

    KIND = "scan"
    seconds: Array
    counts: Array
    background: Array | None = None
    background_seconds: Array | None = None
    start_s: Array | None = None
    half_life_s: Array | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.counts = self._rows("counts", self._counts("counts"))
        self.seconds = self.one_each("seconds", len(self.counts), 1e-12)
        if self.start_s is not None:
            self.start_s = self.one_each("start_s", len(self.counts))
        if self.half_life_s is not None:
            self.half_life_s = self.one_each("half_life_s", 1, 1e-12)
        if self.background is not None:
            self.background = self._counts("background")

    @property
    def bins(self) -> tuple[int, ...]:
        return self.counts.shape[1:]


@dataclass(eq=False, repr=False)
class SystemMatrix(Directed):
    """Counts per second [direction, ...bins] from the scan's source. Imaging leaves out the `bad_bins`.

    Three times for each direction give its error. It was made from an exposure of `scan_seconds`. A raw scan of
    `equivalent_seconds` would have as little noise, and one of `pointing_seconds` would place a source as well.
    Without them the matrix is taken to have no noise.
    """

    KIND = "system matrix"
    response: Array
    bad_bins: Array | None = None
    scan_seconds: Array | None = None
    equivalent_seconds: Array | None = None
    pointing_seconds: Array | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.response = self._rows("response", self._numbers("response", 0, "Set negative values to 0."))
        if not self.response.max() > 0:
            raise InputError(f"{self.origin}: response is all zero. Calibrate again.")
        if self.bad_bins is not None:
            if np.size(self.bad_bins) != self.response[0].size or np.all(self.bad_bins):
                raise InputError(f"{self.origin}: bad_bins needs a 0 or 1 for each bin, and some 0. Mend it.")
            self.bad_bins = np.reshape(self.bad_bins, self.bins).astype(bool)
        if self.scan_seconds is None and {"seconds", "equivalent_seconds"} <= set(self.info):  # as format 1 had it
            self.scan_seconds, self.equivalent_seconds = self.info["seconds"], self.info["equivalent_seconds"]
        if self.equivalent_seconds is None:
            self.equivalent_seconds = self.scan_seconds
        if self.pointing_seconds is None:
            self.pointing_seconds = self.scan_seconds
        for name in ("scan_seconds", "equivalent_seconds", "pointing_seconds"):
            if getattr(self, name) is not None:
                setattr(self, name, self.one_each(name, len(self.response), 1e-12))

    @property
    def bins(self) -> tuple[int, ...]:
        return self.response.shape[1:]


@dataclass(eq=False, repr=False)
class Measurement(Record):
    """Counts [..., ...bins] to make sky maps from. `background` is as in a scan."""

    KIND = "measurement"
    counts: Array
    seconds: Array | None = None
    background: Array | None = None
    background_seconds: Array | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.counts = self._counts("counts")
        if self.seconds is not None:
            self.seconds = self._numbers("seconds", 1e-12, "Give a time above 0.")
        if self.background is not None:
            self.background = self._counts("background")


@dataclass(eq=False, repr=False)
class SkyMap(Record):
    """`image` [..., theta, phi]: the source strength in each pixel. `info["sources"]` lists what was found."""

    KIND = "sky map"
    theta_deg: Array
    phi_deg: Array
    image: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        self.image = self._numbers("image", 0)
        self.theta_deg, self.phi_deg = self._numbers("theta_deg").ravel(), self._numbers("phi_deg").ravel()
        if self.image.shape[-2:] != (len(self.theta_deg), len(self.phi_deg)):
            raise InputError(
                f"{self.origin}: image is {shape_text(self.image.shape)}. Its last two axes must be the "
                f"{len(self.theta_deg)} theta_deg and the {len(self.phi_deg)} phi_deg."
            )


RecordLike: TypeAlias = Record | str | Path | Array | dict[str, Any]


def background_counts(record: Scan | Measurement, rows: int, bins: int) -> Array:
    """[row, bin]: the background that the counts are expected to hold."""
    if record.background is None:
        return np.zeros((1, bins))
    counts, exposures = measured_background(record, rows, bins)
    return counts * exposures[:, None]


def measured_background(record: Scan | Measurement, rows: int, bins: int) -> tuple[Array, Array]:
    """The background's own counts [row, bin], and each row's time over theirs."""
    assert record.background is not None
    if record.background.size not in (1, bins, rows * bins):
        raise InputError(
            f"{record.origin}: background is {shape_text(record.background.shape)}, and counts "
            f"{shape_text(record.counts.shape)}. Give it the shape of the bins, or of the counts."
        )
    background = np.broadcast_to(record.background.reshape(-1, min(bins, record.background.size)), (rows, bins))
    if record.background_seconds is None:
        if record.seconds is not None and record.background.size < rows * bins and np.ptp(record.seconds) > 0:
            raise InputError(f"{record.origin}: the exposures differ, so background needs background_seconds. Add it.")
        return background, np.ones(rows)
    if record.seconds is None:
        raise InputError(f"{record.origin}: background_seconds is of no use without seconds. Add that.")
    return background, record.one_each("seconds", rows, 1e-12) / record.one_each("background_seconds", rows, 1e-12)
