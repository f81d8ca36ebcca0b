"""A checked description, together with the geometry that follows from it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.detector.description import apply_settings, read_toml, validate
from photopeak.detector.formula import mass_fractions
from photopeak.detector.layout import complete_layout
from photopeak.detector.library import complete
from photopeak.detector.part_geometry import part_corners, refuse_overlapping_parts
from photopeak.detector.placement import FieldOfView, Placement, build_placement, field_of_view
from photopeak.detector.readout import Readout, build_readout
from photopeak.detector.schema import Description
from photopeak.detector.shapes import build_solid
from photopeak.detector.solid import Solid


@dataclass(frozen=True, repr=False, eq=False)
class Detector:
    """Get one from `load_detector`."""

    description: Description
    written: dict[str, Any]  # before the library filled it in
    origin: str  # what messages call it
    solid: Solid
    readout: Readout
    placement: Placement

    @property
    def name(self) -> str:
        return self.description.name

    @property
    def channels(self) -> int:
        """Per module."""
        return self.readout.channels

    @property
    def modules(self) -> int:
        return len(self.placement.shifts)

    @property
    def field_of_view(self) -> FieldOfView | None:
        return field_of_view(self.placement, self.solid, self.entrance)

    @property
    def hull(self) -> Array:
        """Points whose convex hull holds a module and its passive parts."""
        return np.vstack([self.solid.hull, part_corners(self.description.parts)])

    @property
    def entrance(self) -> float:
        """The depth coordinate of a module's front, or of the passive part that reaches furthest before it."""
        if self.solid.is_ring:
            return self.solid.entrance
        depths = (part_corners(self.description.parts) - self.solid.centre) @ self.solid.frames[0, 2]
        return float(depths.min(initial=self.solid.entrance - self.solid.front_guide_mm))

    @property
    def sees_pairs(self) -> bool:
        return self.field_of_view is not None and (self.readout.is_ring or self.modules > 1)

    def tables(self) -> dict[str, Any]:
        """The description as plain data, which `load_detector` takes back."""
        return self.description.model_dump(mode="json", exclude_none=True)

    def same_module_as(self, other: "Detector") -> bool:
        """Whether the crystal's size and every channel's place agree."""
        return self.channels == other.channels and all(
            np.allclose(mine, theirs, atol=1e-3)
            for mine, theirs in [
                (self.readout.positions, other.readout.positions),
                (self.solid.local_bounds, other.solid.local_bounds),
            ]
        )

    def __repr__(self) -> str:
        return f"Detector({self.name!r}, {self.modules} x {self.channels} channels)"


DetectorLike: TypeAlias = Detector | str | Path | Mapping[str, Any]
Settings: TypeAlias = Mapping[str, Any] | None


def load_detector(detector: DetectorLike, set: Settings = None) -> Detector:
    """A detector from a preset's name, a TOML file or its tables, with the dotted keys in `set` changed."""
    if isinstance(detector, Detector):
        if not set:
            return detector
        tables, origin = copy.deepcopy(detector.written), detector.origin
    elif isinstance(detector, Mapping):
        tables, origin = copy.deepcopy(dict(detector)), str(detector.get("name", "the description"))
    else:
        tables, origin = {"name": Path(detector).stem} | read_toml(detector), str(detector)
    apply_settings(tables, set or {})
    try:
        description = validate(complete(complete_layout(tables)))
        for name, material in description.materials.items():
            mass_fractions(material.formula, f"materials.{name}.formula")
        solid = build_solid(description.crystal, description.guide, description.front_guide)
        _check_faces(description, solid)
        readout, placement = build_readout(description, solid), build_placement(description, solid)
        refuse_overlapping_parts(description.parts, solid, placement)
        return Detector(description, tables, origin, solid, readout, placement)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def _check_faces(description: Description, solid: Solid) -> None:
    for face in description.faces:
        if face not in solid.faces:
            raise InputError(f"faces.{face} is not a face of this shape. Use: {', '.join(solid.faces)}.")
    for face in solid.faces:
        if face not in description.faces:
            raise InputError(f'faces.{face} is missing. Give it a surface, such as {face} = "black".')
