"""The imager paper: calibrate two manufactured units from short scans, by each method, and image with them."""

import dataclasses
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import photopeak
from photopeak._core.code_hash import code_hash
from photopeak._core.errors import check_choice
from photopeak._core.files import replacing
from photopeak._core.parallel import thread_count
from photopeak._core.plain import plain
from photopeak.calibration.denoiser import read_denoiser, write_denoiser
from photopeak.calibration.paper_methods import trained_denoiser
from photopeak.data.scan import Scan, SystemMatrix, angle_between_deg, unit_vectors
from photopeak.data.sky_grid import SkyGrid
from photopeak.detector.model import Detector
from photopeak.metrics.imager import measure_sky
from photopeak.metrics.matrix_error import count_error, response_ssim
from photopeak.options.imager import NETWORKS, CalibrateOptions
from photopeak.options.studies import RunOptions
from photopeak.studies.datasheet.bench import Bench
from photopeak.studies.datasheet.imager import measure_imager_datasheet
from photopeak.studies.datasheet.sheet import DATASHEET
from photopeak.studies.papers import imager_scales as paper
from photopeak.studies.papers.imager_scales import EXPERIMENTS, SCALES, SHOWN_SOURCES, ImagerScale
from photopeak.studies.workspace import Workspace
from photopeak.workflows.files import obtain_record

_FIRST_UNIT = 101
_FILES = [
    "report.html",
    "results.json",
    DATASHEET,
    *(
        f"{isotope}-{name}"
        for isotope in paper.ISOTOPES
        for name in (
            *(
                f"{experiment}-{file}"
                for experiment in EXPERIMENTS
                for file in ("scan.h5", "truth.h5", "sources.h5", "results.npz")
            ),
            *(f"{method}.safetensors" for method in NETWORKS),
            "times.npz",
        )
    ),
]


def run_imager(detector: Detector, is_paper: bool, folder: Path, options: RunOptions) -> dict[str, Any]:
    scale, seed, threads = options.scale, int(options.seed), thread_count(options.threads)
    if isinstance(scale, str):
        check_choice("scale", scale, SCALES)
        scale = SCALES[scale]
    run = {"scale": dataclasses.asdict(scale), "seed": seed}
    code = code_hash(__name__)
    space = Workspace(folder, run | {"detector": detector.tables(), "code": code}, _FILES, options.force)
    for isotope in paper.ISOTOPES:
        _Steps(space, detector, isotope, scale, seed, threads, options.device).run()

    from photopeak.studies.papers.imager_results import gather_results, image_widths_deg  # loads Matplotlib

    widths = {isotope: image_widths_deg(folder, isotope) for isotope in paper.ISOTOPES}
    datasheet = partial(measure_imager_datasheet, Bench(detector), widths, scale.iterations, seed, threads)
    space.step(DATASHEET, "Datasheet", datasheet)
    results, page = gather_results(folder, detector.name, is_paper, run)
    return space.finish(results, page)


