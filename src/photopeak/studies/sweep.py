"""The `sweep` command: every combination of some design choices, each simulated, trained and measured."""

import csv
import dataclasses
import hashlib
import io
import itertools
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import photopeak
from photopeak._core.cluster import connected, spread
from photopeak._core.code_hash import code_hash
from photopeak._core.errors import InputError, check_choice, check_count, check_positive
from photopeak._core.files import write_text
from photopeak._core.parallel import thread_count
from photopeak._core.plain import plain
from photopeak._core.progress import say
from photopeak.api.command import command
from photopeak.data.provenance import sign
from photopeak.detector.model import Detector, load_detector
from photopeak.detector.sources import SourceLike
from photopeak.options.positioning import FEWEST_SIMULATED, METHODS
from photopeak.options.studies import SweepOptions
from photopeak.positioning.windows import Windows
from photopeak.report.saving import save_figure
from photopeak.studies.design_point import DesignPoint, forget_events, measure_point
from photopeak.studies.workspace import Workspace
from photopeak.workflows.sources import build_simulator
from photopeak.workflows.training_events import default_source

_TRAINING_KEYS = ("method", "faces", "examples", "minutes")  # they share one simulation
_MOST_POINTS = 2000
_FILES = ["report.html", "results.json", "table.csv", "plots.png"]


@command(SweepOptions)
def sweep(options: SweepOptions) -> dict[str, Any]:
    """A design study. Returns what `results.json` holds: its `points` are the rows of `table.csv`.

    `vary` gives values for dotted keys of the description, or for `method`, `examples`, `minutes` or `faces`, which are
    the sensor faces that the model reads: "back+left", "all", or "each" for every set of them. Each point trains for
    `minutes` on `examples` events from `source`, and is tested on other events, traced photon by photon. Starting again
    resumes, and keeps the finished points if values were added. With `timing`, half of the minutes go to the times.
    """
    base, threads = load_detector(options.detector, options.set), thread_count(options.threads)
    defaults = {"method": options.method, "faces": "all", "examples": options.examples, "minutes": options.minutes}
    shared = {
        "test_events": options.test_events,
        "threshold_kev": options.threshold_kev,
        "image": options.image,
        "timing": _is_timed(options, base),
        "seed": int(options.seed),
        "device": options.device,
    }
    chosen = _combinations(base, options.vary, defaults, options.source, shared)
    folder = Path(options.output or f"{Path(base.name).name}-sweep")
    records = [folder / "points" / f"{_key(point)}.json" for _, point in chosen]
    settings = plain(shared | defaults | {"device": None, "detector": base.tables(), "source": options.source})
    space = Workspace(folder, settings, _FILES, options.force)
    records[0].parent.mkdir(exist_ok=True)

    waiting = [k for k, record in enumerate(records) if not space.has(record)]
    if done := len(records) - len(waiting):
        say(f"{done} of {len(records)} points are already done")
    with connected(options.scheduler) as client, ExitStack() as stack:
        stack.callback(forget_events)
        measure = partial(measure_point, threads=1 if client else threads)
        found = stack.enter_context(closing(spread(measure, (chosen[k][1] for k in waiting), 1, client)))
        for k, row in zip(waiting, found, strict=True):
            write_text(records[k], json.dumps(plain(row)))
            label = ", ".join(f"{key} = {value}" for key, value in chosen[k][0].items())
            say(f"Point {k + 1} of {len(chosen)}, {label}: {row['mae_mm']:.3f} mm")
    rows = [values | json.loads(record.read_text()) for (values, _), record in zip(chosen, records, strict=True)]
    return _report(space, base, list(options.vary), rows, settings)


def _is_timed(options: SweepOptions, base: Detector) -> bool:
    is_described = base.description.timing is not None or any(key.startswith("timing.") for key in options.vary)
    return is_described if options.timing is None else options.timing


