"""The `photopeak` command. It imports nothing heavy until a command runs."""

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import photopeak
from photopeak.cli.options import (
    SOURCES,
    DetectorName,
    DetectorOption,
    Device,
    Force,
    Json,
    Output,
    Seed,
    Set,
    Threads,
    parse_settings,
)
from photopeak.cli.printing import print_result
from photopeak.errors import InputError

app = typer.Typer(
    help="From the description of a scintillation gamma imager to a measured image. Try: photopeak run annpet",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(photopeak.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def _print_made(made: Any, output: Path, as_json: bool) -> None:
    from photopeak.api.summary import describe_info

    print_result({"output": output} | describe_info(made.info), as_json)


@app.command()
def run(
    study: Annotated[str, Argument(metavar="STUDY|DETECTOR", help="annpet, or a detector's TOML file.")],
    output: Annotated[Path | None, Option("--output", "-o", help="The folder.  [default: NAME-run]")] = None,
    scale: Annotated[str, Option(help="quick takes minutes, full about an hour.")] = "quick",
    set: Set = None,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = "auto",
    json: Json = False,
    force: Force = False,
) -> None:
    """Run the whole chain and write a report. Resumes."""
    settings = parse_settings(set)
    results = photopeak.run(
        study,
        output=output,
        scale=scale,
        set=settings,
        seed=seed,
        threads=threads,
        device=device,
        force=force,
    )
    print_result(results if json else results["headline"] | {"report": results["report"]}, json)


@app.command()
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


@app.command()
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


@app.command()
def flash(
    detector: DetectorName,
    at: Annotated[tuple[float, float, float], Option(metavar="X Y Z", help="In mm, in the module's frame.")],
    photons: Annotated[int, Option(help="How many to trace.")] = 1_000_000,
    set: Set = None,
    seed: Seed = 0,
    threads: Threads = None,
    json: Json = False,
) -> None:
    """Trace light from one point, before the PDE."""
    print_result(photopeak.flash(detector, at, photons, set=parse_settings(set), seed=seed, threads=threads), json)


@app.command()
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
        force=force,
    )
    _print_made(made, output, json)


@app.command()
def train(
    detector: DetectorName,
    output: Annotated[Path, Option("--output", "-o", help="A .safetensors file.")],
    events: Annotated[
        list[Path] | None, Argument(help="Labelled patterns. Without any, events come from the simulator.")
    ] = None,
    method: Annotated[str, Option(help="network, or com for the centre of mass with K/I depth.")] = "network",
    source: Annotated[str | None, Option(help=f"{SOURCES}  [default: fov, or beam if there is none]")] = None,
    minutes: Annotated[float, Option(help="The time to spend, simulation included.")] = 4.0,
    optics: Annotated[str, Option(help="trace, table, or auto: the table if there is time to build it.")] = "auto",
    set: Set = None,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = "auto",
    json: Json = False,
    force: Force = False,
) -> None:
    """Train a model that positions events."""
    made = photopeak.train(
        detector,
        *events or (),
        method=method,
        source=source,
        minutes=minutes,
        optics=optics,
        output=output,
        set=parse_settings(set),
        seed=seed,
        threads=threads,
        device=device,
        force=force,
    )
    _print_made(made, output, json)


@app.command()
def position(
    model: Annotated[Path, Argument(help="From `photopeak train`.")],
    events: Annotated[Path, Argument(help="Light patterns: .h5, .npy, .npz, .csv or .parquet.")],
    output: Output,
    pairs: Annotated[
        bool | None,
        Option(help="Write lines, or one position per event.  [default: lines if events are paired]"),
    ] = None,
    threshold_kev: Annotated[float, Option(help="The least energy at each end of a line.")] = 200.0,
    threads: Threads = None,
    device: Device = "auto",
    json: Json = False,
    force: Force = False,
) -> None:
    """Estimate positions, or lines of response."""
    made = photopeak.position(
        model,
        events,
        output=output,
        pairs=pairs,
        threshold_kev=threshold_kev,
        threads=threads,
        device=device,
        force=force,
    )
    _print_made(made, output, json)


@app.command()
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
    _print_made(made, output, json)


@app.command()
def measure(
    kind: Annotated[str, Argument(help="position, or fwhm.")],
    files: Annotated[list[Path], Argument(help="position: POSITIONS [TRUTH]. fwhm: IMAGE.")],
    detector: DetectorOption = None,
    threshold_kev: Annotated[float, Option(help="Leave out events whose true deposit is lower.")] = 200.0,
    json: Json = False,
) -> None:
    """Measure position errors, or point sources in an image."""
    print_result(photopeak.measure(kind, *files, detector=detector, threshold_kev=threshold_kev), json)


def main() -> None:
    # Imports make a million objects and no garbage. Searching them, then and at exit, costs 0.3 s.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app()
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {where}{os.strerror(error.errno) if error.errno else error}. Mend that and run again.")
    except MemoryError:
        sys.exit("Error: out of memory. Use fewer events, larger voxels or fewer threads.")
