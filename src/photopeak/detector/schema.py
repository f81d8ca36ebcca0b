"""The keys of a detector description. docs/detectors.md explains each one."""

import math
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from photopeak._core.errors import suggest
from photopeak.detector.crystals import Annulus, Box, Crystal, PixelArray, Roughness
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
from photopeak.detector.parts import MOST_PARTS, Part
from photopeak.detector.solid import REFLECTOR
from photopeak.detector.sources import Source, known_isotope
from photopeak.detector.timing import Timing

MOST_MODULES = 2048
MOST_DARK_COUNTS = 2000
SENSOR = "sensor"  # in [faces], where the others have a surface's name


class Nonproportionality(Section):
    """The constants of Payne's model of the yield against an electron's stopping power."""

    birks_mev_cm: Positive  # at which quenching halves the yield
    free_carriers: Annotated[float, Field(ge=0, le=0.95)] = 0.0  # the share that is not born as excitons
    trap_mev_cm: NotNegative = 0.0


class Material(Section):
    formula: Annotated[str, Field(min_length=1, max_length=200)]
    density_g_cm3: Annotated[float, Field(gt=0, le=25)]
    refractive_index: ByBand[Annotated[float, Field(ge=1, le=5)]] | None = None
    absorption_length_mm: ByBand[Positive] | None = None
    photons_per_mev: Annotated[float, Field(ge=0, le=1e6)] = 0.0
    resolution_scale: Annotated[float, Field(ge=0, le=100)] = 1.0
    decay_ns: Nanoseconds = 40.0
    # These four apply to real light only.
    nonproportionality: Nonproportionality | None = None
    intrinsic_resolution: Annotated[float, Field(ge=0, le=0.5)] | None = None  # FWHM at 662 keV
    emission_peak_nm: Annotated[float, Field(ge=100, le=2000)] | None = None
    emission_fwhm_nm: Annotated[float, Field(ge=0, le=500)] = 0.0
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
    kind: Literal["sipm", "pmt", "apd"] = "sipm"
    shape: Literal["square", "round"] = "square"
    pitch_mm: Length
    active_mm: Length
    pde: ByBand[Fraction]
    spectral_response: Annotated[list[tuple[Positive, Fraction]], Field(min_length=2)] | None = None  # nm, times pde
    dead_area_reflectivity: Fraction = 0.0
    coupling: str
    coupling_mm: Annotated[float, Field(ge=0, le=1)] = 0.1
    grid: dict[str, tuple[Count, Count]] = {}
    gate_ns: Nanoseconds = 500.0

    noise: bool = False  # without it, nothing below applies
    excess_noise: Annotated[float, Field(ge=1, le=10)] | None = None  # of a photomultiplier or an APD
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
        return self.dark_khz_per_mm2 * self.active_mm**2 * 1e-6 * (math.pi / 4 if self.shape == "round" else 1)

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.active_mm > self.pitch_mm:
            raise ValueError(
                f"active_mm = {self.active_mm:g} exceeds pitch_mm = {self.pitch_mm:g}, so the sensors "
                "overlap. Make them smaller, or the pitch larger"
            )
        if self.noise and self.dark_counts_per_ns * max(self.gate_ns, self.fall_ns) > MOST_DARK_COUNTS:
            raise ValueError(f"over {MOST_DARK_COUNTS} dark counts fall in a gate. Lower dark_khz_per_mm2 or gate_ns")
        if any(a[0] >= b[0] for a, b in pairwise(self.spectral_response or [])):
            raise ValueError("spectral_response needs rising wavelengths. Write it like [[400, 0.9], [450, 1.0]]")
        if self.kind == "sipm" and self.excess_noise is not None:
            raise ValueError('a SiPM gets its excess noise from crosstalk and afterpulse. Set kind = "pmt" or "apd"')
        if self.kind != "sipm" and self.noise and self.excess_noise is None:
            raise ValueError("excess_noise is missing. Add it: about 1.2 for a photomultiplier, and 2 for an APD")
        if self.kind != "sipm" and (self.cells or self.crosstalk or self.afterpulse):
            raise ValueError("only a SiPM has cells, crosstalk and afterpulse. Remove them, or choose another part")
        if self.rise_ns >= self.fall_ns:
            raise ValueError("rise_ns must be shorter than fall_ns. Change one")
        return self


