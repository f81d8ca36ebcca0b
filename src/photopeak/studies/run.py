"""The `run` command: simulate, train, position, reconstruct, measure and report."""

from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

from photopeak._core.errors import check_choice, check_device
from photopeak._core.parallel import thread_count
from photopeak.detector.model import Detector, DetectorLike, Settings, load_detector
from photopeak.studies.chain import Chain, files
from photopeak.studies.study import SCALES, Study
from photopeak.studies.workspace import Workspace
from photopeak.workflows.sources import build_simulator

_PAPERS = "annpet", "onchip", "imager4pi"


def run(
    study: DetectorLike,
    *,
    output: str | Path | None = None,
    scale: Any = "quick",
    set: Settings = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "auto",
    force: bool = False,
) -> dict[str, Any]:
    """Run a paper's study, or the same chain on any detector. Returns what `results.json` holds.

    The folder `output`, by default NAME-run, gets `report.html` and every step's file. Starting again with
    the same settings resumes; `force` starts afresh. `scale` is "quick", "medium", "full", or the study's own
    kind of scale.
    """
    detector = load_detector(study, set)
    # A paper's figures say nothing about a detector that was changed.
    is_paper = isinstance(study, str) and study in _PAPERS and detector.tables() == load_detector(study).tables()
    if detector.modules == 1 and detector.solid.lattice:
        from photopeak.studies.papers.imager import run_imager

        return run_imager(
            detector, is_paper, output=output, scale=scale, seed=seed, threads=threads, device=device, force=force
        )
    if isinstance(scale, str):
        check_choice("scale", scale, SCALES)
        scale = SCALES[scale]
    check_device(device)
    recipe = Study(detector.name)
    if is_paper:  # its experiments load Matplotlib
        recipe = getattr(import_module(f"photopeak.studies.papers.{study}"), str(study).upper())
    fingerprint = build_simulator(detector, "beam", "trace", seed).fingerprint  # refuses a blind detector now
    settings = {
        "detector": detector.tables(),
        "scale": asdict(scale),
        "seed": int(seed),
        "simulator": fingerprint,
    }
    threads = thread_count(threads)
    folder = Path(output or f"{Path(detector.name).name}-run")
    chain = Chain(Workspace(folder, settings, files(recipe), force), detector, recipe, scale, seed, threads, device)
    chain.run_positioning()
    points = (recipe.points_mm or _spread_points(detector)) if detector.sees_pairs else None
    if points:
        chain.run_imaging(points)
    sections = {experiment.__name__: chain.run_experiment(experiment) for experiment in recipe.experiments(scale)}

    from photopeak.studies.results import gather_results  # loads Matplotlib

    results, page = gather_results(folder, detector, recipe, points, sections)
    return chain.space.finish(results | {"scale": asdict(scale), "seed": int(seed)}, page)


def _spread_points(detector: Detector) -> list[tuple[float, float, float]]:
    view = detector.field_of_view
    assert view is not None
    planes = [view.z_low_mm + share * (view.z_high_mm - view.z_low_mm) for share in (0.5, 0.75)]
    return [(round(view.radius_mm * k / 6, 1), 0.0, round(z, 1)) for z in planes for k in range(1, 5)]
