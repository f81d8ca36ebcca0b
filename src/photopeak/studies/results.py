"""Measure what a run made, and lay it out as a page."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import photopeak
from photopeak._core.arrays import Array
from photopeak._core.plain import plain
from photopeak.data.events import EVENT_CLASSES, Events
from photopeak.data.image import Image
from photopeak.data.lines import Lines
from photopeak.detector.model import Detector
from photopeak.metrics.position_error import local_errors, miss_distances
from photopeak.options.shared import THRESHOLD_KEV
from photopeak.positioning.estimator import COVERAGE
from photopeak.report.error_figures import draw_error_maps, draw_uncertainty
from photopeak.report.event_figures import draw_patterns, draw_spectrum
from photopeak.report.geometry_figure import draw_detector
from photopeak.report.image_figures import draw_projections
from photopeak.report.page import render_page
from photopeak.report.style import CLASS_LABELS, METHOD_LABELS
from photopeak.report.summary import describe_detector, describe_info
from photopeak.studies.datasheet.bench import Bench
from photopeak.studies.datasheet.sheet import DATASHEET, SPECTRUM, headline
from photopeak.studies.study import Study
from photopeak.workflows.files import obtain

_EXAMPLE_ROWS = 2000


def gather_results(
    folder: Path,
    bench: Bench,
    study: Study,
    points: list[tuple[float, float, float]] | None,
    sections: dict[str, Any],
) -> tuple[dict[str, Any], Callable[[], str]]:
    """The results as plain data, and what renders the report."""
    detector, sheet = bench.detector, json.loads((folder / DATASHEET).read_text())
    figures: dict[str, Any] = {"geometry": draw_detector(detector), "pulse_heights": folder / SPECTRUM}
    events = obtain(folder / "beam-events.h5", Events)
    patterns = _example_patterns(events)
    results: dict[str, Any] = {"detector": describe_detector(detector), "beam": describe_info(events.info)}
    results["beam"]["energy_kev"] = bench.line_kev
    results |= {"datasheet": sheet, "headline": headline(sheet)}
    if not bench.has_one_sensor:
        results |= _positioning(folder, detector, study, bench.line_kev, figures)
        results["headline"] |= {f"{m}_mae_mm": results["positioning"][m]["mae_mm"]["mean"] for m in study.methods}
    if points:
        results["imaging"] = _imaging(folder, study, np.array(points), figures)
        results["headline"] |= {f"{m}_line_miss_mm": results["imaging"][m]["median_miss_mm"] for m in study.methods}
        if detector.solid.is_ring:
            patterns |= _pair_pattern(obtain(folder / "point-events.h5", Events))
    if not bench.has_one_sensor:
        figures["patterns"] = draw_patterns(detector, patterns)
    if study.published_mae_mm:
        results["published"] = {"source": study.citation, "mae_mm": study.published_mae_mm}
    results = plain(results | {"sections": sections, "photopeak_version": photopeak.__version__})
    figures |= {name: folder / name for section in sections.values() for name in section["figures"].values()}
    return results, partial(
        render_page, results | {"baseline": study.baseline}, figures, title=study.title, remark=study.remark
    )


def _positioning(
    folder: Path, detector: Detector, study: Study, beam_kev: float, figures: dict[str, Any]
) -> dict[str, Any]:
    threshold = round(THRESHOLD_KEV * beam_kev / 511)
    measured, errors = {}, {}
    for method in study.methods:
        found = obtain(folder / f"{method}-positions.h5", Events)
        measured[method] = photopeak.measure("position", found, threshold_kev=threshold)
        measured[method]["training"] = describe_info(photopeak.load(folder / f"{method}-beam.safetensors").info)
        rows = found.read(slice(None))
        keep = (rows["deposit_kev"] >= threshold) & np.isfinite(rows["position"] + rows["first_position"])[:, 0]
        estimated, true = rows["position"][keep], rows["first_position"][keep]
        place, errors[METHOD_LABELS[method]] = local_errors(detector.solid, estimated, true)
        if method == "network":
            figures["spectrum"] = draw_spectrum(rows["deposit_kev"], rows["event_class"], rows["energy_kev"], threshold)
            figures["uncertainty"] = draw_uncertainty(estimated - true, rows["sigma"][keep], COVERAGE)
    figures["error_maps"] = draw_error_maps(detector.solid, place, errors)
    return {"positioning": measured}


def _imaging(folder: Path, study: Study, points: Array, figures: dict[str, Any]) -> dict[str, Any]:
    results: dict[str, Any] = {"events": describe_info(photopeak.load(folder / "point-events.h5").info)}
    images = {}
    for method in study.methods:
        lines = obtain(folder / f"{method}-lines.h5", Lines)
        image = images[METHOD_LABELS[method]] = obtain(folder / f"{method}-image.nii", Image)
        peaks = np.array([peak["position_mm"] for peak in photopeak.measure("fwhm", image)["peaks"]])
        misses = miss_distances(lines["endpoints"], points)
        results[method] = {
            "lines": len(lines),
            "iterations": image.info["iterations"],
            "voxel_mm": image.grid.voxel_mm[0],
            "median_miss_mm": np.median(misses.min(axis=0)),
            "training": describe_info(photopeak.load(folder / f"{method}-fov.safetensors").info),
            "points_mm": points,
            "peak_offsets_mm": np.linalg.norm(peaks[:, None] - points, axis=2).min(axis=0),
        }
    figures["images"] = draw_projections(images, points)
    return results


def _example_patterns(events: Events) -> dict[str, Array]:
    """The first event of each class that is bright enough to see."""
    rows, patterns = events.read(slice(_EXAMPLE_ROWS)), {}
    kev = rows["deposit_kev"]
    for code, name in EVENT_CLASSES.items():
        for k in np.flatnonzero((rows["event_class"] == code) & (kev > kev.max() / 3))[:1]:
            patterns[f"{CLASS_LABELS[name]}: {kev[k]:.0f} keV"] = rows["light"][k]
    return patterns


def _pair_pattern(events: Events) -> dict[str, Array]:
    rows = events.read(slice(_EXAMPLE_ROWS))
    brightest_pair = rows["partner_deposit_kev"].argmax()
    return {"A coincidence: both photons in one pattern": rows["light"][brightest_pair]}
