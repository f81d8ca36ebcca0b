"""The commands that scan and calibrate a direction-finding imager."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import photopeak
from photopeak._core.errors import InputError
from photopeak.cli.options import (
    DetectorName,
    Device,
    Force,
    Json,
    SchedulerAddress,
    Seed,
    Set,
    Threads,
    parse_settings,
)
from photopeak.cli.printing import print_made

commands = typer.Typer()
RecordOutput = Annotated[Path, Option("--output", "-o", help="An .h5, .npz or .mat file.")]


@commands.command()
def scan(
    detector: DetectorName,
    output: RecordOutput,
    source: Annotated[str, Option(help="An isotope, such as Tc-99m.")] = "Cs-137",
    seconds: Annotated[float, Option(help="In each direction.")] = 15.0,
    unit: Annotated[int, Option(help="Which manufactured copy; 0 is the design itself.")] = 0,
    at: Annotated[
        list[str] | None, Option(metavar="THETA,PHI", help="Measure a source there, in place of the grid. Repeats.")
    ] = None,
    step_deg: Annotated[float, Option(help="Of the grid.")] = 10.0,
    theta_max_deg: Annotated[float, Option(help="90 scans a hemisphere, and 180 the sphere.")] = 90.0,
    truth_noise: Annotated[
        float,
        Option(help="The cached response's own noise, in 15 s scans'. Twice as much takes a quarter of the time."),
    ] = 0.285,
    truth: Annotated[Path | None, Option(help="Also write the unit's expected response to this file.")] = None,
    set: Set = None,
    seed: Seed = 0,
    threads: Threads = None,
    scheduler: SchedulerAddress = None,
    json: Json = False,
    force: Force = False,
) -> None:
    """Simulate an imager's calibration scan."""
    made = photopeak.scan(
        detector,
        source,
        seconds,
        unit=unit,
        at=[_direction(text) for text in at] if at else None,
        step_deg=step_deg,
        theta_max_deg=theta_max_deg,
        truth_noise=truth_noise,
        truth=truth,
        output=output,
        set=parse_settings(set),
        seed=seed,
        threads=threads,
        scheduler=scheduler,
        force=force,
    )
    print_made(made, output, json)


def _direction(text: str) -> tuple[float, float]:
    try:
        theta, phi = map(float, text.split(","))
    except ValueError:
        raise InputError(f"--at {text}: write it as THETA,PHI in degrees, such as 35,127.") from None
    return theta, phi


@commands.command()
def calibrate(
    scan: Annotated[Path, Argument(help="An .h5, .npz or .mat file, or a folder with a file for each direction.")],
    output: RecordOutput,
    reference: Annotated[Path | None, Option(help="A long scan of another unit of the same design.")] = None,
    method: Annotated[
        str | None, Option(help="lowrank; raw; or the paper's spline, gaussian, unet or resunet.  [default: lowrank]")
    ] = None,
    denoiser: Annotated[Path | None, Option(help="Use these trained networks.")] = None,
    save_denoiser: Annotated[Path | None, Option(help="Keep the trained networks, in a .safetensors file.")] = None,
    pixel_deg: Annotated[float, Option(help="Of the images that the paper's methods work on.")] = 1.0,
    width: Annotated[int, Option(help="Feature maps in a network's first stack.")] = 8,
    epochs: Annotated[int, Option(help="The most for each group's network.")] = 150,
    learning_rate: Annotated[float, Option(help="Adam's at the start.")] = 1e-4,
    minutes: Annotated[float, Option(help="The most time for training the networks.")] = 10.0,
    seed: Annotated[int, Option(help="For splitting the counts, and for training.")] = 0,
    threads: Threads = None,
    device: Device = "auto",
    json: Json = False,
    force: Force = False,
) -> None:
    """Make a system matrix from a scan."""
    made = photopeak.calibrate(
        scan,
        reference,
        method=method,
        output=output,
        denoiser=denoiser,
        save_denoiser=save_denoiser,
        pixel_deg=pixel_deg,
        width=width,
        epochs=epochs,
        learning_rate=learning_rate,
        minutes=minutes,
        seed=seed,
        threads=threads,
        device=device,
        force=force,
    )
    print_made(made, output, json)
