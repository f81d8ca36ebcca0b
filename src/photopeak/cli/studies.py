"""The commands that run a whole chain."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import photopeak
from photopeak._core.errors import InputError
from photopeak.cli.options import (
    SOURCES,
    DetectorName,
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
    study: Annotated[
        str, Argument(metavar="STUDY|DETECTOR", help="annpet, onchip, imager4pi, or a detector's TOML file.")
    ],
    output: Annotated[Path | None, Option("--output", "-o", help="The folder.  [default: NAME-run]")] = None,
    scale: Annotated[
        str, Option(help="quick takes minutes and medium about an hour. full is the paper's, for a GPU.")
    ] = "quick",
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


@commands.command()
def sweep(
    detector: DetectorName,
    vary: Annotated[
        list[str],
        Option(
            metavar="KEY=A,B,C",
            help="A detector parameter; or method, examples, minutes, or faces (back+left, all or each). Repeats.",
        ),
    ],
    output: Annotated[Path | None, Option("--output", "-o", help="The folder.  [default: NAME-sweep]")] = None,
    method: Annotated[str, Option(help="As in `train`.")] = "network",
    source: Annotated[str | None, Option(help=f"{SOURCES}  [default: fov, or beam if there is none]")] = None,
    minutes: Annotated[float, Option(help="Of training, for each point.")] = 1.0,
    examples: Annotated[int, Option(help="Events to train on.")] = 300_000,
    test_events: Annotated[int, Option(help="Events to test on.")] = 20_000,
    threshold_kev: Annotated[float | None, Option(help="The test's energy cut.  [default: 200 of 511 keV]")] = None,
    image: Annotated[bool, Option(help="Also image a point source, if the source is a scanner's fov.")] = True,
    set: Set = None,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = "auto",
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler to spread the points over.")
    ] = None,
    json: Json = False,
    force: Force = False,
) -> None:
    """Compare designs or methods, as a table and plots. Resumes."""
    results = photopeak.sweep(
        detector,
        _parse_variations(vary),
        output=output,
        method=method,
        source=source,
        minutes=minutes,
        examples=examples,
        test_events=test_events,
        threshold_kev=threshold_kev,
        image=image,
        set=parse_settings(set),
        seed=seed,
        threads=threads,
        device=device,
        scheduler=scheduler,
        force=force,
    )
    print_result(results if json else {name: results[name] for name in ("best", "table", "report")}, json)


def _parse_variations(variations: list[str]) -> dict[str, list[Any]]:
    parsed: dict[str, list[Any]] = {}
    for variation in variations:
        key, _, text = (part.strip() for part in variation.partition("="))
        values = [value.strip() for value in re.split(r",(?![^\[]*\])", text)]  # commas within [ ] part no values
        if not key or key in parsed or not all(values):
            raise InputError(f"--vary {variation}: give each key once, as in crystal.thickness_mm=10,15,20.")
        parsed[key] = [parse_settings([f"{key}={value}"])[key] for value in values]
    return parsed