def _combinations(
    base: Detector, vary: Mapping[str, Any], defaults: dict[str, Any], source: SourceLike | None, shared: dict[str, Any]
) -> list[tuple[dict[str, Any], DesignPoint]]:
    """Every point, checked before any is run, with those of one detector together."""
    lists: dict[str, list[Any]] = {
        key: [values] if isinstance(values, str) else list(values) for key, values in vary.items()
    }
    if not lists or not all(lists.values()):
        raise InputError("vary: give a key and its values, such as --vary crystal.thickness_mm=10,15,20.")
    physical = {key: values for key, values in lists.items() if key not in _TRAINING_KEYS}
    chosen = []
    for settings in _product(physical):
        described = _refitted(base, settings)
        own = source or default_source(described)
        simulator = build_simulator(described, own, "trace", shared["seed"], timing=shared["timing"]).fingerprint
        training = {key: values for key, values in lists.items() if key in _TRAINING_KEYS}
        if "faces" in training:
            training["faces"] = [name for given in training["faces"] for name in _face_sets(described, given)]
        for count in training.get("examples", [defaults["examples"]]):
            check_count("examples", count, least=FEWEST_SIMULATED)
        for choice in _product(training):
            options = defaults | choice
            check_choice("method", options["method"], METHODS)
            check_positive("minutes", options["minutes"])
            faces = None if options["faces"] == "all" else tuple(options["faces"].split("+"))
            Windows(described, faces=faces)
            options["faces"] = faces
            point = DesignPoint(described.tables(), own, simulator, **options | shared)
            chosen.append(({key: (settings | choice)[key] for key in lists}, point))
            if len(chosen) > _MOST_POINTS:
                raise InputError(
                    f"vary: that makes over {_MOST_POINTS:,} points, which is the limit. Give fewer values."
                )
    return chosen


def _product(lists: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(lists, plain(values), strict=True)) for values in itertools.product(*lists.values()))


def _refitted(base: Detector, settings: dict[str, Any]) -> Detector:
    """A fixed number of sensors would leave a larger face partly bare, and overhang a smaller one."""
    resizes = any(
        (key.startswith("crystal.") and key.endswith("_mm")) or key in ("sensor.pitch_mm", "sensor.part")
        for key in settings
    )
    is_fixed = base.description.sensor.grid and not any(key.startswith("sensor.grid") for key in settings)
    return load_detector(base, ({"sensor.grid": {}} if resizes and is_fixed else {}) | settings)


def _face_sets(detector: Detector, given: Any) -> list[str]:
    if given != "each":
        return ["+".join(map(str, given)) if isinstance(given, list | tuple) else str(given)]
    faces = [panel.face for panel in detector.readout.panels]
    return ["+".join(chosen) for count in range(len(faces)) for chosen in itertools.combinations(faces, count + 1)]


def _key(point: DesignPoint) -> str:
    settings = dataclasses.asdict(point) | {"device": None, "code": code_hash("photopeak.studies.design_point")}
    return hashlib.sha256(json.dumps(plain(settings), sort_keys=True).encode()).hexdigest()[:16]


def _report(
    space: Workspace, base: Detector, keys: list[str], rows: list[dict[str, Any]], settings: dict[str, Any]
) -> dict[str, Any]:
    from photopeak.report.page import render_page  # loads Matplotlib
    from photopeak.report.sweep_figures import draw_sweep

    folder, columns = (
        space.folder,
        list(dict.fromkeys(name for row in rows for name in row if name != "mae_by_depth_mm")),
    )
    results = {"varied": keys, "points": rows, "best": min(rows, key=lambda row: row["mae_mm"]), "columns": columns}
    results |= {"settings": settings | {"detector": base.name}, "photopeak_version": photopeak.__version__}
    figure, table = draw_sweep(keys, rows), io.StringIO()
    csv.writer(table).writerows(
        [[_cell(name) for name in columns], *([_cell(row.get(name)) for name in columns] for row in rows)]
    )
    write_text(folder / "table.csv", table.getvalue())
    save_figure(figure, folder / "plots.png")
    write_text(
        folder / "report.html",
        render_page(results, {"sweep": figure}, f"{base.name}: design sweep", template="sweep.html"),
    )
    results |= {"table": str(folder / "table.csv"), "report": str(folder / "report.html")}
    sign(results)
    write_text(folder / "results.json", json.dumps(results, indent=1))
    return results


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@"):
        return f"'{value}"
    return f"{value:.6g}" if isinstance(value, float) else value