class Wiring(Section):
    """The keys of [readout]."""

    signals: Literal["sensors", "rows_columns", "anger"] = "sensors"
    matrix: Annotated[list[list[float]], Field(min_length=1, max_length=1024)] | None = None  # [signal][sensor]
    trigger_photons: NotNegative = 0.0  # detected by all of a module's sensors together

    @model_validator(mode="after")
    def _is_stated_once(self) -> Self:
        if self.matrix and self.signals != "sensors":
            raise ValueError("signals and matrix both say how the sensors are summed. Remove one")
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


Activity = Annotated[float, Field(ge=1e-3, le=1e12)]


class ScanSource(Section):
    activity_bq: Activity = 5.55e8  # 15 mCi
    window_kev: tuple[NotNegative, Positive] | None = None  # by default 20% either side of the main line

    @model_validator(mode="after")
    def _window_is_open(self) -> Self:
        if self.window_kev and self.window_kev[0] >= self.window_kev[1]:
            raise ValueError("window_kev is empty. Give the lower limit first")
        return self


class ScanSettings(Section):
    """The bench on which `scan` calibrates the detector."""

    distance_mm: Annotated[float, Field(ge=1, le=1e7)] = 900.0
    activity_bq: Activity | None = None  # replaces every source's
    energy_resolution: Annotated[float, Field(ge=0.001, le=1)] | None = None  # FWHM at 662 keV; by default the light's
    depth_fwhm_mm: Annotated[float, Field(ge=0.5, le=2000)] = 4.0  # of bars read at both ends; also a bin's length
    sources: dict[Annotated[str, AfterValidator(known_isotope)], ScanSource] = {}


class Description(Section):
    name: Annotated[str, Field(min_length=1, max_length=100)] = "detector"
    layout_only: bool = False  # the optics are stand-ins, which nothing may simulate
    wavelengths_nm: Annotated[list[Positive], Field(min_length=1, max_length=16)] = [420.0]
    crystal: Crystal
    guide: Guide | None = None
    front_guide: Guide | None = None
    faces: dict[str, str]
    sensor: Sensor
    readout: Wiring = Field(default_factory=Wiring)
    timing: Timing | None = None
    materials: dict[str, Material]
    surfaces: dict[str, Surface] = {}
    parts: Annotated[list[Part], Field(max_length=MOST_PARTS)] = []
    modules: Annotated[list[Module], Field(min_length=1)] = Field(default_factory=lambda: [Module()])
    repeat: Repeat = Field(default_factory=Repeat)
    acquisition: DaqSettings = Field(default_factory=DaqSettings)
    scan: ScanSettings = Field(default_factory=ScanSettings)
    sources: dict[str, Source] = {}

    @property
    def covers(self) -> dict[str, str]:
        """What lies on each face, and between the crystal's pieces."""
        reflector = self.crystal.reflector if isinstance(self.crystal, Box) else None
        return self.faces | ({REFLECTOR: reflector} if reflector else {})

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
            is_clear = not key.startswith(("sources.", "parts.")) and key != "crystal.filler"
            if is_clear and self.materials[name].refractive_index is None:
                raise ValueError(f"{key}: light must cross '{name}'. Set materials.{name}.refractive_index")
        if SENSOR in self.surfaces:
            raise ValueError(f"surfaces.{SENSOR}: that name is built in. Choose another")
        for face, name in self.faces.items():
            if name != SENSOR and name not in self.surfaces:
                surfaces = [SENSOR, *(self.surfaces | library()["surfaces"])]
                raise ValueError(f"faces.{face}: there is no surface '{name}'. {suggest(name, surfaces)}")
        if (name := self.covers.get(REFLECTOR, "")) and name not in self.surfaces and REFLECTOR not in self.faces:
            surfaces = list(self.surfaces | library()["surfaces"])
            raise ValueError(f"crystal.reflector: there is no surface '{name}'. {suggest(name, surfaces)}")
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
            raise ValueError(
                f"guide: an {self.crystal.shape} takes none. Use sensor.coupling_mm, up to 1 mm; or, for pixels that "
                "share light, a box with crystal.pieces and crystal.reflector"
            )
        if self.front_guide and not isinstance(self.crystal, Box):
            raise ValueError('front_guide: only a crystal of shape = "box" takes one. Remove it')
        if len(self.modules) * self.repeat.ring * self.repeat.rows > MOST_MODULES:
            raise ValueError(f"modules and repeat make over {MOST_MODULES} modules. Use fewer")
        return self
