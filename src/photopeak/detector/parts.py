"""The keys of [[parts]]: housings, shields, collimators and masks. Each is in its module's frame, about its y axis."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from photopeak._core.arrays import Array
from photopeak.detector.fields import Coordinate, Count, Extent, Length, Section, Vector

MOST_PARTS = 32


class Pinhole(Section):
    """Two cones that meet in a knife edge, halfway through."""

    kind: Literal["pinhole"]
    diameter_mm: Length
    opening_deg: Annotated[float, Field(ge=0, le=170)] = 90.0  # the cones' full angle; 0 drills a channel


class _Repeated(Section):
    pitch_mm: Length
    size_mm: Length | None = None  # from flat to flat, or the diameter

    @model_validator(mode="after")
    def _holes_are_apart(self) -> Self:
        if (self.size_mm or 0) > self.pitch_mm:
            raise ValueError(
                f"size_mm = {self.size_mm:g} exceeds pitch_mm = {self.pitch_mm:g}, so the holes overlap. "
                "Make them smaller, or the pitch larger"
            )
        return self


class HoleLattice(_Repeated):
    """Parallel holes, one of them on the axis. Squares lie on a square grid, and the others on a hexagonal one."""

    kind: Literal["lattice"]
    size_mm: Length
    shape: Literal["hexagon", "round", "square"] = "hexagon"


class Mask(_Repeated):
    """A centred pattern of holes. By default each fills its element."""

    kind: Literal["mask"]
    shape: Literal["round", "square"] = "square"
    pattern: Annotated[list[str], Field(min_length=1, max_length=1024)] | None = None  # a string for each x; 1 is open
    mura: Annotated[int, Field(ge=3, le=251)] | None = None
    repeat: tuple[Count, Count] = (1, 1)

    @property
    def is_open(self) -> Array:
        """[along x, along z]. A MURA is Gottesman and Fenimore's, Appl. Opt. 28 (1989) 4344."""
        if self.mura is None:
            return np.tile([[digit == "1" for digit in row] for row in self.pattern or []], self.repeat)
        is_residue = np.isin(np.arange(self.mura), np.arange(self.mura) ** 2 % self.mura)
        tile = np.equal.outer(is_residue, is_residue)
        tile[:, 0], tile[0] = True, False
        return np.tile(tile, self.repeat)

    @model_validator(mode="after")
    def _has_a_pattern(self) -> Self:
        if (self.pattern is None) == (self.mura is None):
            raise ValueError("a mask needs either pattern or mura. Give one of them")
        if self.mura and any(self.mura % factor == 0 for factor in range(2, self.mura)):
            raise ValueError(f"mura = {self.mura} is not a prime number. Use one such as 11, 13, 17 or 19")
        rows = self.pattern or ["0" * (self.mura or 0)] * (self.mura or 0)
        if len(set(map(len, rows))) > 1 or not rows[0] or set("".join(rows)) - set("01"):
            raise ValueError('pattern needs rows of equal length, made of 0 and 1. Write it like ["101", "010"]')
        if max(len(rows) * self.repeat[0], len(rows[0]) * self.repeat[1]) > 1024:
            raise ValueError("the mask has over 1,024 elements along a side. Lower repeat")
        return self


class _Part(Section):
    material: str
    thickness_mm: Length  # along y, from its front to its back
    front_mm: Coordinate  # y of its front
    wall_mm: Extent | None = None  # makes it a shell. A wall of 0 is open
    front_wall_mm: Extent | None = None  # by default wall_mm
    back_wall_mm: Extent | None = None
    holes: Annotated[Pinhole | HoleLattice | Mask, Field(discriminator="kind")] | None = None
    rotate_deg: Vector = (0.0, 0.0, 0.0)  # about the module's origin, as a module is placed
    shift_mm: Vector = (0.0, 0.0, 0.0)

    @property
    def across_mm(self) -> tuple[float, float]:
        """Along x and z."""
        raise NotImplementedError

    @property
    def outside(self) -> Array:
        """[2, 3]: the lowest and the highest corner, before it is turned and shifted."""
        x, z = np.divide(self.across_mm, 2)
        return np.array([[-x, self.front_mm, -z], [x, self.front_mm + self.thickness_mm, z]])

    @property
    def cavity(self) -> Array | None:
        """The same of a shell's inside."""
        if (side := self.wall_mm) is None:
            return None
        front, back = (side if wall is None else wall for wall in (self.front_wall_mm, self.back_wall_mm))
        return self.outside + np.array([[side, front, side], [-side, -back, -side]])

    @property
    def drilled_mm(self) -> tuple[float, float]:
        """From which y to which the holes run: through a solid part, or through a shell's front wall."""
        return self.front_mm, float(self.outside[1, 1] if self.cavity is None else self.cavity[0, 1])

    @model_validator(mode="after")
    def _can_be_made(self) -> Self:
        if self.wall_mm is None and (self.front_wall_mm, self.back_wall_mm) != (None, None):
            raise ValueError("front_wall_mm and back_wall_mm belong to a shell. Add wall_mm, for its sides")
        if self.cavity is not None and np.any(self.cavity[0] >= self.cavity[1]):
            raise ValueError("its walls meet and leave no room inside. Make them thinner, or remove wall_mm")
        if self.cavity is not None and np.array_equal(self.cavity, self.outside):
            raise ValueError("all its walls are 0 mm thick. Raise wall_mm, or remove it for a solid part")
        if self.holes and self.drilled_mm[0] == self.drilled_mm[1]:
            raise ValueError("holes go through a shell's front wall, and it has none. Raise front_wall_mm")
        if self.holes is None:
            return self
        if isinstance(self.holes, Mask):
            needed = np.multiply(self.holes.is_open.shape, self.holes.pitch_mm)
        else:
            needed = np.full(2, self.holes.diameter_mm if isinstance(self.holes, Pinhole) else self.holes.pitch_mm)
        if np.any(needed > np.add(self.across_mm, 1e-6)):
            raise ValueError(
                f"its holes need {needed[0]:g} x {needed[1]:g} mm, and it is {self.across_mm[0]:g} x "
                f"{self.across_mm[1]:g} mm. Make it larger, or them smaller"
            )
        return self


class BoxPart(_Part):
    shape: Literal["box", "plate"]
    width_mm: Length
    length_mm: Length

    @property
    def across_mm(self) -> tuple[float, float]:
        return self.width_mm, self.length_mm


class RoundPart(_Part):
    shape: Literal["cylinder"]
    diameter_mm: Length

    @property
    def across_mm(self) -> tuple[float, float]:
        return self.diameter_mm, self.diameter_mm


Part = Annotated[BoxPart | RoundPart, Field(discriminator="shape")]
