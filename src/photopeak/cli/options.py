"""Options that several commands share."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from photopeak._core.errors import InputError

DetectorName = Annotated[str, Argument(metavar="DETECTOR", help="A preset's name, or a TOML file.")]
DetectorOption = Annotated[
    str | None, Option(help="A preset's name or a TOML file, if the input does not carry its detector.")
]
Output = Annotated[Path, Option("--output", "-o", help="The file to write; its extension sets the format.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a detector parameter, such as sensor.pde=0.4. Repeats."),
]
Seed = Annotated[int, Option(help="The same seed gives the same events on any number of threads.")]
Threads = Annotated[int | None, Option(help="How many cores to use.  [default: all]")]
Device = Annotated[str, Option(help="auto, cpu or cuda. auto takes a GPU if there is one.")]
SchedulerAddress = Annotated[
    str | None, Option(metavar="ADDRESS", help="Spread the work over a Dask scheduler's workers.")
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Force = Annotated[bool, Option("--force", help="Replace an existing output.")]

SOURCES = (
    "beam, pencil, flood, parallel, fov, rods, background, point:X,Y,Z, nu4-point:X,Y,Z, nu4-iq, an isotope, "
    "a TOML file, or one of the description's [sources]."
)


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Values are read as TOML, and as text where they are not TOML, so that names need no quotes."""
    parsed = {}
    for setting in settings or []:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not (key and equals):
            raise InputError(f"--set {setting}: write it as KEY=VALUE, such as sensor.pde=0.4.")
        try:
            parsed[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            parsed[key] = text
    return parsed
