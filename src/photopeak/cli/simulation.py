"""The commands that describe and simulate a detector."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import photopeak
from photopeak.cli.options import (
    SOURCES,
    DetectorName,
    Device,
    Force,
    Json,
    Output,
    SchedulerAddress,
    Seed,
    Set,
    Threads,
    parse_settings,
)
from photopeak.cli.printing import print_made, print_result

commands = typer.Typer()


@commands.command()
def new(
    preset: Annotated[str, Argument(help="The preset to start from, such as annpet.")],
    output: Annotated[Path | None, Option("--output", "-o", help="A .toml file.  [default: print]")] = None,
    json: Json = False,
    force: Force = False,
) -> None:
    """Write a commented description to edit."""
    text = photopeak.new(preset, output, force=force)
    if output is None and not json:
        print(text, end="")
    else:
        print_result({"output": output} if output else {"description": text}, json)


@commands.command()
def show(
    subject: Annotated[str, Argument(metavar="DETECTOR|FILE", help="A detector, or any of our files.")],
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A .png, .pdf or .svg file.  [default: in the cache folder]"),
    ] = None,
    set: Set = None,
    json: Json = False,
    force: Force = False,
) -> None:
    """Summarise and draw a detector or a file."""
    shown = photopeak.show(subject, output=output, set=parse_settings(set), force=force)
    print_result(shown.summary | {"picture": shown.picture}, json)


@commands.command()
def flash(
    detector: DetectorName,
    at: Annotated[tuple[float, float, float], Option(metavar="X Y Z", help="In mm, in the module's frame.")],
    photons: Annotated[int, Option(help="How many to trace.")] = 1_000_000,
    set: Set = None,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Trace light from one point, before the PDE."""
    settings = parse_settings(set)
    print_result(photopeak.flash(detector, at, photons, set=settings, seed=seed, threads=threads, device=device), json)


@commands.command()
def simulate(
    detector: DetectorName,
    output: Output,
    source: Annotated[str, Option(help=SOURCES)] = "beam",
    events: Annotated[int | None, Option(help="How many to store.  [default: 10000]")] = None,
    optics: Annotated[
        str, Option(help="trace follows every photon; table is 15 times faster; none gives truth only.")
    ] = "trace",
    isotope: Annotated[str | None, Option(help="Replace what the source emits, such as F-18 or Cs-137.")] = None,
    activity_bq: Annotated[float | None, Option(help="Gives events times, pile-up, dead time and randoms.")] = None,
    seconds: Annotated[float | None, Option(help="End after this much of the source's time.")] = None,
    set: Set = None,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = "auto",
    scheduler: SchedulerAddress = None,
    json: Json = False,
    force: Force = False,
) -> None:
    """Simulate gamma rays and their light. Resumes."""
    settings = parse_settings(set)
    made = photopeak.simulate(
        detector,
        source,
        events,
        optics=optics,
        isotope=isotope,
        activity_bq=activity_bq,
        seconds=seconds,
        output=output,
        set=settings,
        seed=seed,
        threads=threads,
        device=device,
        scheduler=scheduler,
        force=force,
    )
    print_made(made, output, json)
