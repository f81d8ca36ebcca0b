"""The commands that turn light patterns into positions."""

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
    Seed,
    Set,
    Threads,
    parse_settings,
)
from photopeak.cli.printing import print_made

commands = typer.Typer()


@commands.command()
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
    print_made(made, output, json)


@commands.command()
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
    print_made(made, output, json)
