"""Gather what the imager study made, and lay it out as a page."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import photopeak
from photopeak._core.arrays import Array
from photopeak._core.plain import plain
from photopeak.calibration.denoiser import read_denoiser
from photopeak.data.scan import Scan
from photopeak.data.sky_grid import SkyGrid
from photopeak.options.imager import NETWORKS
from photopeak.report import calibration_figures as draw
from photopeak.report.page import render_page
from photopeak.report.sky_figures import draw_sky_grid
from photopeak.studies.datasheet.sheet import DATASHEET, headline
from photopeak.studies.papers import imager_scales as paper
from photopeak.studies.papers.imager_scales import EXPERIMENTS, SHOWN_SOURCES
from photopeak.workflows.files import obtain_record

LABELS = {
    "truth": "Truth",
    "full": "Full scan",
    "raw": "Raw",
    "gaussian": "Gaussian",
    "unet": "U-Net",
    "resunet": "Res-U-Net",
    "default": "Default",
    "reference": "Default with reference",
    "shortest": "The same, 2% of the time",
}


def gather_results(
    folder: Path, name: str, is_paper: bool, run: dict[str, Any]
) -> tuple[dict[str, Any], Callable[[], str]]:
    figures: dict[str, Any] = {}
    isotopes = {isotope: _gather(folder, isotope, figures) for isotope in paper.ISOTOPES}
    figures["times"] = draw.draw_error_against_time(
        100 * np.array(paper.TIME_SHARES),
        {i: {LABELS[m]: e for m, e in found["errors_against_time"].items()} for i, found in isotopes.items()},
        {
            i: {LABELS[m]: (100 * paper.SHORT_SHARE, found["inter"][m]["error"]) for m in NETWORKS}
            for i, found in isotopes.items()
        },
    )
    errors = {
        f"{isotope}_{method}_error": found["inter"][method]["error"]
        for isotope, found in isotopes.items()
        for method in ("full", "gaussian", *NETWORKS, "reference", "shortest")
    }
    sheet = json.loads((folder / DATASHEET).read_text())
    results = run | {
        "headline": headline(sheet) | errors,
        "datasheet": sheet,
        "isotopes": isotopes,
        "time_shares": paper.TIME_SHARES,
    }
    if is_paper:
        results["published"] = {"source": paper.CITATION, "ssim": paper.PUBLISHED_SSIM}
    results = plain(results | {"photopeak_version": photopeak.__version__})
    title = "Calibrating a 4\N{GREEK SMALL LETTER PI} gamma imager from a short scan" if is_paper else name
    return results, partial(render_page, results | {"labels": LABELS}, figures, title=title, template="imager.html")


def image_widths_deg(folder: Path, isotope: str) -> Array:
    """The FWHM of each test source, with the default's matrix of the second unit."""
    repeats = _load(folder / f"{isotope}-inter-results.npz")[0]["default"]
    return np.array([repeat["fwhm_deg"] for repeat in repeats], float).mean(axis=0)


def _load(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    with np.load(path) as file:
        pictures = dict(file)
    return json.loads(str(pictures.pop("results"))), pictures


def _gather(folder: Path, isotope: str, figures: dict[str, Any]) -> dict[str, Any]:
    scan, times = obtain_record(folder / f"{isotope}-intra-scan.h5", Scan), _load(folder / f"{isotope}-times.npz")[0]
    denoisers = {method: read_denoiser(folder / f"{isotope}-{method}.safetensors") for method in NETWORKS}
    found: dict[str, Any] = {name: scan.info[name] for name in ("counts_per_direction", "truth_noise", "window_kev")}
    found |= {"errors_against_time": times["errors"], "rescaled_other_unit": times["rescaled_other_unit"]}
    found["networks"] = {method: denoiser.info["groups"] for method, denoiser in denoisers.items()}
    groups = denoisers["unet"].arrays["group"].reshape(scan.bins)
    figures[f"{isotope} groups"] = draw.draw_sensitivity(scan.counts.sum(axis=0), groups)
    figures[f"{isotope} loss"] = draw.draw_loss_curves(
        {LABELS[method]: groups for method, groups in found["networks"].items()}
    )
    pixels = SkyGrid(scan.theta_deg, scan.phi_deg).fine
    for experiment in EXPERIMENTS:
        results, pictures = _load(folder / f"{isotope}-{experiment}-results.npz")
        by_repeat = {
            m: {key: np.array([r[key] for r in runs], float) for key in runs[0]} for m, runs in results.items()
        }
        found[experiment] = {method: _summary(values) for method, values in by_repeat.items()}
        boxes = {key: {LABELS[m]: values[key] for m, values in by_repeat.items()} for key in ("bias_deg", "fwhm_deg")}
        figures[f"{isotope} {experiment} boxes"] = draw.draw_boxes(boxes["bias_deg"], boxes["fwhm_deg"])
    responses, skies = (
        {LABELS[k.split()[1]]: v for k, v in pictures.items() if k.startswith(kind)} for kind in ("responses", "sky")
    )
    figures[f"{isotope} responses"] = draw.draw_responses(responses, pixels)
    figures[f"{isotope} skies"] = draw_sky_grid(skies, pixels, [paper.TEST_DIRECTIONS[k] for k in SHOWN_SOURCES])
    return found


def _summary(values: dict[str, Array]) -> dict[str, Any]:
    """Means over the short scans, and over the test directions."""
    summary = {key: values[key].mean(axis=0) for key in ("error", "ssim", "ssim_to_truth")}
    summary["ssim_sd"] = values["ssim"].std(axis=0)
    return summary | {key: np.nanmean(values[key]) for key in ("bias_deg", "fwhm_deg", "fit_bias_deg")}
