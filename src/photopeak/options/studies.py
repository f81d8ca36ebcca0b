"""The options of the commands that run a whole chain."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from photopeak._core.errors import InputError, check_not_negative, check_positive
from photopeak.options.checks import one_of, whole
from photopeak.options.declaration import Option, Options
from photopeak.options.positioning import DEFAULT_METHOD, FEWEST_SIMULATED, METHODS, TrainingSource
from photopeak.options.shared import (
    DetectorArgument,
    Device,
    SchedulerAddress,
    Seed,
    Set,
    Threads,
    output_option,
    parse_settings,
)

if TYPE_CHECKING:
    from photopeak.detector.model import DetectorLike


def _parse_variations(variations: list[str]) -> dict[str, list[Any]]:
    parsed: dict[str, list[Any]] = {}
    for variation in variations:
        key, _, text = (part.strip() for part in variation.partition("="))
        values = [value.strip() for value in re.split(r",(?![^\[]*\])", text)]  # commas within [ ] part no values
        if not key or key in parsed or not all(values):
            raise InputError(f"--vary {variation}: give each key once, as in crystal.thickness_mm=10,15,20.")
        parsed[key] = [parse_settings([f"{key}={value}"])[key] for value in values]
    return parsed


Afresh = Annotated[bool, Option("Start afresh. That deletes what an earlier run made in the folder, and nothing else.")]
Timed = Annotated[
    bool | None, Option("Also report the coincidence time resolution.", usual="if the description has [timing]")
]


@dataclass(frozen=True, eq=False, repr=False)
class RunOptions(Options):
    """Run the whole chain and write a report. Resumes."""

    study: Annotated[
        "DetectorLike",
        Option(
            "annpet, onchip, imager4pi, or a detector's TOML file.",
            words=str,
            is_argument=True,
            metavar="STUDY|DETECTOR",
        ),
    ]
    _: KW_ONLY
    output: Annotated[str | Path | None, output_option("The folder.", "NAME-run", is_required=False)] = None
    scale: Annotated[
        Any, Option("quick takes minutes and medium about an hour. full is the paper's, for a GPU.", words=str)
    ] = "quick"
    minutes: Annotated[
        float | None, Option("Of training, for each of the chain's own networks.", check_positive, usual="the scale's")
    ] = None
    timing: Annotated[
        bool | None,
        Option("Also report the coincidence time resolution.", usual="at 511 keV, if the timing constants are known"),
    ] = None
    set: Set = None
    seed: Seed = 0
    threads: Threads = None
    device: Device = "auto"
    force: Afresh = False


@dataclass(frozen=True, eq=False, repr=False)
class SweepOptions(Options):
    """Compare designs or methods, as a table and plots. Resumes."""

    detector: DetectorArgument
    vary: Annotated[
        Mapping[str, Sequence[Any] | str],
        Option(
            "A detector parameter; or method, examples, minutes, or faces (back+left, all or each). Repeats.",
            words=list[str],
            parse=_parse_variations,
            metavar="KEY=A,B,C",
        ),
    ]
    _: KW_ONLY
    output: Annotated[str | Path | None, output_option("The folder.", "NAME-sweep", is_required=False)] = None
    method: Annotated[str, Option("As in `train`.", one_of(METHODS))] = DEFAULT_METHOD
    source: TrainingSource = None
    minutes: Annotated[float, Option("Of training, for each point.", check_positive)] = 1.0
    examples: Annotated[int, Option("Events to train on.", whole(FEWEST_SIMULATED))] = 300_000
    test_events: Annotated[int, Option("Events to test on.", whole(100, 2_000_000))] = 20_000
    threshold_kev: Annotated[float | None, Option("The test's energy cut.", check_not_negative, "200 of 511 keV")] = (
        None
    )
    timing: Timed = None
    image: Annotated[bool, Option("Also image a point source, if the source is a scanner's fov.")] = True
    set: Set = None
    seed: Seed = 0
    threads: Threads = None
    device: Device = "auto"
    scheduler: SchedulerAddress = None
    force: Afresh = False
