"""The commands that make and measure images."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import photopeak
from photopeak.cli.options import (
    DetectorOption,
    Force,
    Json,
    Set,
    Threads,
    parse_settings,
)
from photopeak.cli.printing import print_made, print_result

commands = typer.Typer()


@commands.command()
def reconstruct(
    lines: Annotated[Path, Argument(help="Lines of response: .h5, .npy, .npz, .csv or .parquet.")],
    output: Annotated[Path, Option("--output", "-o", help="A .nii or .nii.gz file.")],
    detector: DetectorOption = None,
    method: Annotated[str, Option(help="mlem: list-mode MLEM.")] = "mlem",
    voxel_mm: Annotated[float | None, Option(help="[default: about 120 across the field of view]")] = None,
    iterations: Annotated[int, Option(help="More are sharper and noisier.")] = 20,
    set: Set = None,
    threads: Threads = None,
    json: Json = False,
    force: Force = False,
) -> None:
    """Reconstruct an image from lines of response."""
    made = photopeak.reconstruct(
        lines,
        detector,
        method=method,
        voxel_mm=voxel_mm,
        iterations=iterations,
        output=output,
        set=parse_settings(set),
        threads=threads,
        force=force,
    )
    print_made(made, output, json)


@commands.command()
def measure(
    kind: Annotated[str, Argument(help="position, or fwhm.")],
    files: Annotated[list[Path], Argument(help="position: POSITIONS [TRUTH]. fwhm: IMAGE.")],
    detector: DetectorOption = None,
    threshold_kev: Annotated[float, Option(help="Leave out events whose true deposit is lower.")] = 200.0,
    json: Json = False,
) -> None:
    """Measure position errors, or point sources in an image."""
    print_result(photopeak.measure(kind, *files, detector=detector, threshold_kev=threshold_kev), json)
