"""The commands that turn light patterns into positions."""

import re
from pathlib import Path
from typing import Annotated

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
    SchedulerAddress,
    Seed,
    Set,
    Threads,
    parse_settings,
)
from photopeak.cli.printing import print_made

commands = typer.Typer()

Map = Annotated[Path | None, Option(help="A channel map: a table with the columns channel, module and sensor.")]
Positions = Annotated[
    Path | None, Option(help="A table of each file's beam position.  [default: from names such as x-12.5_z3]")
]


@commands.command()
def convert(
    inputs: Annotated[list[Path], Argument(help="Files, or a folder of them. They are joined.")],
    output: Output,
    map: Map = None,
    gains: Annotated[Path | None, Option(help="A table with the columns channel, gain and pedestal.")] = None,
    positions: Positions = None,
    detector: DetectorOption = None,
    module: Annotated[int | None, Option(help="The module that all the events are of.")] = None,
    axes: Annotated[str | None, Option(help="The module's axes for the labels' x, y and z, such as x,-z.")] = None,
    stage_offset_mm: Annotated[
        tuple[float, float, float] | None, Option(metavar="X Y Z", help="Taken from the labels, after --axes.")
    ] = None,
    group_ns: Annotated[float, Option(help="Hits without event numbers are one event until a gap this long.")] = 20.0,
    coincidence_ns: Annotated[float | None, Option(help="Events this close in time get one event_id.")] = None,
    pairs: Annotated[bool, Option("--pairs", help="Make lines of the positions that share an event_id.")] = False,
    threshold_kev: Annotated[float, Option(help="The least energy at each end of such a line.")] = 200.0,
    tree: Annotated[str | None, Option(help="The tree to read, if a ROOT file has several of a kind.")] = None,
    pixel_mm: Annotated[float, Option(help="The size of PETSIRD's virtual pixels.")] = 1.0,
    set: Set = None,
    json: Json = False,
    force: Force = False,
) -> None:
    """Read and write other people's formats."""
    made = photopeak.convert(
        *inputs,
        output=output,
        map=map,
        gains=gains,
        positions=positions,
        detector=detector,
        module=module,
        axes=axes,
        stage_offset_mm=stage_offset_mm,
        group_ns=group_ns,
        coincidence_ns=coincidence_ns,
        pairs=pairs,
        threshold_kev=threshold_kev,
        tree=tree,
        pixel_mm=pixel_mm,
        set=parse_settings(set),
        force=force,
    )
    print_made(made, output, json)


@commands.command()
def train(
    detector: DetectorName,
    output: Annotated[Path, Option("--output", "-o", help="A .safetensors file.")],
    events: Annotated[
        list[Path] | None,
        Argument(help="Labelled patterns, such as a beam scan. Without any, events come from the simulator."),
    ] = None,
    method: Annotated[
        str,
        Option(
            help="network; com, centroid, knn or ml; drcnn5, drcnn10, drcnn20 or drcnn10_plain; or with timm resnet18, "
            "resnet50, resnet101, convnext_tiny, convnext_base, convnext_large, efficientnet_b0, _b4 or _b7."
        ),
    ] = "network",
    source: Annotated[str | None, Option(help=f"{SOURCES}  [default: fov, or beam if there is none]")] = None,
    flood: Annotated[
        list[Path] | None,
        Option(help="Measured events without labels. They calibrate their modules, and fit the simulator. Repeats."),
    ] = None,
    map: Map = None,
    positions: Positions = None,
    photopeak_kev: Annotated[float, Option(help="The energy of the measured events' photopeak.")] = 511.0,
    window_kev: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="The measured events to train on.  [default: 0.39 to 1.25 photopeaks]"),
    ] = None,
    beam_mm: Annotated[float, Option(help="The width of the beam that the labels stand for.")] = 1.0,
    stage_offset_mm: Annotated[
        tuple[float, float, float] | None,
        Option(metavar="X Y Z", help="The labels less the module's coordinates.  [default: fitted]"),
    ] = None,
    faces: Annotated[str | None, Option(help="Read only these faces, such as back,left,right.  [default: all]")] = None,
    minutes: Annotated[float, Option(help="The time to spend, simulation included.")] = 4.0,
    examples: Annotated[
        int | None, Option(help="Simulate only so many events.  [default: fresh ones throughout]")
    ] = None,
    steps: Annotated[int | None, Option(help="End a network's training after so many, if the time lasts.")] = None,
    optics: Annotated[str, Option(help="trace, table, or auto: the table if there is time to build it.")] = "auto",
    set: Set = None,
    seed: Seed = 0,
    threads: Threads = None,
    device: Device = "auto",
    json: Json = False,
    force: Force = False,
) -> None:
    """Train a model that positions events. Resumes."""
    made = photopeak.train(
        detector,
        *events or (),
        method=method,
        source=source,
        flood=[*flood] if flood else None,
        map=map,
        positions=positions,
        photopeak_kev=photopeak_kev,
        window_kev=window_kev,
        beam_mm=beam_mm,
        stage_offset_mm=stage_offset_mm,
        faces=re.split("[,+] *", faces) if faces else None,
        minutes=minutes,
        examples=examples,
        steps=steps,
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
    events: Annotated[Path, Argument(help="Light patterns or a hit list, in any format that `convert` reads.")],
    output: Output,
    map: Map = None,
    pairs: Annotated[
        bool | None,
        Option(help="Write lines, or one position per event.  [default: lines if events are paired]"),
    ] = None,
    threshold_kev: Annotated[float, Option(help="The least energy at each end of a line.")] = 200.0,
    window_kev: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="Events outside it get no position and make no line."),
    ] = None,
    threads: Threads = None,
    device: Device = "auto",
    scheduler: SchedulerAddress = None,
    json: Json = False,
    force: Force = False,
) -> None:
    """Estimate positions, or lines of response."""
    made = photopeak.position(
        model,
        events,
        output=output,
        map=map,
        pairs=pairs,
        threshold_kev=threshold_kev,
        window_kev=window_kev,
        threads=threads,
        device=device,
        scheduler=scheduler,
        force=force,
    )
    print_made(made, output, json)
