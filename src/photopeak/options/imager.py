"""The options of the commands that scan and calibrate a direction-finding imager."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from photopeak._core.errors import InputError, check_count, check_positive
from photopeak.options.checks import are_numbers, check_direction, one_of, unless_none, whole, within
from photopeak.options.declaration import Option, Options
from photopeak.options.positioning import GROUP_NS
from photopeak.options.shared import (
    DetectorArgument,
    Device,
    Force,
    Map,
    OtherDetector,
    RecordOutput,
    SchedulerAddress,
    Seed,
    Set,
    Threads,
    input_option,
)

if TYPE_CHECKING:
    from photopeak.data.scan import RecordLike

FALSE_ALARM = 0.01
NETWORKS = ("unet", "resunet")
METHODS = ("lowrank", "raw", "spline", "gaussian", *NETWORKS)


def _parse_directions(texts: list[str]) -> list[tuple[float, float]]:
    directions = []
    for text in texts:
        try:
            theta, phi = map(float, text.split(","))
        except ValueError:
            raise InputError(f"--at {text}: write it as THETA,PHI in degrees, such as 35,127.") from None
        directions.append((theta, phi))
    return directions


def _check_directions(name: str, value: Any) -> None:
    is_several = isinstance(value, Collection) and len(value) and not are_numbers(value, 2)
    for direction in value if is_several else [value]:
        check_direction(name, direction)


def _check_epochs(name: str, value: Any) -> None:
    for count in value if isinstance(value, Sequence) and value else [value]:
        check_count(name, count)


@dataclass(frozen=True, eq=False, repr=False)
class ScanOptions(Options):
    """Simulate an imager's calibration scan."""

    detector: DetectorArgument
    source: Annotated[str, Option("An isotope, such as Tc-99m.")] = "Cs-137"
    seconds: Annotated[float, Option("In each direction.", within(1e-12, 1e6))] = 15.0
    _: KW_ONLY
    unit: Annotated[int, Option("Which manufactured copy; 0 is the design itself.", whole(least=0))] = 0
    at: Annotated[
        Sequence[tuple[float, float]] | None,
        Option(
            "Measure a source there, in degrees, in place of the grid. Repeats.",
            _check_directions,
            words=list[str],
            parse=_parse_directions,
            metavar="THETA,PHI",
        ),
    ] = None
    step_deg: Annotated[float, Option("Of the grid.", check_positive)] = 10.0
    theta_max_deg: Annotated[float, Option("90 scans a hemisphere, and 180 the sphere.", check_positive)] = 90.0
    truth_noise: Annotated[
        float,
        Option(
            "The cached response's own noise, in 15 s scans'. Twice as much takes a quarter of the time.",
            within(0.05, 100),
        ),
    ] = 0.285
    truth: Annotated[str | Path | None, Option("Also write the unit's expected response to this file.", words=Path)] = (
        None
    )
    output: RecordOutput = None
    set: Set = None
    seed: Seed = 0
    threads: Threads = None
    scheduler: SchedulerAddress = None
    force: Force = False

    def check_together(self) -> None:
        if self.at is not None and self.truth is not None:
            raise InputError(
                "truth: directions given with --at are transported directly, and have none. Leave one out."
            )
        steps = 360 / self.step_deg
        is_grid = 1 <= self.step_deg <= self.theta_max_deg <= 180 and abs(steps - round(steps)) < 1e-6
        if self.at is None and not is_grid:
            raise InputError("Give a step_deg of 1 or more that divides 360, and a theta_max_deg from there to 180.")


@dataclass(frozen=True, eq=False, repr=False)
class CalibrateOptions(Options):
    """Make a system matrix from a scan."""

    scan: Annotated[
        "RecordLike",
        input_option("An .h5, .npz or .mat file, or a folder with a file for each direction.", is_argument=True),
    ]
    reference: Annotated["RecordLike | None", input_option("A long scan of another unit of the same design.")] = None
    _: KW_ONLY
    method: Annotated[
        str | None,
        Option("lowrank; raw; or the paper's spline, gaussian, unet or resunet.", one_of(METHODS), "lowrank"),
    ] = None
    output: RecordOutput = None
    denoiser: Annotated[Any, input_option("Use these trained networks.")] = None
    save_denoiser: Annotated[
        str | Path | None, Option("Keep the trained networks, in a .safetensors file.", words=Path)
    ] = None
    pixel_deg: Annotated[float, Option("Of the images that the paper's methods work on.", within(0.1))] = 1.0
    width: Annotated[int, Option("Feature maps in a network's first stack.", whole(4, 128))] = 8
    epochs: Annotated[int | Sequence[int], Option("The most for each group's network.", _check_epochs, words=int)] = 150
    learning_rate: Annotated[float, Option("Adam's at the start.", check_positive)] = 1e-4
    minutes: Annotated[
        float | None, Option("The most time for training the networks.", unless_none(check_positive))
    ] = 10.0
    seed: Seed = 0
    threads: Threads = None
    device: Device = "auto"
    force: Force = False

    def check_together(self) -> None:
        is_trained = self.reference is not None or self.save_denoiser
        if (self.save_denoiser and self.method not in NETWORKS) or (self.denoiser is not None and is_trained):
            raise InputError(
                "A denoiser is either trained, by --method unet or resunet with --reference, or given alone."
            )


