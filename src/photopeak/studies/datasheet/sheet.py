"""The whole datasheet, as plain data."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import photopeak
from photopeak._core.files import write_text
from photopeak._core.plain import plain
from photopeak.data.events import Events
from photopeak.data.lines import Lines
from photopeak.detector.nominal import nominal_constants
from photopeak.detector.parts import Mask
from photopeak.metrics.position_error import miss_distances
from photopeak.studies.chain import Chain
from photopeak.studies.datasheet import resolutions, system
from photopeak.studies.datasheet.assumptions import beam_assumption, counting_assumptions, light_assumptions
from photopeak.studies.datasheet.bench import Bench
from photopeak.studies.datasheet.counting import Counter
from photopeak.studies.datasheet.entry import Entry
from photopeak.workflows.files import obtain

DATASHEET, SPECTRUM = "datasheet.json", "datasheet-spectrum.png"
_COUNTED_PER_TEST_EVENT = 2


def write_datasheet(output: Path, bench: Bench, entries: list[Entry], assumed: list[str], is_timed: bool) -> None:
    sheet = {
        "entries": [vars(entry) for entry in entries],
        "assumed": assumed + counting_assumptions(bench),
        "nominal": nominal_constants(bench.detector, is_timed),
    }
    write_text(output, json.dumps(plain(sheet)))


def headline(sheet: Mapping[str, Any]) -> dict[str, float]:
    """The figures that were measured, by their keys."""
    return {entry["key"]: entry["value"] for entry in sheet["entries"] if entry["error"] is not None}


def measure_datasheet(
    bench: Bench, chain: Chain, timing: Mapping[str, Any] | None, why_untimed: str, output: Path
) -> None:
    """From the files of a finished chain, and its section on `timing` if it has one."""
    folder, positions, examples = chain.space.folder, None, None
    if bench.has_one_sensor:
        entries = resolutions.without_positions(bench)
    else:
        positions = obtain(folder / "network-positions.h5", Events).read(slice(None))
        examples = photopeak.load(chain.model("network", "beam")).info["examples"]
        entries = resolutions.position_entries(bench, positions)
    if bench.collimators:
        entries.append(system.collimated_entry(bench, chain))
    elif chain.points_mm:
        ends = obtain(folder / "network-lines.h5", Lines)["endpoints"]
        entries.append(system.line_entry(miss_distances(ends, np.array(chain.points_mm)).min(axis=0)))
    energy = resolutions.energy_entry(bench, obtain(folder / "beam-events.h5", Events), positions, folder / SPECTRUM)
    entries += [energy, resolutions.time_entry(timing, why_untimed)]

    events = _COUNTED_PER_TEST_EVENT * chain.scale.test_events
    counter = Counter(bench, (energy.value or 0) / 100, events, chain.seed, chain.threads)
    has_mask = any(isinstance(part.holes, Mask) for part in bench.collimators)
    entries += [counter.efficiency(), *counter.entries(far=has_mask)]
    assumed = [beam_assumption(bench, examples), *light_assumptions(bench)]
    write_datasheet(output, bench, entries, assumed, timing is not None)
