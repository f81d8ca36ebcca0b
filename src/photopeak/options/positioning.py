"""The options of the commands that turn light patterns into positions."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from photopeak._core.errors import InputError, check_choice, check_count, check_not_negative, check_positive
from photopeak.options.checks import check_point, check_window, one_of, whole
from photopeak.options.declaration import Option, Options
from photopeak.options.shared import (
    SOURCES,
    THRESHOLD_KEV,
    DetectorArgument,
    Device,
    Force,
    Map,
    OtherDetector,
    Positions,
    SchedulerAddress,
    Seed,
    Set,
    TableOutput,
    Threads,
    input_option,
    output_option,
)

if TYPE_CHECKING:
    from photopeak.data.table import TableLike
    from photopeak.detector.sources import SourceLike

DEFAULT_METHOD, OWN_METHOD = "network", "own"  # the second is what a file calls a user's network
CLASSICAL_METHODS = ("com", "centroid", "knn", "ml")
DR_CNNS = ("drcnn5", "drcnn10", "drcnn20", "drcnn10_plain")
TIMM_NETWORKS = (
    *(f"resnet{layers}" for layers in (18, 50, 101)),
    *(f"convnext_{size}" for size in ("tiny", "base", "large")),
    *(f"efficientnet_b{size}" for size in (0, 4, 7)),
)
METHODS = (DEFAULT_METHOD, *CLASSICAL_METHODS, *DR_CNNS, *TIMM_NETWORKS)
TIME_METHODS = (DEFAULT_METHOD, "first", "weighted")
_SIZES, _RECIPES = ("auto", "small"), ("fast", "paper")
FEWEST_SIMULATED = 1000  # events to train on
GROUP_NS, PIXEL_MM = 20.0, 1.0


def _check_method(name: str, method: Any) -> None:
    if isinstance(method, str):
        return check_choice(name, method, METHODS)
    from torch import nn

    if not isinstance(method, nn.Module):
        raise InputError(f"{name} is a {type(method).__name__}. Give a method's name, or a torch.nn.Module.")


def _parse_places(places: list[str]) -> list[list[float]]:
    try:
        return [[float(number) for number in place.split(",")] for place in places]
    except ValueError:
        raise InputError(f"--at {' '.join(places)}: write each place like 5,0,-2.5, in mm.") from None


def _listed(tables: "TableLike | list[TableLike] | None") -> "list[TableLike]":
    if tables is None:
        return []
    return list(tables) if isinstance(tables, list | tuple) else [tables]


def _window(help: str, usual: str | None = None) -> Option:
    return Option(help, check_window, usual, metavar="LOW HIGH")


def _offset(help: str, usual: str | None = None) -> Option:
    return Option(help, check_point, usual, words=tuple[float, float, float], metavar="X Y Z")


TrainingSource = Annotated["SourceLike | None", Option(SOURCES, usual="fov, or beam if there is none", words=str)]
Threshold = Annotated[float, Option("The least energy at each end of a line.", check_not_negative)]


@dataclass(frozen=True, eq=False, repr=False)
class ConvertOptions(Options):
    """Read and write other people's formats."""

    inputs: Annotated[
        tuple[Any, ...],
        input_option(
            "Files, or a folder of them. They are joined.",
            words=list[Path],
            is_argument=True,
            is_variadic=True,
            is_required=True,
        ),
    ] = ()
    _: KW_ONLY
    output: TableOutput = None
    map: Map = None
    gains: Annotated[str | Path | None, input_option("A table with the columns channel, gain and pedestal.")] = None
    positions: Positions = None
    detector: OtherDetector = None
    module: Annotated[
        int | None, Option("The module that all the events are of, or whose model is exported.", whole(least=0))
    ] = None
    axes: Annotated[str | None, Option("The module's axes for the labels' x, y and z, such as x,-z.")] = None
    stage_offset_mm: Annotated[Sequence[float] | None, _offset("Taken from the labels, after --axes.")] = None
    group_ns: Annotated[
        float, Option("Hits without event numbers are one event until a gap this long.", check_positive)
    ] = GROUP_NS
    coincidence_ns: Annotated[
        float | None,
        Option("An event opens a window this long, and those within it share its event_id.", check_positive),
    ] = None
    pairs: Annotated[bool, Option("Make lines of the positions that share an event_id.")] = False
    threshold_kev: Threshold = THRESHOLD_KEV
    tof_fwhm_ps: Annotated[
        float | None, Option("The width of the times of flight, for lines that have none.", check_positive)
    ] = None
    int8: Annotated[bool, Option("For a model that goes to .onnx: store its weights in one byte each.")] = False
    tree: Annotated[str | None, Option("The tree to read, if a ROOT file has several of a kind.")] = None
    pixel_mm: Annotated[float, Option("The size of PETSIRD's and CASToR's virtual pixels.", check_positive)] = PIXEL_MM
    set: Set = None
    force: Force = False

    @property
    def is_export(self) -> bool:
        return str(self.output).lower().endswith(".onnx")

    def check_together(self) -> None:
        if not self.inputs:
            raise InputError("convert has no input. Give files, or a folder.")
        if self.int8 and not self.is_export:
            raise InputError("int8: that is for a model that goes to .onnx. Leave it out.")
        if self.is_export and len(self.inputs) > 1:
            raise InputError(f"{self.output} can hold one model. Give only that.")
        if self.set and self.detector is None:
            raise InputError("--set changes a detector. Give one with --detector.")


