"""The options of `reconstruct`, and which of them go together."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from photopeak._core.errors import InputError, check_count, check_not_negative, check_positive
from photopeak.options.checks import are_numbers, one_of, whole, within
from photopeak.options.declaration import Option, Options
from photopeak.options.imager import FALSE_ALARM, check_false_alarm
from photopeak.options.shared import (
    Device,
    Force,
    OtherDetector,
    Set,
    Threads,
    input_option,
    output_option,
)

if TYPE_CHECKING:
    from photopeak.data.image import Image
    from photopeak.data.scan import RecordLike
    from photopeak.data.table import TableLike
    from photopeak.detector.sources import SourceLike

_BINNED = "fbp", "fbp2d", "sart", "sinogram"
_IMAGING = "mlem", "fbp", "fbp2d", "sart"
_FOR_METHODS = {
    "iterations": ("mlem", "sart"),
    "subsets": ("mlem",),
    "tof_fwhm_ps": ("mlem",),
    "normalisation": _IMAGING,
    "bin_mm": _BINNED,
    "max_angle_deg": _BINNED,
    "plane": ("sart",),
    "frames": _IMAGING,
    "voxel_mm": _IMAGING,
    "field_mm": _IMAGING,
}
_FOR_ANY_INPUT = "output", "threads", "device", "force"
_FOR_COUNTS = "matrix", "background", "false_alarm", "iterations"
_FOR_SINOGRAMS = "method", "voxel_mm", "field_mm", "max_angle_deg", "iterations"
_MOST_PET_ITERATIONS = 100_000
TOF_WIDTHS_PS = 2.0, 100_000.0  # beyond these, a FWHM is in another unit


def _parse_frames(text: str) -> int | list[float]:
    try:
        return [float(edge) for edge in text.split(",")] if "," in text else int(text)
    except ValueError:
        raise InputError(f"--frames {text}: give their number, or their edges in seconds, like 0,5,20.") from None


def _check_tof_width(name: str, value: Any) -> None:
    low, high = TOF_WIDTHS_PS
    if not (are_numbers([value], 1) and low <= value <= high):
        raise InputError(
            f"{name} is {value}, but a time resolution lies between {low:g} and {high:,.0f} ps. Give one like 200."
        )


def _check_field(name: str, value: Any) -> None:
    import numpy as np  # the limits may also come in pairs

    limits = np.ravel(np.array(value, object)).tolist()
    if not (are_numbers(limits, 6) and all(-1e5 < limits[k] < limits[k + 1] < 1e5 for k in (0, 2, 4))):
        raise InputError(f"{name}: give from and to along x, y and z, like -5 5 -5 5 0 20.")


@dataclass(frozen=True, eq=False, repr=False)
class ReconstructOptions(Options):
    """Reconstruct an image from lines of response, or a sky map from counts."""

    lines: Annotated[
        Any, input_option("Lines of response, a sinogram (.hs), or with --matrix an imager's counts.", is_argument=True)
    ]
    detector: OtherDetector = None
    _: KW_ONLY
    method: Annotated[
        str, Option("mlem; fbp, in 3D; fbp2d, after single-slice rebinning; or sart.", one_of((*_IMAGING, "sinogram")))
    ] = "mlem"
    voxel_mm: Annotated[
        float | None, Option("By default it suits the lines' sharpness and number.", check_positive)
    ] = None
    field_mm: Annotated[
        Sequence[float] | None,
        Option(
            "The image's extent.",
            _check_field,
            words=tuple[float, float, float, float, float, float],
            metavar="X0 X1 Y0 Y1 Z0 Z1",
        ),
    ] = None
    iterations: Annotated[
        int | None,
        Option("Of plain OSEM, or SART. By default MLEM has a prior.", whole(most=1_000_000)),
    ] = None
    subsets: Annotated[int | None, Option("Ordered subsets. With --iterations the default is 1.", whole(most=1000))] = (
        None
    )
    frames: Annotated[
        int | Sequence[float] | None,
        Option("Time frames: their number, or edges in seconds like 0,5,20.", words=str, parse=_parse_frames),
    ] = None
    bin_mm: Annotated[
        float | None, Option("FBP and SART: of the sinogram. By default it suits the subject.", check_positive)
    ] = None
    max_angle_deg: Annotated[float | None, Option("FBP and SART: how oblique a line may be.", within(1e-6, 75))] = None
    plane: Annotated[
        str | None, Option("xy, xz or yz: SART of all lines, projected on that plane.", one_of(("xy", "xz", "yz")))
    ] = None
    mu_map: Annotated[
        "Image | SourceLike | None", input_option("An attenuation image, a phantom, or none.", words=str)
    ] = None
    normalisation: Annotated[
        "Image | TableLike | None", input_option("A sensitivity image, or a cylinder's lines.")
    ] = None
    normalisation_source: Annotated["SourceLike | None", Option("That cylinder, as a source.", words=str)] = None
    seconds: Annotated[float | None, Option("The duration, for Bq/ml, if the lines have no times.", check_positive)] = (
        None
    )
    isotope: Annotated[str | None, Option("Such as F-18, or none: for decay and positron range.")] = None
    threshold_kev: Annotated[
        float | None,
        Option("The lines' energy cut. By default their own, or else 200.", check_not_negative),
    ] = None
    uncertainty: Annotated[bool, Option("Blur each line by its own sigmas.")] = True
    tof: Annotated[bool, Option("MLEM: use the lines' times of flight, tof_ps.")] = True
    tof_fwhm_ps: Annotated[
        float | None, Option("The coincidence time resolution, for lines without a tof_sigma_ps.", _check_tof_width)
    ] = None
    scatter: Annotated[bool, Option("Estimate scatter, in any attenuation map and between modules.")] = True
    matrix: Annotated[
        "RecordLike | None", input_option("An imager's system matrix. The output is a sky map: .npz, .mat or .h5.")
    ] = None
    background: Annotated["RecordLike | None", input_option("With --matrix: counts without the source.")] = None
    false_alarm: Annotated[
        float | None,
        Option("With --matrix: the chance that background is called a source.", check_false_alarm, str(FALSE_ALARM)),
    ] = None
    output: Annotated[str | Path | None, output_option("An image (.nii, .nii.gz, .hv) or the sinogram (.hs).")] = None
    set: Set = None
    threads: Threads = None
    device: Device = "auto"
    force: Force = False

    def check_together(self) -> None:
        given = self.given
        if self.matrix is not None:
            return self._refuse_all_but(_FOR_COUNTS, "is for lines of response, not for counts with a --matrix")
        for name in {"background", "false_alarm"} & set(given):
            raise InputError(f"{name} is for a gamma imager's counts. Give its --matrix too, or leave it out.")
        check_count("iterations", self.iterations or 1, most=_MOST_PET_ITERATIONS)
        for name, methods in _FOR_METHODS.items():
            if name in given and self.pet_method not in methods:
                raise InputError(f"{name} is not for {self.pet_method}. Leave it out, or use {' or '.join(methods)}.")
        if self.plane and (
            unfit := {"voxel_mm", "max_angle_deg", "seconds", "mu_map", "normalisation"}.intersection(given)
        ):
            raise InputError(f"{min(unfit)}: with --plane the image is of bare counts, a pixel to a bin. Leave it out.")
        if self.tof_fwhm_ps and not self.tof:
            raise InputError("tof_fwhm_ps is the width of times that --no-tof leaves unused. Give one of the two.")
        if "normalisation_source" in given and "normalisation" not in given:
            raise InputError("normalisation_source says what a normalisation scanned. Give --normalisation too.")

    @property
    def pet_method(self) -> str:
        """An output that is a sinogram says so by itself."""
        return "sinogram" if self.method == "mlem" and str(self.output).lower().endswith(".hs") else self.method

    def check_for_sinogram(self, origin: str) -> None:
        self._refuse_all_but(_FOR_SINOGRAMS, f"is for lines, but {origin} is a sinogram")
        if self.pet_method == "sinogram":
            raise InputError(f"method sinogram is for lines, but {origin} is a sinogram. Leave it out.")

    def _refuse_all_but(self, names: tuple[str, ...], cause: str) -> None:
        if unfit := [name for name in self.given if name not in (*names, *_FOR_ANY_INPUT)]:
            raise InputError(f"{unfit[0]} {cause}. Leave it out.")
