"""How a laboratory would set a detector up for its tests: which gamma ray, which window, with or without collimator."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak.detector.crystals import Box
from photopeak.detector.model import Detector, load_detector
from photopeak.detector.parts import Part
from photopeak.detector.sources import ANNIHILATION_KEV, Background, SourceLike
from photopeak.simulation.imager.exposure import main_line_kev

DISTANCE_MM = 100.0  # of a point source from a camera's front, as is usual for collimators
_WINDOW = 0.8, 1.2  # of the line


@dataclass(frozen=True)
class Bench:
    detector: Detector

    @cached_property
    def collimators(self) -> list[Part]:
        """Every part with holes, so masks too."""
        return [part for part in self.detector.description.parts if part.holes]

    @property
    def is_pet(self) -> bool:
        return self.detector.sees_pairs and not self.collimators

    @property
    def has_one_sensor(self) -> bool:
        return self.detector.channels == 1

    @cached_property
    def bare(self) -> Detector:
        """Without collimators. Behind a pinhole, a model would learn where the hole is and not how light spreads."""
        if not self.collimators:
            return self.detector
        tables = self.detector.tables()
        return load_detector(tables | {"parts": [part for part in tables["parts"] if "holes" not in part]})

    @cached_property
    def line_kev(self) -> float:
        """The main line of the description's beam; or, unless it is a PET scanner, of its first source."""
        sources = self.detector.description.sources
        stated = [sources["beam"]] if "beam" in sources else [] if self.is_pet else list(sources.values())
        for source in stated:
            if not isinstance(source, Background):
                return main_line_kev(source.isotope) if source.isotope else source.energy_kev or ANNIHILATION_KEV
        return ANNIHILATION_KEV

    @property
    def beam(self) -> SourceLike:
        """What models are trained and tested on."""
        is_named = "beam" in self.detector.description.sources or self.line_kev == ANNIHILATION_KEV
        return "beam" if is_named else {"kind": "beam", "energy_kev": self.line_kev}

    def at_line(self, line_kev: float, window_kev: tuple[float, float]) -> "Bench":
        changes = {
            "sources.beam": {"kind": "beam", "energy_kev": line_kev},
            "acquisition.energy_window_kev": window_kev,
        }
        return Bench(load_detector(self.detector, changes))

    def window_kev(self, line_kev: float) -> tuple[float, float]:
        """The description's energy window, if it holds that line."""
        stated = self.detector.description.acquisition.energy_window_kev
        if stated and stated[0] < line_kev < stated[1]:
            return stated
        return round(_WINDOW[0] * line_kev), round(_WINDOW[1] * line_kev)

    def in_window(self, kev: Array) -> Array:
        low, high = self.window_kev(self.line_kev)
        return (kev >= low) & (kev <= high)

    def is_pixelated(self, axis: int) -> bool:
        """Along the tangential, axial or depth axis. Pieces that are only glued count as one crystal."""
        solid, crystal = self.detector.solid, self.detector.description.crystal
        is_parted = solid.lattice is not None or (isinstance(crystal, Box) and crystal.reflector is not None)
        return is_parted and len(solid.spans[axis]) > 1

    def counting(self, bare: bool = False, whole: bool = False) -> Detector:
        """For tests that choose their own events: no window, no Lu-176 and no gantry.

        Unless it is `whole`, it is one module, whose frame is then the scanner's.
        """
        tables = (self.bare if bare else self.detector).tables()
        kept = {key: tables["acquisition"][key] for key in ("dead_time_ns", "paralysable", "coincidence_ns")}
        alone: dict[str, Any] = {} if whole else {"modules": [{}], "repeat": {}}
        return load_detector(tables | {"acquisition": kept, "sources": {}} | alone)

    def point_in_front(self) -> Array:
        """In the module's frame: on the axis of its collimator if it has one, and else on its own."""
        solid = self.detector.solid
        point = solid.centre + (self.detector.entrance - DISTANCE_MM) * solid.frames[0, 2]
        if len(self.collimators) == 1:
            point[[0, 2]] = np.array(self.collimators[0].shift_mm)[[0, 2]]
        return point
