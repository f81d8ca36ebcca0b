"""Options that several commands have."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from photopeak._core.errors import InputError
from photopeak.options.checks import one_of, whole
from photopeak.options.declaration import Option

if TYPE_CHECKING:
    from photopeak._core.cluster import Scheduler
    from photopeak.detector.model import DetectorLike, Settings

THRESHOLD_KEV = 200.0  # the usual lower energy cut in PET
SOURCES = (
    "beam, pencil, flood, parallel, fov, rods, background, point:X,Y,Z, nu4-point:X,Y,Z, nu4-iq, an isotope, "
    "a TOML file, or one of the description's [sources]."
)


def parse_settings(settings: list[str]) -> dict[str, Any]:
    """Values are read as TOML, and as text where they are not TOML, so that names need no quotes."""
    parsed = {}
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not (key and equals):
            raise InputError(f"--set {setting}: write it as KEY=VALUE, such as sensor.pde=0.4.")
        try:
            parsed[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            parsed[key] = text
    return parsed


def input_option(help: str, words: Any = Path, **more: Any) -> Option:
    """A file. In Python, most also take what such a file holds."""
    return Option(help, is_input=True, words=words, **more)


def output_option(help: str, usual: str | None = None, is_required: bool = True) -> Option:
    return Option(help, usual=usual, words=Path, is_required=is_required)


DetectorArgument = Annotated[
    "DetectorLike", Option("A preset's name, or a TOML file.", words=str, is_argument=True, metavar="DETECTOR")
]
OtherDetector = Annotated[
    "DetectorLike | None",
    Option("A preset's name or a TOML file, if the input does not carry its detector.", words=str),
]
Set = Annotated[
    "Settings",
    Option(
        "Change a detector parameter, such as sensor.pde=0.4. Repeats.",
        words=list[str],
        parse=parse_settings,
        metavar="KEY=VALUE",
    ),
]
TableOutput = Annotated[str | Path | None, output_option("The file to write; its extension sets the format.")]
RecordOutput = Annotated[str | Path | None, output_option("An .h5, .npz or .mat file.")]
Map = Annotated[str | Path | None, input_option("A channel map: a table with the columns channel, module and sensor.")]
Positions = Annotated[
    str | Path | None, input_option("A table of each file's beam position.", usual="from names such as x-12.5_z3")
]
Seed = Annotated[
    int,
    Option(
        "The same seed gives the same result on any number of threads, unless time ends a training.",
        whole(0, 2**63 - 1),
    ),
]
Threads = Annotated[int | None, Option("How many cores to use.", whole(most=1024), usual="all")]
Device = Annotated[str, Option("auto, cpu or cuda. auto takes a GPU if there is one.", one_of(("auto", "cpu", "cuda")))]
SchedulerAddress = Annotated[
    "Scheduler", Option("Spread the work over a Dask scheduler's workers.", words=str, metavar="ADDRESS")
]
Force = Annotated[bool, Option("Replace an existing output.")]