def check_false_alarm(name: str, value: Any) -> None:
    within(1e-12, 0.2)(name, value)


def _check_window(name: str, value: Any) -> None:
    if not (are_numbers(value, 2) and 0 <= value[0] < value[1]):
        raise InputError(f"{name} is {value!r}. Give its lower and then its upper limit.")


@dataclass(frozen=True, eq=False, repr=False)
class HistogramOptions(Options):
    """Count an imager's raw events into a scan or a measurement."""

    inputs: Annotated[
        tuple[Any, ...],
        input_option(
            "Hit lists or events: files, or a folder of them.",
            words=list[Path],
            is_argument=True,
            is_variadic=True,
            is_required=True,
        ),
    ] = ()
    _: KW_ONLY
    isotope: Annotated[
        str | Sequence[str],
        Option(
            "Whose line to count. Repeats, for a file each; the first calibrates the pixels.",
            words=list[str],
            is_required=True,
        ),
    ] = ()
    output: RecordOutput = None
    stage: Annotated[
        str | Path | None, input_option("A table of start_s, stop_s, theta_deg and phi_deg. It makes a scan.")
    ] = None
    clock_offset_s: Annotated[float, Option("The stage's time minus the events'.", within(-1e12, 1e12))] = 0.0
    pixels: Annotated[str | Path | None, input_option("Use this calibration of the pixels.")] = None
    save_pixels: Annotated[
        str | Path | None, Option("Keep the calibration of the pixels, in an .npz file.", words=Path)
    ] = None
    detector: OtherDetector = None
    map: Map = None
    ends: Annotated[
        int | None, Option("Without a detector: 2 if the second half of the channels are far ends.", whole(1, 2), "1")
    ] = None
    depths: Annotated[int | None, Option("Bins along a bar.", whole(1, 100), "5")] = None
    window_kev: Annotated[
        Sequence[float] | None,
        Option(
            "The energies to count.", _check_window, "the line +-20%", words=tuple[float, float], metavar="LOW HIGH"
        ),
    ] = None
    seconds: Annotated[
        float | None, Option("Of a measurement.", check_positive, "from its first event to its last")
    ] = None
    dead_time_ns: Annotated[
        float | None, Option("After each event. It is taken from the exposures.", within(0, 1e9), "from their gaps")
    ] = None
    activity_bq: Annotated[float | None, Option("Of a scan's source, at its start.", check_positive)] = None
    group_ns: Annotated[
        float, Option("Hits without event numbers are one event until a gap this long.", check_positive)
    ] = GROUP_NS
    threads: Threads = None
    force: Force = False

    @property
    def isotopes(self) -> list[str]:
        return [self.isotope] if isinstance(self.isotope, str) else list(dict.fromkeys(self.isotope))

    def check_together(self) -> None:
        if not self.inputs or (len(self.inputs) > 1 and not all(isinstance(x, str | Path) for x in self.inputs)):
            raise InputError("Give files of events, or one object that holds them.")
        if not self.isotopes:
            raise InputError("isotope: give the one whose line is to be counted, such as Cs-137.")
        if len(self.isotopes) > 1 and (self.window_kev or self.activity_bq):
            raise InputError("window_kev and activity_bq are of one isotope. Run once for each.")
        if self.pixels is not None and (self.save_pixels or self.ends or self.depths):
            raise InputError("The file of pixels has its own ends and depths. Leave those and save_pixels out.")
        if self.detector is not None and self.ends:
            raise InputError("ends: the detector says how many. Leave one of them out.")
        if self.stage is not None and self.seconds:
            raise InputError("seconds: the stage's log gives a scan's exposures. Leave it out.")
