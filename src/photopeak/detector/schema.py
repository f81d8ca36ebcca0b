"""The keys of a detector description. docs/detectors.md explains each one."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from photopeak._core.errors import suggest
from photopeak.detector.crystals import Annulus, Crystal, PixelArray, Roughness
from photopeak.detector.fields import (
    ByBand,
    Count,
    Extent,
    Fraction,
    Length,
    Nanoseconds,
    NotNegative,
    Positive,
    Section,
    Vector,
)
from photopeak.detector.library import library, named_materials
from photopeak.detector.sources import Source

MOST_MODULES = 2048
MOST_DARK_COUNTS = 2000
SENSOR = "sensor"  # in [faces], where the others have a surface's name


class Material(Section):
    formula: Annotated[str, Field(min_length=1, max_length=200)]
    density_g_cm3: Annotated[float, Field(gt=0, le=25)]
    refractive_index: ByBand[Annotated[float, Field(ge=1, le=5)]] | None = None
    absorption_length_mm: ByBand[Positive] | None = None
    photons_per_mev: Annotated[float, Field(ge=0, le=1e6)] = 0.0
    resolution_scale: Annotated[float, Field(ge=0, le=100)] = 1.0
    decay_ns: Nanoseconds = 40.0
    emission: ByBand[NotNegative] = [1.0]  # relative


class Guide(Section):
    material: str
    thickness_mm: Length


class Surface(Section):
    kind: Literal["black", "bare", "mirror", "diffuse"]
    reflectivity: ByBand[Fraction] | None = None
    gap: str | None = None  # what lies between the crystal and its cover
    roughness_deg: Roughness | None = None  # by default the crystal's

    @model_validator(mode="after")
    def _reflects_or_not(self) -> Self:
        if (self.reflectivity is not None) != (self.kind in ("mirror", "diffuse")):
            raise ValueError("a mirror or diffuse surface needs a reflectivity, and no other takes one. Mend that")
        return self


class Sensor(Section):
    part: str | None = None
    pitch_mm: Length
    active_mm: Length
    pde: ByBand[Fraction]
    coupling: str
    coupling_mm: Annotated[float, Field(ge=0, le=1)] = 0.1
    grid: dict[str, tuple[Count, Count]] = {}
    gate_ns: Nanoseconds = 500.0

    noise: bool = False  # without it, nothing below applies
    cells: Annotated[int, Field(ge=16, le=10**9)] | None = None  # by default 50 micrometres wide
    recovery_ns: Nanoseconds = 50.0
    recovery_from: Literal["last", "first"] = "last"
    dark_khz_per_mm2: Annotated[float, Field(ge=0, le=10_000)] = 0.0
    crosstalk: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    afterpulse: Annotated[float, Field(ge=0, le=0.3)] = 0.0
    afterpulse_ns: tuple[Nanoseconds, Nanoseconds] = (10.0, 80.0)
    rise_ns: Nanoseconds = 1.0
    fall_ns: Nanoseconds = 50.0
    cell_gain_spread: Annotated[float, Field(ge=0, le=0.3)] = 0.05
    gain_spread: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    electronic_noise_pe: Annotated[float, Field(ge=0, le=1e4)] = 0.0
    threshold_pe: NotNegative | None = None
    dead_channels: list[Annotated[int, Field(ge=0)]] = []
    dead_fraction: Annotated[float, Field(ge=0, le=0.9)] = 0.0
    unit: Annotated[int, Field(ge=0)] = 0  # which manufactured copy: it seeds the gains and the dead channels

    @property
    def dark_counts_per_ns(self) -> float:
        return self.dark_khz_per_mm2 * self.active_mm**2 * 1e-6

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.active_mm > self.pitch_mm:
            raise ValueError(
                f"active_mm = {self.active_mm:g} exceeds pitch_mm = {self.pitch_mm:g}, so the sensors "
                "overlap. Make them smaller, or the pitch larger"
            )
        if self.noise and self.dark_counts_per_ns * max(self.gate_ns, self.fall_ns) > MOST_DARK_COUNTS:
            raise ValueError(f"over {MOST_DARK_COUNTS} dark counts fall in a gate. Lower dark_khz_per_mm2 or gate_ns")
        if self.rise_ns >= self.fall_ns:
            raise ValueError("rise_ns must be shorter than fall_ns. Change one")
        return self


class Module(Section):
    """A copy of the crystal and its sensors: turned about x, then y, then z, then shifted."""

    rotate_deg: Vector = (0.0, 0.0, 0.0)
    shift_mm: Vector = (0.0, 0.0, 0.0)


class Repeat(Section):
    """Copies of the modules: evenly round the z axis, and then that ring along it."""

    ring: Count = 1
    rows: Count = 1
    row_pitch_mm: Extent = 0.0


class DaqSettings(Section):
    dead_time_ns: NotNegative = 0.0
    paralysable: bool = False
    coincidence_ns: NotNegative = 5.0
    energy_window_kev: tuple[NotNegative, Positive] | None = None
    energy_resolution: Fraction = 0.0  # FWHM at 511 keV
    background: bool = False
    # The modules turn about z, and stop at each of these angles for an equal time.
    gantry_deg: (
        Annotated[list[Annotated[float, Field(ge=-720, le=720)]], Field(min_length=1, max_length=720)] | None
    ) = None

    @model_validator(mode="after")
    def _window_is_open(self) -> Self:
        if self.energy_window_kev and self.energy_window_kev[0] >= self.energy_window_kev[1]:
            raise ValueError("energy_window_kev is empty. Give the lower limit first")
        return self


class Description(Section):
    name: Annotated[str, Field(min_length=1, max_length=100)] = "detector"
    layout_only: bool = False  # the optics are stand-ins, which nothing may simulate
    wavelengths_nm: Annotated[list[Positive], Field(min_length=1, max_length=16)] = [420.0]
    crystal: Crystal
    guide: Guide | None = None
    faces: dict[str, str]
    sensor: Sensor
    materials: dict[str, Material]
    surfaces: dict[str, Surface] = {}
    modules: Annotated[list[Module], Field(min_length=1)] = Field(default_factory=lambda: [Module()])
    repeat: Repeat = Field(default_factory=Repeat)
    acquisition: DaqSettings = Field(default_factory=DaqSettings)
    sources: dict[str, Source] = {}

    @property
    def scintillator(self) -> Material:
        return self.materials[self.crystal.material]

    @property
    def emission(self) -> list[float]:
        """The share of the light in each band."""
        weights = self.scintillator.emission * (len(self.wavelengths_nm) // len(self.scintillator.emission))
        return [weight / sum(weights) for weight in weights]

    @model_validator(mode="after")
    def _names_are_defined(self) -> Self:
        for key, name in named_materials(self.model_dump(mode="json", exclude={"materials"})):
            if name not in self.materials:
                known = self.materials | library()["materials"]
                raise ValueError(f"{key}: there is no material '{name}'. {suggest(name, known)}")
            is_clear = not key.startswith("sources.") and key != "crystal.filler"
            if is_clear and self.materials[name].refractive_index is None:
                raise ValueError(f"{key}: light must cross '{name}'. Set materials.{name}.refractive_index")
        if SENSOR in self.surfaces:
            raise ValueError(f"surfaces.{SENSOR}: that name is built in. Choose another")
        for face, name in self.faces.items():
            if name != SENSOR and name not in self.surfaces:
                surfaces = [SENSOR, *(self.surfaces | library()["surfaces"])]
                raise ValueError(f"faces.{face}: there is no surface '{name}'. {suggest(name, surfaces)}")
        return self

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        spectra: dict[str, list[float] | None] = {"sensor.pde": self.sensor.pde}
        spectra |= {f"surfaces.{name}.reflectivity": surface.reflectivity for name, surface in self.surfaces.items()}
        for key in ("refractive_index", "absorption_length_mm", "emission"):
            spectra |= {f"materials.{name}.{key}": getattr(material, key) for name, material in self.materials.items()}
        for key, values in spectra.items():
            if values and len(values) not in (1, len(self.wavelengths_nm)):
                raise ValueError(f"{key} has {len(values)} values. Give one, or one for each of wavelengths_nm")
        if not any(self.scintillator.emission):
            raise ValueError(f"materials.{self.crystal.material}.emission is all zero. Raise one band's")
        if self.guide and isinstance(self.crystal, Annulus | PixelArray):
            raise ValueError(f"guide: an {self.crystal.shape} takes none. Use sensor.coupling_mm, up to 1 mm")
        if len(self.modules) * self.repeat.ring * self.repeat.rows > MOST_MODULES:
            raise ValueError(f"modules and repeat make over {MOST_MODULES} modules. Use fewer")
        return self
