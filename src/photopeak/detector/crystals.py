"""The keys of [crystal], for each shape."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from photopeak.detector.fields import Coordinate, Count, Length, Section

Roughness = Annotated[float, Field(ge=0, le=30)]
MOST_PIXELS, MOST_LAYERS = 128 * 128, 64


class _Crystal(Section):
    material: str
    roughness_deg: Roughness = 0.0
    light: Literal["real", "ideal"] = "real"  # ideal light is proportional, and all of it meets the peak PDE


class Annulus(_Crystal):
    """A regular prism round the z axis with a round bore. Facet 0 faces +x."""

    shape: Literal["annulus"]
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


class _Slab(_Crystal):
    """Its thickness runs along y, from the front face to the back."""

    thickness_mm: Length
    front_mm: Coordinate | None = None  # by default the crystal is centred on the origin


class Box(_Slab):
    """One block, or several equal ones: glued, or with a reflector between them as slabs and pixels are."""

    shape: Literal["box"]
    width_mm: Length
    length_mm: Length
    pieces: tuple[Count, Count, Count] = (1, 1, 1)
    glue: str | None = None
    glue_mm: Length = 0.1
    reflector: str | None = None  # a surface, between pieces that lie side by side
    reflector_mm: Length | None = None  # how far it reaches in from the front; by default all the way
    front_layer_mm: Length | None = None  # the thickness of the first of several layers; by default thickness_mm
    staggered: bool = False  # the front one of two layers has a piece over each joint of the back one

    @model_validator(mode="after")
    def _can_be_glued(self) -> Self:
        if math.prod(self.pieces) > 1 and self.glue is None:
            raise ValueError("several pieces need glue. Set crystal.glue to a material's name")
        if self.pieces[0] * self.pieces[2] > MOST_PIXELS or self.pieces[1] > MOST_LAYERS:
            raise ValueError(
                f"pieces makes too many. Use at most {MOST_LAYERS} layers along y, of {MOST_PIXELS:,} each"
            )
        if self.front_layer_mm and self.pieces[1] == 1:
            raise ValueError("front_layer_mm needs several layers. Raise the second of crystal.pieces")
        if self.staggered and (self.pieces[1] != 2 or not self.reflector or self.reflector_mm):
            raise ValueError(
                "staggered needs two layers, with a reflector all the way. Set crystal.pieces like [8, 2, 8] and "
                "crystal.reflector, and leave reflector_mm out"
            )
        if self.reflector and self.pieces[0] * self.pieces[2] == 1:
            raise ValueError("a reflector lies between pieces along x or z, and there are none. Set crystal.pieces")
        if self.reflector_mm and not self.reflector:
            raise ValueError("reflector_mm needs a reflector. Set crystal.reflector to a surface's name")
        return self


class Tapered(_Slab):
    shape: Literal["tapered"]
    width_mm: Length
    length_mm: Length
    front_width_mm: Length
    front_length_mm: Length


class Disc(_Slab):
    shape: Literal["cylinder"]
    diameter_mm: Length


class PixelArray(_Slab):
    """Square bars in a filler. Light stays in its bar."""

    shape: Literal["array"]
    pixels: tuple[Count, Count]
    pixel_mm: Length
    pitch_mm: Length
    filler: str
    axis: Literal["y", "z"] = "y"
    trigger_blocks: tuple[Count, Count] = (1, 1)

    @model_validator(mode="after")
    def _pixels_fit(self) -> Self:
        if self.pixel_mm > self.pitch_mm:
            raise ValueError(f"pixel_mm = {self.pixel_mm:g} exceeds pitch_mm, so the pixels overlap. Lower it")
        if math.prod(self.pixels) > MOST_PIXELS:
            raise ValueError(f"pixels makes over {MOST_PIXELS:,}. Repeat a smaller module instead")
        if any(pixels % blocks for pixels, blocks in zip(self.pixels, self.trigger_blocks, strict=True)):
            raise ValueError("trigger_blocks must divide pixels. Change one of them")
        return self


Crystal = Annotated[Annulus | Box | Tapered | Disc | PixelArray, Field(discriminator="shape")]
