"""The options of `measure`, and which of them each kind takes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from photopeak._core.errors import InputError, check_not_negative, check_positive
from photopeak.options.checks import check_direction, check_window, one_of
from photopeak.options.declaration import Option, Options
from photopeak.options.shared import (
    THRESHOLD_KEV,
    Force,
    OtherDetector,
    input_option,
    output_option,
)

if TYPE_CHECKING:
    from photopeak.data.table import TableLike
    from photopeak.detector.sources import SourceLike


class _Kind(NamedTuple):
    files: tuple[int, int]  # the fewest and the most
    wanted: str
    options: tuple[str, ...] = ()


KINDS = {
    "position": _Kind((1, 2), "the positions, then the truth unless they carry it", ("beam_mm", "output")),
    "spectrum": _Kind((1, 1), "one file of events", ("isotope", "activity_bq", "seconds", "output")),
    "timing": _Kind((1, 1), "timed events, or lines of a point source", ("source", "window_kev", "output")),
    "fwhm": _Kind((1, 1), "one image"),
    "nu4-resolution": _Kind((1, 1000), "images of point sources", ("source",)),
    "nu4-sensitivity": _Kind(
        (1, 1000), "the lines of each source position", ("seconds", "activity_bq", "isotope", "background")
    ),
    "nu4-count-rate": _Kind(
        (1, 1000), "the lines at each activity", ("seconds", "activity_bq", "isotope", "phantom_mm", "output")
    ),
    "nu4-quality": _Kind((1, 1), "one image", ("output",)),
    "intrinsic": _Kind((2, 2), "an image, then the same from true positions", ("source",)),
    "line-fwhm": _Kind((1, 1), "one image", ("source",)),
    "spheres": _Kind((1, 1), "one image", ("source",)),
    "rods": _Kind((1, 1), "one image", ("source",)),
    "activity": _Kind((1, 2), "an image, then any image of labels", ("source", "output")),
    "sky": _Kind((1, 2), "a sky map, then any scan that it came from", ("at",)),
    "ssim": _Kind((2, 2), "a system matrix, then the reference", ("seconds",)),
}


@dataclass(frozen=True, eq=False, repr=False)
class MeasureOptions(Options):
    """Measure figures of merit."""

    kind: Annotated[str, Option(f"{', '.join(KINDS)}.", one_of(KINDS), is_argument=True)]
    files: Annotated[
        tuple[Any, ...],
        input_option(
            "position: POSITIONS [TRUTH]. spectrum: EVENTS. timing: EVENTS or LINES. "
            "nu4-sensitivity, nu4-count-rate: LINES... intrinsic: IMAGE TRUE_IMAGE. "
            "activity: IMAGE [LABELS]. sky: SKYMAP [SCAN]. ssim: MATRIX REFERENCE. The others: IMAGE.",
            words=list[Path],
            is_argument=True,
            is_variadic=True,
            is_required=True,
        ),
    ] = ()
    _: KW_ONLY
    detector: OtherDetector = None
    threshold_kev: Annotated[
        float, Option("position: leave out events whose true deposit is lower.", check_not_negative)
    ] = THRESHOLD_KEV
    beam_mm: Annotated[
        float | None, Option("position: the diameter of the beam that gave the labels.", check_not_negative)
    ] = None
    window_kev: Annotated[
        tuple[float, float] | None,
        Option("timing: the energies to take.", check_window, "0.8 to 1.25 photopeaks", metavar="LOW HIGH"),
    ] = None
    source: Annotated[
        "SourceLike | None", Option("The phantom that was imaged, if the image does not carry it.", words=str)
    ] = None
    seconds: Annotated[
        float | None, Option("spectrum, NU 4 kinds: the duration. ssim: the exposure.", check_positive)
    ] = None
    activity_bq: Annotated[float | None, Option("spectrum, NU 4 kinds: the activity at the start.", check_positive)] = (
        None
    )
    isotope: Annotated[
        str | None, Option("spectrum, NU 4 kinds: for its lines, decay and branching. nu4-sensitivity assumes Na-22.")
    ] = None
    background: Annotated["TableLike | None", input_option("nu4-sensitivity: lines without the source.")] = None
    phantom_mm: Annotated[float, Option("nu4-count-rate: the phantom's diameter: 25, 50 or 100.", check_positive)] = (
        25.0
    )
    at: Annotated[
        Sequence[float] | None,
        Option("sky: the true direction, in degrees.", check_direction, words=tuple[float, float], metavar="THETA PHI"),
    ] = None
    output: Annotated[
        str | Path | None,
        output_option(
            "position, spectrum, timing, nu4-quality, nu4-count-rate, activity: a picture.", is_required=False
        ),
    ] = None
    force: Force = False

    def check_together(self) -> None:
        kind = KINDS[self.kind]
        if not kind.files[0] <= len(self.files) <= kind.files[1]:
            raise InputError(f"measure {self.kind} got {len(self.files)} files. Give {kind.wanted}.")
        for name in self.given:
            if name not in kind.options and any(name in other.options for other in KINDS.values()):
                raise InputError(f"{name} is not for measure {self.kind}. Leave it out.")
