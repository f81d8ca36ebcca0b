"""The `run` command: simulate, train, position, reconstruct, measure and report."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import photopeak
from photopeak.api.sources import build_simulator
from photopeak.detector.model import Detector, DetectorLike, Settings, load_detector
from photopeak.errors import check_choice, check_device
from photopeak.parallel import thread_count
from photopeak.studies.annpet import ANNPET
from photopeak.studies.study import SCALES, Scale, Study
from photopeak.studies.workspace import Workspace

METHODS = "network", "com"
STUDIES = {"annpet": ANNPET}
_PAPERS = (*STUDIES, "imager4pi")

_FILES = [
    "report.html",
    "results.json",
    "beam-events.h5",
    "point-events.h5",
    *(
        f"{method}-{name}"
        for method in METHODS
        for name in ("beam.safetensors", "positions.h5", "fov.safetensors", "lines.h5", "image.nii")
    ),
]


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
    the same settings resumes; `force` starts afresh. `scale` is "quick", "full", or the study's own kind of scale.
    """
    detector = load_detector(study, set)
    # A paper's figures say nothing about a detector that was changed.
    is_paper = isinstance(study, str) and study in _PAPERS and detector.tables() == load_detector(study).tables()
    if detector.modules == 1 and detector.solid.lattice:
        from photopeak.studies.imager import run_imager

        return run_imager(
            detector, is_paper, output=output, scale=scale, seed=seed, threads=threads, device=device, force=force
        )
    if isinstance(scale, str):
        check_choice("scale", scale, SCALES)
        scale = SCALES[scale]
    check_device(device)
    recipe = STUDIES[str(study)] if is_paper and study in STUDIES else Study(detector.name)
    fingerprint = build_simulator(detector, "beam", "trace", seed).fingerprint  # refuses a blind detector now
    settings = {
        "detector": detector.tables(),
        "scale": asdict(scale),
        "seed": int(seed),
        "simulator": fingerprint,
    }
    threads = thread_count(threads)
    folder = Path(output or f"{Path(detector.name).name}-run")
    space = Workspace(folder, settings, _FILES, force)

    steps = _Steps(space, detector, scale, seed, threads, device)
    steps.positioning()
    points = (recipe.points_mm or _spread_points(detector)) if detector.sees_pairs else None
    if points:
        steps.imaging(points)

    from photopeak.studies.results import gather_results  # loads Matplotlib

    results, page = gather_results(folder, detector, recipe, points)
    return space.finish(results | {"scale": asdict(scale), "seed": int(seed)}, page)


def _spread_points(detector: Detector) -> list[tuple[float, float, float]]:
    view = detector.field_of_view
    assert view is not None
    planes = [view.z_low_mm + share * (view.z_high_mm - view.z_low_mm) for share in (0.5, 0.75)]
    return [(view.radius_mm * k / 6, 0.0, z) for z in planes for k in range(1, 5)]


class _Steps:
    def __init__(
        self, space: Workspace, detector: Detector, scale: Scale, seed: int, threads: int, device: str
    ) -> None:
        self._step, self._scale, self._threads = space.step, scale, threads
        self._simulate = partial(photopeak.simulate, detector, seed=seed, threads=threads)
        self._train = partial(photopeak.train, detector, seed=seed, threads=threads, device=device)
        self._position = partial(photopeak.position, threads=threads, device=device)

    def _model(self, method: str, source: str, minutes: float) -> Path:
        train = partial(self._train, method=method, source=source, minutes=minutes)
        return self._step(f"{method}-{source}.safetensors", f"Training {method} on --source {source}", train)

    def positioning(self) -> None:
        simulate = partial(self._simulate, "beam", self._scale.test_events)
        events = self._step("beam-events.h5", "Simulating test events", simulate)
        for method in METHODS:
            position = partial(
                self._position, self._model(method, "beam", self._scale.beam_minutes), events, pairs=False
            )
            self._step(f"{method}-positions.h5", f"Positioning by {method}", position)

    def imaging(self, points: list[tuple[float, float, float]]) -> None:
        """With models of its own: one trained on a perpendicular beam is biased for oblique rays."""
        simulate = partial(self._simulate, {"kind": "points", "points_mm": points}, self._scale.point_events)
        events = self._step("point-events.h5", "Simulating point sources", simulate)
        for method in METHODS:
            position = partial(self._position, self._model(method, "fov", self._scale.imaging_minutes), events)
            lines = self._step(f"{method}-lines.h5", f"Finding lines by {method}", position)
            reconstruct = partial(photopeak.reconstruct, lines, threads=self._threads)
            self._step(f"{method}-image.nii", f"Reconstructing from {method}", reconstruct)