@dataclass(frozen=True, eq=False, repr=False)
class TrainOptions(Options):
    """Train a model that positions events. Resumes."""

    detector: DetectorArgument
    events: Annotated[
        "tuple[TableLike, ...]",
        input_option(
            "Labelled patterns, such as a beam scan. Without any, events come from the simulator.",
            words=list[Path],
            is_argument=True,
            is_variadic=True,
        ),
    ] = ()
    _: KW_ONLY
    method: Annotated[
        Any,
        Option(
            f"{', '.join((DEFAULT_METHOD, *CLASSICAL_METHODS, *DR_CNNS))}; or with timm {', '.join(TIMM_NETWORKS)}.",
            _check_method,
            words=str,
        ),
    ] = DEFAULT_METHOD
    source: TrainingSource = None
    flood: Annotated[
        "TableLike | list[TableLike] | None",
        input_option(
            "Measured events without labels. They calibrate their modules, and fit the simulator. Repeats.",
            words=list[Path],
        ),
    ] = None
    map: Map = None
    positions: Positions = None
    photopeak_kev: Annotated[float, Option("The energy of the measured events' photopeak.", check_positive)] = 511.0
    window_kev: Annotated[
        tuple[float, float] | None, _window("The measured events to train on.", "0.39 to 1.25 photopeaks")
    ] = None
    beam_mm: Annotated[float, Option("The width of the beam that the labels stand for.", check_not_negative)] = 1.0
    stage_offset_mm: Annotated[
        Sequence[float] | None, _offset("The labels less the module's coordinates.", "fitted")
    ] = None
    faces: Annotated[
        Sequence[str] | None,
        Option(
            "Read only these faces, such as back,left,right.", usual="all", words=str, parse=re.compile("[,+] *").split
        ),
    ] = None
    timing: Annotated[
        bool | None, Option("Also learn each event's time.", usual="if the events have stamps and true times")
    ] = None
    time_method: Annotated[
        str,
        Option(
            "network; first: the earliest stamp; weighted: a mean of stamps, by their charge.", one_of(TIME_METHODS)
        ),
    ] = DEFAULT_METHOD
    coincidences: Annotated[
        "TableLike | list[TableLike] | None",
        input_option(
            "Paired events of a point source, with stamps. They calibrate the timing. Repeats.", words=list[Path]
        ),
    ] = None
    at: Annotated[
        Sequence[Sequence[float]] | None,
        Option(
            "Where the source stood for each --coincidences, in mm in the scanner's frame. Repeats.",
            words=list[str],
            parse=_parse_places,
            metavar="X,Y,Z",
        ),
    ] = None
    positioning: Annotated[Any, input_option("A model whose positioning to keep. Only the timing is trained.")] = None
    size: Annotated[
        str, Option("Of the default network: auto grows with the time; small is for online use.", one_of(_SIZES))
    ] = "auto"
    recipe: Annotated[
        str, Option("How a paper's network learns: fast, or with the paper's own settings.", one_of(_RECIPES))
    ] = "fast"
    minutes: Annotated[float, Option("The time to spend, simulation included.", check_positive)] = 4.0
    examples: Annotated[
        int | None, Option("Simulate only so many events.", whole(FEWEST_SIMULATED), "fresh ones throughout")
    ] = None
    steps: Annotated[int | None, Option("End a network's training after so many, if the time lasts.", check_count)] = (
        None
    )
    optics: Annotated[
        str,
        Option("trace, table, or auto: the table if there is time to build it.", one_of(("auto", "trace", "table"))),
    ] = "auto"
    output: Annotated[str | Path | None, output_option("A .safetensors file.")] = None
    set: Set = None
    seed: Seed = 0
    threads: Threads = None
    device: Device = "auto"
    force: Force = False

    @property
    def floods(self) -> "list[TableLike]":
        return _listed(self.flood)

    @property
    def point_source_runs(self) -> "list[TableLike]":
        return _listed(self.coincidences)

    @property
    def asks_for_timing(self) -> bool:
        implied = self.point_source_runs or self.positioning is not None or self.time_method != DEFAULT_METHOD
        return bool(self.timing or implied)

    def check_together(self) -> None:
        if self.size != "auto" and self.method != DEFAULT_METHOD:
            raise InputError("size: only the default network has sizes. Leave it out, or --method.")
        if self.recipe != "fast" and self.method not in (*DR_CNNS, *TIMM_NETWORKS):
            raise InputError("recipe: that is for the papers' networks. Choose one with --method, or leave it out.")
        if self.examples and (self.events or self.floods):
            raise InputError("examples: that counts simulated events, and these come from files. Leave it out.")
        if self.timing is False and self.asks_for_timing:
            raise InputError("--no-timing contradicts --coincidences, --positioning and --time-method. Leave it out.")
        if self.positioning is not None and self.floods:
            raise InputError("flood: it calibrates the positioning, which --positioning keeps. Leave one out.")
        if self.at is not None and len(self.at) != len(self.point_source_runs):
            raise InputError("at: give one place for each of the --coincidences, in the same order.")
        for place in self.at if self.at is not None else ():
            check_point("at", place)


@dataclass(frozen=True, eq=False, repr=False)
class PositionOptions(Options):
    """Estimate positions, or lines of response."""

    model: Annotated[Any, input_option("From `photopeak train`.", is_argument=True)]
    events: Annotated[
        "TableLike", input_option("Light patterns or a hit list, in any format that `convert` reads.", is_argument=True)
    ]
    _: KW_ONLY
    output: TableOutput = None
    map: Map = None
    pairs: Annotated[
        bool | None, Option("Write lines, or one position per event.", usual="lines if events are paired")
    ] = None
    threshold_kev: Threshold = THRESHOLD_KEV
    window_kev: Annotated[
        tuple[float, float] | None, _window("Events outside it get no position and make no line.")
    ] = None
    threads: Threads = None
    device: Device = "auto"
    scheduler: SchedulerAddress = None
    force: Force = False
