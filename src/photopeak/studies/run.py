"""The `run` command: simulate, train, position, reconstruct, measure and report."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.errors import InputError, check_choice
from photopeak._core.parallel import thread_count
from photopeak.api.command import command
from photopeak.detector.model import Detector, load_detector
from photopeak.detector.schema import ScanSettings
from photopeak.detector.sources import ANNIHILATION_KEV
from photopeak.detector.timing_constants import channel_timing, crystal_timing
from photopeak.options.positioning import TIME_METHODS
from photopeak.options.studies import RunOptions
from photopeak.studies.chain import Chain
from photopeak.studies.datasheet.bench import Bench
from photopeak.studies.datasheet.sheet import DATASHEET, SPECTRUM, measure_datasheet
from photopeak.studies.scales import SCALES, Scale
from photopeak.studies.study import Study
from photopeak.studies.timing import timing
from photopeak.studies.workspace import Workspace
from photopeak.workflows.sources import build_simulator

_PAPERS = "annpet", "onchip", "imager4pi"


@command(RunOptions)
def run(options: RunOptions) -> dict[str, Any]:
    """Run a paper's study, or the same chain on any detector. Returns what `results.json` holds.

    The folder gets `report.html` and every step's file. Starting again with the same settings resumes. `scale` may
    also be the study's own kind of scale. The result's `headline` has the main figures, whose names end in their units,
    and its `datasheet` has them with their standard errors and conditions.
    """
    study, scale, seed = options.study, options.scale, int(options.seed)
    detector = load_detector(study, options.set)
    folder = Path(options.output or f"{Path(detector.name).name}-run")
    # A paper's figures say nothing about a detector that was changed.
    is_paper = isinstance(study, str) and study in _PAPERS and detector.tables() == load_detector(study).tables()
    if detector.modules == 1 and detector.solid.lattice and detector.description.scan != ScanSettings():
        from photopeak.studies.papers.imager import run_imager

        if options.minutes:
            raise InputError("minutes: an imager's study trains no positioning network. Leave it out.")
        return run_imager(detector, is_paper, folder, options)
    if isinstance(scale, str):
        check_choice("scale", scale, SCALES)
        scale = SCALES[scale]
    if options.minutes:
        scale = replace(scale, beam_minutes=options.minutes, imaging_minutes=options.minutes)
    recipe, bench = _paper(str(study)) if is_paper else Study(detector.name), Bench(detector)
    why_untimed = _why_untimed(bench, is_paper, options.timing)
    recipe = recipe if why_untimed else replace(recipe, always=(timing,))
    simulator = build_simulator(bench.bare, bench.beam, "trace", seed, timing=not why_untimed)  # refuses a blind one
    settings = {"detector": detector.tables(), "scale": asdict(scale), "seed": seed, "simulator": simulator.fingerprint}
    methods = () if bench.has_one_sensor else recipe.methods
    points = (recipe.points_mm or _spread_points(detector)) if bench.is_pet and methods else None
    space = Workspace(folder, settings, _files(recipe, scale), options.force)
    threads = thread_count(options.threads)
    chain = Chain(space, bench.bare, bench.beam, methods, points, scale, seed, threads, options.device)
    chain.run_positioning()
    if points:  # a paper's images build the light table anyway
        chain.run_imaging(points, chain.optics_of_lines if recipe.imaging else "trace")
    sections = {experiment.__name__: chain.run_experiment(experiment) for experiment in recipe.experiments(scale)}
    space.step(DATASHEET, "Datasheet", partial(measure_datasheet, bench, chain, sections.get("timing"), why_untimed))

    from photopeak.studies.results import gather_results  # loads Matplotlib

    results, page = gather_results(folder, bench, recipe, points, sections)
    return space.finish(results | {"scale": asdict(scale), "seed": seed}, page)


def _why_untimed(bench: Bench, is_paper: bool, asked: bool | None) -> str:
    """Empty if the run is timed."""
    if asked is not None:
        return "" if asked else "It was turned off with --no-timing."
    if bench.detector.description.timing is not None:
        return ""
    if is_paper:
        return "The paper has no timing. --timing measures it."
    if bench.collimators or bench.line_kev != ANNIHILATION_KEV:
        return "It counts single photons, and needs no coincidences. --timing measures it all the same."
    try:
        crystal_timing(bench.detector), channel_timing(bench.detector)
    except InputError as error:
        return f"Not simulated: {str(error).removeprefix(f'{bench.detector.origin}: ')}"
    return ""


def _paper(name: str) -> Study:
    from photopeak.studies.papers.annpet import ANNPET  # their experiments load Matplotlib
    from photopeak.studies.papers.onchip import ONCHIP

    return {"annpet": ANNPET, "onchip": ONCHIP}[name]


def _files(study: Study, scale: Scale) -> list[str]:
    own = "beam.safetensors", "positions.h5", "fov.safetensors", "lines.h5", "image.nii"
    return [
        *("report.html", "results.json", "beam-events.h5", "point-events.h5", DATASHEET, SPECTRUM),
        *(f"{method}-{name}" for method in study.methods for name in own),
        *(f"timing-{method}.safetensors" for method in TIME_METHODS),
        *(f"section-{experiment.__name__}.json" for experiment in study.experiments(scale)),
    ]


def _spread_points(detector: Detector) -> list[tuple[float, float, float]]:
    view = detector.field_of_view
    assert view is not None
    planes = [view.z_low_mm + share * (view.z_high_mm - view.z_low_mm) for share in (0.5, 0.75)]
    # Two heads far apart see pairs only from between them.
    reach_mm = min(view.radius_mm, np.abs(detector.placement.copies(detector.solid.hull)[..., 0]).max())
    return [(round(reach_mm * k / 6, 1), 0.0, round(z, 1)) for z in planes for k in range(1, 5)]
