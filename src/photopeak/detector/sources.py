"""The keys of a source, in the scanner's frame. docs/sources.md explains each one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field, model_validator

from photopeak._core.errors import suggest
from photopeak.detector.fields import Energy, Extent, Length, NotNegative, Section, Vector
from photopeak.detector.isotopes import GAMMA, ISOTOPES, PAIR, Emission

ORIGIN = (0.0, 0.0, 0.0)
ANNIHILATION_KEV = 511.0
SourceLike: TypeAlias = str | Path | Mapping[str, Any]  # a name, a TOML file, or its keys


def known_isotope(name: str) -> str:
    if name not in ISOTOPES:
        raise ValueError(f"'{name}' is not known. {suggest(name, ISOTOPES)}")
    return name


def _not_zero(vector: Vector) -> Vector:
    if not any(vector):
        raise ValueError("a direction cannot be zero. Write it like [0, 1, 0]")
    return vector


Direction = Annotated[Vector, AfterValidator(_not_zero)]


class Volume(Section):
    """Part of a phantom. Within it, what it states replaces what earlier volumes stated."""

    shape: Literal["box", "sphere", "cylinder"]
    centre_mm: Vector = ORIGIN
    size_mm: tuple[Length, Length, Length] | None = None
    radius_mm: Length | None = None
    length_mm: Length | None = None
    material: str | None = None
    concentration: NotNegative | None = None  # relative

    @model_validator(mode="after")
    def _has_its_size(self) -> Self:
        needed = {"box": ["size_mm"], "sphere": ["radius_mm"], "cylinder": ["radius_mm", "length_mm"]}[self.shape]
        if needed != [key for key in ("size_mm", "radius_mm", "length_mm") if getattr(self, key) is not None]:
            raise ValueError(f"a {self.shape} is sized by {' and '.join(needed)}. Give just that")
        return self


class _Source(Section):
    isotope: Annotated[str, AfterValidator(known_isotope)] | None = None
    energy_kev: Energy | None = None  # 511, if there is no isotope either
    activity_bq: Annotated[float, Field(ge=1e-3, le=1e12)] | None = None
    volumes: Annotated[list[Volume], Field(max_length=1000)] = []
    first_module_only: bool = False

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.isotope and (self.energy_kev or getattr(self, "pairs", None) is not None):
            raise ValueError("an isotope sets energy_kev and pairs. Remove those, or the isotope")
        active = any(volume.concentration for volume in self.volumes)
        if active != isinstance(self, Phantom):
            raise ValueError('volumes have a concentration in a source of kind = "phantom", and only there. Mend that')
        return self


class Beam(_Source):
    """Parallel rays from a box. By default they cover the first module's entrance."""

    kind: Literal["beam"]
    centre_mm: Vector | None = None
    size_mm: tuple[Extent, Extent, Extent] = ORIGIN
    direction: Direction | None = None

    @model_validator(mode="after")
    def _is_aimed(self) -> Self:
        if (self.centre_mm or self.direction or any(self.size_mm)) and not (self.centre_mm and self.direction):
            raise ValueError("a beam of your own needs both centre_mm and direction. Add them")
        return self


class Pencil(_Source):
    """By default it meets the middle of the first module's entrance."""

    kind: Literal["pencil"]
    centre_mm: Vector | None = None
    direction: Direction | None = None
    diameter_mm: Extent = 1.0


class Fan(_Source):
    """A sheet of rays that spread from a point in the plane of `direction` and `across`."""

    kind: Literal["fan"]
    centre_mm: Vector
    direction: Direction
    across: Direction
    angle_deg: Annotated[float, Field(gt=0, le=180)]
    width_mm: Extent = 1.0


class Parallel(_Source):
    """A far source: parallel rays that cover the whole detector."""

    kind: Literal["parallel"]
    direction: Direction = (0.0, 1.0, 0.0)


class Flood(_Source):
    """A point in front of the first module. Only rays towards that module are primaries."""

    kind: Literal["flood"]
    distance_mm: Length = 500.0
    first_module_only: bool = True


class Background(_Source):
    """Nothing but the crystals' own Lu-176."""

    kind: Literal["background"]


class Isotropic(_Source):
    pairs: bool | None = None  # by default, 511 keV photons come in opposite pairs and others singly
    forced_detection: bool = False

    @model_validator(mode="after")
    def _can_be_forced(self) -> Self:
        if self.forced_detection and (self.first_module_only or self.activity_bq):
            raise ValueError("forced_detection goes with neither first_module_only nor activity_bq. Remove one")
        return self


class Points(Isotropic):
    kind: Literal["points"]
    points_mm: Annotated[list[Vector], Field(min_length=1, max_length=10_000)]


class Line(Isotropic):
    kind: Literal["line"]
    from_mm: Vector
    to_mm: Vector


class Phantom(Isotropic):
    kind: Literal["phantom"]


class _Filled(Isotropic):
    centre_mm: Vector = ORIGIN
    material: str | None = None


class Cuboid(_Filled):
    kind: Literal["box"]
    size_mm: tuple[Length, Length, Length]


class Sphere(_Filled):
    kind: Literal["sphere"]
    radius_mm: Length


class Cylinder(Isotropic):
    """Along z. By default it fills the field of view."""

    kind: Literal["cylinder"]
    centre_mm: Vector | None = None
    radius_mm: Length | None = None
    length_mm: Length | None = None
    material: str | None = None


class Rods(_Filled):
    """Hot rods along z in a cold cylinder: a sector for each diameter, with centres two diameters apart."""

    kind: Literal["rods"]
    diameters_mm: Annotated[list[Length], Field(min_length=3, max_length=12)] = [0.75, 1.0, 1.35, 1.7, 2.0, 2.4]
    radius_mm: Length = 14.0
    length_mm: Length = 10.0


class Voxels(Isotropic):
    """NIfTI images of the activity and, if wanted, of the density of `material` in g/cm3."""

    kind: Literal["voxels"]
    activity_file: str
    density_file: str | None = None
    material: str = "water"


Source = Annotated[
    Beam
    | Pencil
    | Fan
    | Parallel
    | Flood
    | Background
    | Points
    | Line
    | Phantom
    | Cuboid
    | Sphere
    | Cylinder
    | Rods
    | Voxels,
    Field(discriminator="kind"),
]


def emits_singly(source: Source) -> bool:
    """Whether a primary is one photon, because its direction is chosen. Otherwise it is a decay."""
    return source.first_module_only or is_forced(source) or not isinstance(source, Isotropic | Background)


def source_emissions(source: Source) -> list[Emission]:
    """Of one decay."""
    if source.isotope:
        return ISOTOPES[source.isotope].emissions
    kev, pairs = source.energy_kev or ANNIHILATION_KEV, getattr(source, "pairs", False)
    return [Emission(PAIR if (kev == ANNIHILATION_KEV if pairs is None else pairs) else GAMMA, kev, 1.0)]


def is_forced(source: Source) -> bool:
    return isinstance(source, Isotropic) and source.forced_detection
