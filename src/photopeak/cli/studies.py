"""The command that runs a whole chain."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import photopeak
from photopeak.cli.options import (
    Device,
    Force,
    Json,
    Seed,
    Set,
    Threads,
    parse_settings,
)
from photopeak.cli.printing import print_result

commands = typer.Typer()


@commands.command()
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
