"""The `run` command: simulate, train, position, reconstruct, measure and report."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from photopeak._core.errors import check_choice
from photopeak._core.parallel import thread_count
from photopeak.api.command import command
from photopeak.detector.model import Detector, load_detector
from photopeak.options.positioning import TIME_METHODS
from photopeak.options.studies import RunOptions
from photopeak.studies.chain import Chain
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
    also be the study's own kind of scale.
    """
    study, scale, seed = options.study, options.scale, int(options.seed)
    detector = load_detector(study, options.set)
    folder = Path(options.output or f"{Path(detector.name).name}-run")
    # A paper's figures say nothing about a detector that was changed.
    is_paper = isinstance(study, str) and study in _PAPERS and detector.tables() == load_detector(study).tables()
    if detector.modules == 1 and detector.solid.lattice:
        from photopeak.studies.papers.imager import run_imager

        return run_imager(detector, is_paper, folder, options)
    if isinstance(scale, str):
        check_choice("scale", scale, SCALES)
        scale = SCALES[scale]
    recipe = _paper(str(study)) if is_paper else Study(detector.name)
    is_timed = detector.description.timing is not None if options.timing is None else options.timing
    recipe = replace(recipe, always=(timing,)) if is_timed else recipe
    fingerprint = build_simulator(detector, "beam", "trace", seed, timing=is_timed).fingerprint  # refuses a blind one
    settings = {"detector": detector.tables(), "scale": asdict(scale), "seed": seed, "simulator": fingerprint}
    points = (recipe.points_mm or _spread_points(detector)) if detector.sees_pairs else None
    space = Workspace(folder, settings, _files(recipe, scale), options.force)
    chain = Chain(space, detector, recipe.methods, points, scale, seed, thread_count(options.threads), options.device)
    chain.run_positioning()
    if points:
        chain.run_imaging(points)
    sections = {experiment.__name__: chain.run_experiment(experiment) for experiment in recipe.experiments(scale)}

    from photopeak.studies.results import gather_results  # loads Matplotlib

    results, page = gather_results(folder, detector, recipe, points, sections)
    return space.finish(results | {"scale": asdict(scale), "seed": seed}, page)


def _paper(name: str) -> Study:
    from photopeak.studies.papers.annpet import ANNPET  # their experiments load Matplotlib
    from photopeak.studies.papers.onchip import ONCHIP

    return {"annpet": ANNPET, "onchip": ONCHIP}[name]


def _files(study: Study, scale: Scale) -> list[str]:
    own = "beam.safetensors", "positions.h5", "fov.safetensors", "lines.h5", "image.nii"
    return [
        *("report.html", "results.json", "beam-events.h5", "point-events.h5"),
        *(f"{method}-{name}" for method in study.methods for name in own),
        *(f"timing-{method}.safetensors" for method in TIME_METHODS),
        *(f"section-{experiment.__name__}.json" for experiment in study.experiments(scale)),
    ]


def _spread_points(detector: Detector) -> list[tuple[float, float, float]]:
    view = detector.field_of_view
    assert view is not None
    planes = [view.z_low_mm + share * (view.z_high_mm - view.z_low_mm) for share in (0.5, 0.75)]
    return [(round(view.radius_mm * k / 6, 1), 0.0, round(z, 1)) for z in planes for k in range(1, 5)]