class _Steps:
    def __init__(
        self,
        space: Workspace,
        detector: Detector,
        isotope: str,
        scale: ImagerScale,
        seed: int,
        threads: int,
        device: str,
    ) -> None:
        self._space, self._isotope, self._scale = space, isotope, scale
        self._seed, self._threads, self._device = seed, threads, device
        self._scan = partial(photopeak.scan, detector, isotope, seed=seed, threads=threads, force=True)
        self._calibrate = partial(photopeak.calibrate, seed=seed, threads=threads, device=device)

    def _path(self, name: str) -> Path:
        return self._space.folder / f"{self._isotope}-{name}"

    def _step(self, name: str, label: str, make: Callable[..., object]) -> Path:
        return self._space.step(self._path(name).name, f"{self._isotope}: {label}", make)

    def run(self) -> None:
        for k, experiment in enumerate(EXPERIMENTS):
            scan = partial(self._scan, unit=_FIRST_UNIT + (2 * self._seed + k) % 10**9)
            long_scan = partial(
                scan,
                paper.FULL_SECONDS,
                truth=self._path(f"{experiment}-truth.h5"),
                truth_noise=self._scale.truth_noise,
            )
            full = obtain_record(self._step(f"{experiment}-scan.h5", f"scanning unit {k + 1}", long_scan), Scan)
            seconds = paper.FULL_SECONDS * self._scale.source_counts / full.info["counts_per_direction"]
            self._step(
                f"{experiment}-sources.h5",
                f"test sources for unit {k + 1}",
                partial(scan, seconds, at=paper.TEST_DIRECTIONS),
            )
        self._reference = obtain_record(self._path("intra-scan.h5"), Scan)
        for method in NETWORKS:
            self._step(f"{method}.safetensors", f"training {method}", partial(self._train, method))
        for experiment in EXPERIMENTS:
            self._step(f"{experiment}-results.npz", f"{experiment}-device test", partial(self._experiment, experiment))
        self._step("times.npz", "error against scan time", self._against_time)

    def _train(self, method: str, output: Path) -> None:
        scale = self._scale
        options = CalibrateOptions(
            self._reference,
            method=method,
            pixel_deg=scale.pixel_deg,
            width=scale.width,
            epochs=paper.EPOCHS[self._isotope][method],
            learning_rate=scale.learning_rate,
            minutes=scale.minutes,
            seed=self._seed,
            threads=self._threads,
            device=self._device,
        )
        write_denoiser(output, trained_denoiser(self._reference, paper.SHORT_SHARE, options))

    def _thinned(self, full: Scan, share: float, repeat: int) -> Scan:
        """A random share of the long scan's events, as in the paper. Training draws others."""
        counts = np.random.default_rng([self._seed, repeat, round(1000 * share), 1]).binomial(full.counts, share)
        return dataclasses.replace(full, seconds=full.seconds * share, counts=counts)

    def _methods(self, with_reference: bool) -> dict[str, tuple[float, Callable[[Scan], SystemMatrix]]]:
        """Each one's share of the scan time, and how it calibrates."""
        calibrate, short = self._calibrate, paper.SHORT_SHARE
        methods: dict[str, tuple[float, Callable[[Scan], SystemMatrix]]] = {
            "full": (1.0, partial(calibrate, method="raw")),
            "raw": (short, partial(calibrate, method="raw")),
            "gaussian": (short, partial(calibrate, reference=self._reference, method="gaussian")),
            **{name: (short, partial(calibrate, denoiser=self._path(f"{name}.safetensors"))) for name in NETWORKS},
            "default": (short, calibrate),
        }
        referred = partial(calibrate, reference=self._reference)
        return methods | (
            {"reference": (short, referred), "shortest": (paper.SHORTEST_SHARE, referred)} if with_reference else {}
        )

    def _experiment(self, experiment: str, output: Path) -> None:
        full, truth = self._unit(experiment)
        sources, grid = (
            obtain_record(self._path(f"{experiment}-sources.h5"), Scan),
            SkyGrid(full.theta_deg, full.phi_deg),
        )
        groups = read_denoiser(self._path("unet.safetensors")).arrays["group"]
        members = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
        sampled = np.concatenate([bins[:: self._scale.ssim_stride] for bins in members])
        totals = truth.sum(axis=(0, 1))
        # The bin of median sensitivity in each group.
        shown = [bins[np.argsort(totals[bins])[len(bins) // 2]] for bins in members]
        targets = {"ssim": grid.on_grid(full.counts) / paper.FULL_SECONDS, "ssim_to_truth": truth}
        targets = {name: grid.refined(values[..., sampled]).clip(0) for name, values in targets.items()}
        results: dict[str, Any] = {}
        pictures = {"responses truth": grid.refined(truth[..., shown])}
        for name, (share, calibrate) in self._methods(experiment == "inter").items():
            results[name] = []
            for repeat in range(1 if name == "full" else self._scale.repeats):
                matrix = calibrate(self._thinned(full, share, repeat))
                own = SkyGrid(matrix.theta_deg, matrix.phi_deg)
                gridded = own.on_grid(matrix.response)
                images = own.refined(gridded[..., sampled], grid.fine).clip(0)
                by_bin = {key: response_ssim(images, target, grid.wraps) for key, target in targets.items()}
                found = {
                    key: [
                        np.nanmean(ssim),
                        *(np.nanmean(ssim[groups[sampled] == g]) for g in np.unique(groups[sampled])),
                    ]
                    for key, ssim in by_bin.items()
                }
                # Imaging takes each matrix at the scan's directions. They determine its images, and factor it.
                nodes = _at_nodes(matrix, grid)
                coarse = SystemMatrix(full.theta_deg, full.phi_deg, nodes.reshape(full.counts.shape), matrix.bad_bins)
                sky = photopeak.reconstruct(
                    sources, matrix=coarse, iterations=self._scale.iterations, threads=self._threads
                )
                maps = measure_sky(sky, sources)["maps"]
                fitted = np.array(
                    [[s[0]["theta_deg"], s[0]["phi_deg"]] if s else [np.nan] * 2 for s in sky.info["sources"]]
                )
                results[name].append(
                    found
                    | {
                        "error": _error(nodes, truth),
                        "fit_bias_deg": angle_between_deg(unit_vectors(*fitted.T), sources.directions),
                    }
                    | {key: [one[key] for one in maps] for key in ("bias_deg", "fwhm_deg")}
                )
            pictures |= {
                f"responses {name}": own.refined(gridded[..., shown], grid.fine),
                f"sky {name}": sky.image[list(SHOWN_SOURCES)],
            }
        _save(output, results, pictures)

    def _against_time(self, output: Path) -> None:
        (full, truth), methods = self._unit("inter"), self._methods(True)
        grid = SkyGrid(full.theta_deg, full.phi_deg)
        results = {
            name: [
                _error(_at_nodes(methods[name][1](self._thinned(full, share, 0)), grid), truth)
                for share in paper.TIME_SHARES
                if name != "gaussian" or share < 0.4  # it needs a longer scan to aim at
            ]
            for name in ("raw", "gaussian", "default", "reference")
        }
        # What units share: the first one's truth, with each bin scaled to the second's, faulty bins aside.
        other, faulty = self._unit("intra")[1], (self._calibrate(scan).bad_bins for scan in (full, self._reference))
        sound = ~np.any(list(faulty), axis=0).ravel()  # type: ignore[arg-type]
        scaled = other * truth.sum(axis=(0, 1)) / np.maximum(other.sum(axis=(0, 1)), 1e-30)
        _save(output, {"errors": results, "rescaled_other_unit": _error(scaled[..., sound], truth[..., sound])}, {})

    def _unit(self, experiment: str) -> tuple[Scan, np.ndarray]:
        """The long scan, and the true rates [theta, phi, bin]."""
        truth = obtain_record(self._path(f"{experiment}-truth.h5"), SystemMatrix)
        rates = SkyGrid(truth.theta_deg, truth.phi_deg).on_grid(truth.response)
        return obtain_record(self._path(f"{experiment}-scan.h5"), Scan), rates


def _at_nodes(matrix: SystemMatrix, grid: SkyGrid) -> np.ndarray:
    return grid.sample(matrix.theta_deg, matrix.phi_deg, matrix.response)


def _error(rates: np.ndarray, truth: np.ndarray) -> float:
    return count_error(paper.FULL_SECONDS * rates, paper.FULL_SECONDS * truth)


def _save(path: Path, results: dict[str, Any], pictures: dict[str, np.ndarray]) -> None:
    with replacing(path) as scratch:
        np.savez(scratch, allow_pickle=False, results=np.array(json.dumps(plain(results))), **pictures)
