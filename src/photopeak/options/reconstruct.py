"""The options of `reconstruct` for PET, and which of them go together."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import (
    InputError,
    check_choice,
    check_count,
    check_device,
    check_not_negative,
    check_positive,
)
from photopeak.detector.model import DetectorLike, Settings

_BINNED = "fbp", "fbp2d", "sart", "sinogram"
_IMAGING = "mlem", "fbp", "fbp2d", "sart"
_FOR_METHODS = {
    "iterations": ("mlem", "sart"),
    "subsets": ("mlem",),
    "normalisation": ("mlem",),
    "bin_mm": _BINNED,
    "max_angle_deg": _BINNED,
    "plane": ("sart",),
    "frames": _IMAGING,
    "voxel_mm": _IMAGING,
    "field_mm": _IMAGING,
}
_STEEPEST_DEG = 75.0


@dataclass(frozen=True, eq=False)
class PetOptions:
    detector: DetectorLike | None = None
    set: Settings = None
    method: str = "mlem"
    voxel_mm: float | None = None
    field_mm: Sequence[float] | None = None
    iterations: int | None = None
    subsets: int | None = None
    bin_mm: float | None = None
    max_angle_deg: float | None = None
    plane: str | None = None
    mu_map: Any = None
    normalisation: Any = None
    normalisation_source: Any = None
    seconds: float | None = None
    frames: int | Sequence[float] | None = None
    isotope: str | None = None
    threshold_kev: float | None = None
    uncertainty: bool = True
    scatter: bool = True
    threads: int | None = None
    device: str = "auto"

    @property
    def given(self) -> dict[str, Any]:
        """Those that are not at their defaults."""
        values = {option.name: (getattr(self, option.name), option.default) for option in fields(self)}
        return {
            name: value
            for name, (value, default) in values.items()
            if (value is not None if default is None else value != default) and not (name == "set" and not value)
        }

    @property
    def field(self) -> Array | None:
        """[2, 3]: the lowest and the highest corner."""
        return None if self.field_mm is None else np.asarray(self.field_mm, float).reshape(3, 2).T

    def check(self) -> None:
        given = self.given
        check_device(self.device)
        check_choice("method", self.method, (*_IMAGING, "sinogram"))
        for name, methods in _FOR_METHODS.items():
            if name in given and self.method not in methods:
                raise InputError(f"{name} is not for {self.method}. Leave it out, or use {' or '.join(methods)}.")
        for name in {"voxel_mm", "bin_mm", "seconds", "max_angle_deg"} & given.keys():
            check_positive(name, given[name])
        for name, most in (("iterations", 100_000), ("subsets", 1000)):
            check_count(name, given.get(name, 1), most=most)
        check_not_negative("threshold_kev", given.get("threshold_kev", 0))
        check_choice("plane", given.get("plane", "xy"), ("xy", "xz", "yz"))
        if given.get("max_angle_deg", 0) > _STEEPEST_DEG:
            raise InputError(f"max_angle_deg is {self.max_angle_deg!r}. Give at most {_STEEPEST_DEG:g}.")
        if self.plane and (unfit := {"voxel_mm", "max_angle_deg", "seconds", "mu_map"} & given.keys()):
            raise InputError(f"{min(unfit)}: with --plane the image is of bare counts, a pixel to a bin. Leave it out.")
        if "normalisation_source" in given and "normalisation" not in given:
            raise InputError("normalisation_source says what a normalisation scanned. Give --normalisation too.")
        numbers = np.asarray(given.get("field_mm", [0, 1] * 3), float).ravel()
        if len(numbers) != 6 or not np.all(np.abs(numbers) < 1e5) or not np.all(numbers[0::2] < numbers[1::2]):
            raise InputError("field_mm: give from and to along x, y and z, like -5 5 -5 5 0 20.")
