"""The keys of a detector description. docs/detectors.md explains each one."""

import math
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from photopeak.errors import suggest

LOWEST_KEV, HIGHEST_KEV = 10.0, 1400.0
MOST_MODULES = 2048

# Light is traced in float32, which resolves 0.1 micrometre at one metre.
Length = Annotated[float, Field(ge=0.001, le=2000)]
Extent = Annotated[float, Field(ge=0, le=10_000)]
Coordinate = Annotated[float, Field(ge=-100_000, le=100_000)]
Vector = tuple[Coordinate, Coordinate, Coordinate]
Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1, le=1024)]
Energy = Annotated[float, Field(ge=LOWEST_KEV, le=HIGHEST_KEV)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Material(Section):
    formula: Annotated[str, Field(min_length=1, max_length=200)]
    density_g_cm3: Annotated[float, Field(gt=0, le=25)]
    refractive_index: Annotated[float, Field(ge=1, le=5)]
    absorption_length_mm: Annotated[float, Field(gt=0)] | None = None
    photons_per_mev: Annotated[float, Field(ge=0, le=1e6)] = 0.0
    resolution_scale: Annotated[float, Field(ge=0, le=100)] = 1.0


class Annulus(Section):
    """A regular prism round the z axis with a round bore. Facet 0 faces +x."""

    shape: Literal["annulus"]
    material: str
    facets: Annotated[int, Field(ge=3, le=256)]
    facet_width_mm: Length
    bore_radius_mm: Length
    length_mm: Length

    @property
    def apothem_mm(self) -> float:
        return self.facet_width_mm / 2 / math.tan(math.pi / self.facets)

    @model_validator(mode="after")
    def _bore_fits(self) -> Self:
        if self.bore_radius_mm >= self.apothem_mm:
            raise ValueError(
                f"bore_radius_mm = {self.bore_radius_mm:g} cuts through the facets, which lie "
                f"{self.apothem_mm:.3f} mm from the axis. Narrow the bore, or raise facets or facet_width_mm"
            )
        return self


class Box(Section):
    """One block, or several equal blocks glued together. Gamma rays are expected from -y."""

    shape: Literal["box"]
    material: str
    size_mm: tuple[Length, Length, Length]
    centre_mm: Vector = (0.0, 0.0, 0.0)
    pieces: tuple[Count, Count, Count] = (1, 1, 1)
    glue: str | None = None
    glue_mm: Length = 0.1

    @model_validator(mode="after")
    def _can_be_glued(self) -> Self:
        if math.prod(self.pieces) > 1 and self.glue is None:
            raise ValueError("several pieces need glue. Set crystal.glue to a material's name")
        if math.prod(self.pieces) > 64:
            raise ValueError(f"pieces makes {math.prod(self.pieces)} blocks. Use at most 64")
        return self


class Mirror(Section):
    kind: Literal["mirror"]
    reflectivity: Fraction


class Sensor(Section):
    pitch_mm: Length
    active_mm: Length
    pde: Fraction
    coupling: str
    coupling_mm: Annotated[float, Field(ge=0, le=1)] = 0.1
    grid: dict[str, tuple[Count, Count]] = {}
    noise: bool = False

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.active_mm > self.pitch_mm:
            raise ValueError(
                f"active_mm = {self.active_mm:g} exceeds pitch_mm = {self.pitch_mm:g}, so the sensors "
                "overlap. Make them smaller, or the pitch larger"
            )
        if self.noise:
            raise ValueError("SiPM noise is not modelled. Set noise = false, for ideal photon counts")
        return self


class Module(Section):
    """A copy of the crystal and its sensors: turned about x, then y, then z, then shifted."""

    rotate_deg: Vector = (0.0, 0.0, 0.0)
    shift_mm: Vector = (0.0, 0.0, 0.0)


class Beam(Section):
    """Parallel gamma rays from a box. By default they cover the first module's entrance."""

    kind: Literal["beam"]
    energy_kev: Energy = 511.0
    centre_mm: Vector | None = None
    size_mm: tuple[Extent, Extent, Extent] = (0.0, 0.0, 0.0)
    direction: Vector | None = None

    @model_validator(mode="after")
    def _is_aimed(self) -> Self:
        aimed = self.centre_mm is not None or self.direction is not None or any(self.size_mm)
        if aimed and (self.centre_mm is None or not any(self.direction or ())):
            raise ValueError("a beam of your own needs centre_mm and a direction that is not zero")
        return self


class Isotropic(Section):
    energy_kev: Energy = 511.0
    pairs: bool = True


class Points(Isotropic):
    kind: Literal["points"]
    points_mm: Annotated[list[Vector], Field(min_length=1, max_length=10_000)]


class Cylinder(Isotropic):
    """Uniform activity in a cylinder along z. By default it fills the field of view."""

    kind: Literal["cylinder"]
    centre_mm: Vector | None = None
    radius_mm: Extent | None = None
    length_mm: Extent | None = None


Source = Annotated[Beam | Points | Cylinder, Field(discriminator="kind")]
PLAIN_SURFACES = ("sensor", "black", "bare")


class Description(Section):
    name: Annotated[str, Field(min_length=1, max_length=100)] = "detector"
    crystal: Annotated[Annulus | Box, Field(discriminator="shape")]
    faces: dict[str, str]
    sensor: Sensor
    materials: dict[str, Material]
    surfaces: dict[str, Mirror] = {}
    modules: Annotated[list[Module], Field(min_length=1, max_length=MOST_MODULES)] = Field(
        default_factory=lambda: [Module()]
    )
    sources: dict[str, Source] = {}

    @model_validator(mode="after")
    def _names_are_defined(self) -> Self:
        used = {
            "crystal.material": self.crystal.material,
            "crystal.glue": getattr(self.crystal, "glue", None),
            "sensor.coupling": self.sensor.coupling,
        }
        for key, name in used.items():
            if name is not None and name not in self.materials:
                raise ValueError(f"{key}: there is no [materials.{name}]. {suggest(name, self.materials)}")
        if taken := set(self.surfaces) & set(PLAIN_SURFACES):
            raise ValueError(f"surfaces.{taken.pop()}: that name is built in. Choose another")
        surfaces = [*PLAIN_SURFACES, *self.surfaces]
        for face, name in self.faces.items():
            if name not in surfaces:
                raise ValueError(f"faces.{face}: there is no surface '{name}'. {suggest(name, surfaces)}")
        return self
