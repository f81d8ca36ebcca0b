"""The commands that make and measure images."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import photopeak
from photopeak._core.errors import InputError
from photopeak.cli.options import DetectorOption, Device, Force, Json, Set, Threads, parse_settings
from photopeak.cli.printing import print_made, print_result

commands = typer.Typer()


def _option(text: str, panel: str, **more: Any) -> Any:
    return Option(help=text, rich_help_panel=panel, **more)


_IMAGE, _SINOGRAM, _CORRECTIONS, _IMAGER = "PET image", "FBP and SART", "PET corrections", "Gamma imager"
_Six = tuple[float, float, float, float, float, float]


@commands.command()
def reconstruct(
    lines: Annotated[Path, Argument(help="Lines of response, a sinogram (.hs), or with --matrix an imager's counts.")],
    output: Annotated[Path, Option("--output", "-o", help="An image (.nii, .nii.gz, .hv) or the sinogram (.hs).")],
    detector: DetectorOption = None,
    method: Annotated[str, _option("mlem; fbp, in 3D; fbp2d, after single-slice rebinning; or sart.", _IMAGE)] = "mlem",
    voxel_mm: Annotated[float | None, _option("By default it suits the lines' sharpness and number.", _IMAGE)] = None,
    field_mm: Annotated[_Six | None, _option("The image's extent.", _IMAGE, metavar="X0 X1 Y0 Y1 Z0 Z1")] = None,
    iterations: Annotated[
        int | None, _option("More are sharper and noisier. By default the lines decide.", _IMAGE)
    ] = None,
    subsets: Annotated[int | None, _option("Ordered subsets. With --iterations the default is 1.", _IMAGE)] = None,
    frames: Annotated[
        str | None, _option("Time frames: their number, or edges in seconds like 0,5,20.", _IMAGE)
    ] = None,
    bin_mm: Annotated[
        float | None, _option("Of the sinogram. By default about 120 across the field.", _SINOGRAM)
    ] = None,
    max_angle_deg: Annotated[float | None, _option("How oblique a line may be.", _SINOGRAM)] = None,
    plane: Annotated[
        str | None, _option("xy, xz or yz: SART of all lines, projected on that plane.", _SINOGRAM)
    ] = None,
    mu_map: Annotated[str | None, _option("An attenuation image, a phantom, or none.", _CORRECTIONS)] = None,
    normalisation: Annotated[Path | None, _option("A sensitivity image, or a cylinder's lines.", _CORRECTIONS)] = None,
    normalisation_source: Annotated[str | None, _option("That cylinder, as a source.", _CORRECTIONS)] = None,
    seconds: Annotated[
        float | None, _option("The duration, for Bq/ml, if the lines have no times.", _CORRECTIONS)
    ] = None,
    isotope: Annotated[str | None, _option("F-18, Ga-68, Na-22 or none, for positron range.", _CORRECTIONS)] = None,
    threshold_kev: Annotated[
        float | None, _option("The lines' energy cut, if not theirs or 200.", _CORRECTIONS)
    ] = None,
    uncertainty: Annotated[bool, _option("Blur each line by its own sigmas.", _CORRECTIONS)] = True,
    scatter: Annotated[bool, _option("Estimate scatter, if there is an attenuation map.", _CORRECTIONS)] = True,
    matrix: Annotated[
        Path | None, _option("A system matrix. The output is a sky map: .npz, .mat or .h5.", _IMAGER)
    ] = None,
    background: Annotated[Path | None, _option("With --matrix: counts without the source.", _IMAGER)] = None,
    set: Set = None,
    threads: Threads = None,
    device: Device = "auto",
    json: Json = False,
    force: Force = False,
) -> None:
    """Reconstruct an image from lines of response, or a sky map from counts."""
    options = {name: value for name, value in locals().items() if name != "json"}
    options |= {"set": parse_settings(set), "frames": _parse_frames(frames)}
    print_made(photopeak.reconstruct(**options), output, json)


def _parse_frames(text: str | None) -> int | list[float] | None:
    try:
        return text if text is None else [float(edge) for edge in text.split(",")] if "," in text else int(text)
    except ValueError:
        raise InputError(f"--frames {text}: give their number, or their edges in seconds, like 0,5,20.") from None


@commands.command()
def measure(
    kind: Annotated[
        str,
        Argument(
            help="position, fwhm, nu4-resolution, nu4-sensitivity, nu4-quality, intrinsic, line-fwhm, spheres, rods, "
            "activity, sky or ssim."
        ),
    ],
    files: Annotated[
        list[Path],
        Argument(
            help="position: POSITIONS [TRUTH]. nu4-sensitivity: LINES... intrinsic: IMAGE TRUE_IMAGE. activity: IMAGE "
            "[LABELS]. sky: SKYMAP [SCAN]. ssim: MATRIX REFERENCE. The others: IMAGE."
        ),
    ],
    detector: DetectorOption = None,
    threshold_kev: Annotated[float, Option(help="position: leave out events whose true deposit is lower.")] = 200.0,
    beam_mm: Annotated[float | None, Option(help="position: the diameter of the beam that gave the labels.")] = None,
    source: Annotated[str | None, Option(help="The phantom that was imaged, if the image does not carry it.")] = None,
    seconds: Annotated[float | None, Option(help="nu4-sensitivity: the duration. ssim: the exposure.")] = None,
    activity_bq: Annotated[float | None, Option(help="nu4-sensitivity: the source's activity.")] = None,
    isotope: Annotated[str | None, Option(help="nu4-sensitivity: for the branching ratio, by default Na-22.")] = None,
    at: Annotated[tuple[float, float] | None, Option(metavar="THETA PHI", help="sky: the true direction.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="nu4-quality, activity: a picture.")] = None,
    json: Json = False,
    force: Force = False,
) -> None:
    """Measure figures of merit."""
    options = {name: value for name, value in locals().items() if name not in ("kind", "files", "json")}
    print_result(photopeak.measure(kind, *files, **options), json)
