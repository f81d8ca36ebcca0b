"""The options of the commands that describe and simulate a detector."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from photopeak._core.errors import InputError, check_count, check_positive
from photopeak.options.checks import check_point, one_of
from photopeak.options.declaration import Option, Options
from photopeak.options.shared import (
    SOURCES,
    DetectorArgument,
    Device,
    Force,
    SchedulerAddress,
    Seed,
    Set,
    TableOutput,
    Threads,
    input_option,
    output_option,
)

if TYPE_CHECKING:
    from photopeak.detector.sources import SourceLike

DEFAULT_EVENTS = 10_000
OPTICS = ("trace", "table", "none")


@dataclass(frozen=True, eq=False, repr=False)
class NewOptions(Options):
    """Write a commented description to edit."""

    preset: Annotated[str, Option("The preset to start from, such as annpet.", is_argument=True)]
    output: Annotated[str | Path | None, output_option("A .toml file.", "print", is_required=False)] = None
    _: KW_ONLY
    force: Force = False


@dataclass(frozen=True, eq=False, repr=False)
class ShowOptions(Options):
    """Summarise and draw a detector or a file."""

    subject: Annotated[
        Any, input_option("A detector, or any of our files.", words=str, is_argument=True, metavar="DETECTOR|FILE")
    ]
    _: KW_ONLY
    output: Annotated[
        str | Path | None, output_option("A .png, .pdf or .svg file.", "in the cache folder", is_required=False)
    ] = None
    panorama: Annotated[str | Path | None, input_option("Draw a sky map over this equirectangular picture.")] = None
    set: Set = None
    force: Force = False


@dataclass(frozen=True, eq=False, repr=False)
class FlashOptions(Options):
    """Trace light from one point, before the PDE."""

    detector: DetectorArgument
    at: Annotated[
        Sequence[float],
        Option("In mm, in the module's frame.", check_point, words=tuple[float, float, float], metavar="X Y Z"),
    ]
    photons: Annotated[int, Option("How many to trace.", check_count)] = 1_000_000
    _: KW_ONLY
    set: Set = None
    seed: Seed = 0
    threads: Threads = None
    device: Device = "auto"


@dataclass(frozen=True, eq=False, repr=False)
class SimulateOptions(Options):
    """Simulate gamma rays and their light. Resumes."""

    detector: DetectorArgument
    source: Annotated["SourceLike", Option(SOURCES, words=str)] = "beam"
    events: Annotated[int | None, Option("How many to store.", check_count, usual=str(DEFAULT_EVENTS))] = None
    _: KW_ONLY
    optics: Annotated[
        str, Option("trace follows every photon; table is 15 times faster; none gives truth only.", one_of(OPTICS))
    ] = "trace"
    isotope: Annotated[str | None, Option("Replace what the source emits, such as F-18 or Cs-137.")] = None
    activity_bq: Annotated[float | None, Option("Gives events times, pile-up, dead time and randoms.")] = None
    seconds: Annotated[float | None, Option("End after this much of the source's time.", check_positive)] = None
    timing: Annotated[bool, Option("Also give each channel its time stamp.")] = False
    waveforms: Annotated[
        str | Path | None, Option("With --timing: write the pulses of the first events to this .npz.", words=Path)
    ] = None
    output: TableOutput = None
    set: Set = None
    seed: Seed = 0
    threads: Threads = None
    device: Device = "auto"
    scheduler: SchedulerAddress = None
    force: Force = False

    def check_together(self) -> None:
        if self.timing and self.optics == "none":
            raise InputError("timing: stamps come from light, and --optics none makes none. Use trace or table.")
        if self.waveforms is not None and not self.timing:
            raise InputError("waveforms: only timed events have them. Add --timing.")
