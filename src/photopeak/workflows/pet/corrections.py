"""`reconstruct` for PET: read the lines, gather the corrections, and hand both to a method."""

import itertools
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from photopeak._core.errors import InputError
from photopeak._core.gpu.choice import has_gpu, passes
from photopeak._core.invocation import warn
from photopeak.data.acquisition import Acquisition
from photopeak.data.image import Image
from photopeak.data.lines import MM_PER_TOF_PS, Lines
from photopeak.data.sinogram import Sinogram
from photopeak.data.table import concatenate
from photopeak.detector.isotopes import ISOTOPES, POSITRONS
from photopeak.detector.model import Detector, load_detector
from photopeak.options.reconstruct import ReconstructOptions
from photopeak.options.shared import THRESHOLD_KEV
from photopeak.reconstruction.operators.projector import LineProjector
from photopeak.reconstruction.pet.energy import EnergyWindow, energy_window
from photopeak.reconstruction.pet.field import check_size, field_box, lattice_grid, overlap, usual_voxel_mm, view_box
from photopeak.reconstruction.pet.frame import Decay, Frame
from photopeak.reconstruction.pet.iterative import mlem_image
from photopeak.reconstruction.pet.line_input import Frames, read_list_mode, time_frames
from photopeak.reconstruction.pet.problem import PetProblem, pet_problem_of
from photopeak.reconstruction.pet.scanner import find_scanner, sample_batches
from photopeak.reconstruction.pet.system_model import Positrons, ScatterSimulation, SystemModel
from photopeak.reconstruction.pet.time_of_flight import FWHM_PER_SIGMA, check_times, find_timing
from photopeak.simulation.gamma.pair_efficiency import PairEfficiency
from photopeak.simulation.gamma.positron_range import positron_distances
from photopeak.simulation.gamma.positrons import NON_COLLINEARITY_RAD
from photopeak.workflows.pet.maps import attenuation_map, carried_efficiencies, normalisation_map

_LEAST_REMAINING = 1e-9  # thirty half-lives
_NO_GATE_NS = 1.0


def reconstruct_pet(lines: Lines, options: ReconstructOptions, origin: str) -> Image | Sinogram:
    frames, acquisition, info = _read_frames(lines, options)
    if options.pet_method == "mlem":
        values, grid, own = mlem_image(frames, options)
    else:
        from photopeak.reconstruction.pet import analytic

        if options.pet_method == "sinogram":
            sinogram = analytic.whole_sinogram(frames[0], options, info)
            return replace(sinogram, acquisition=acquisition)
        make = analytic.plane_image if options.plane else analytic.binned_image
        values, grid, own = make(frames, options, origin)
    own |= {"voxel_mm": float(grid.voxel_mm.min()), "field_mm": grid.box.T.ravel().round(3).tolist()}
    return Image(np.stack(values, axis=-1) if acquisition.frames_s else values[0], grid, info | own, acquisition)


def problem_from_lines(lines: Lines, options: ReconstructOptions) -> PetProblem:
    (frame,), _, _ = _read_frames(lines, options)
    view = frame.model.scanner.view
    grid = lattice_grid(view, options.voxel_mm or usual_voxel_mm(view), field_box(options.field_mm))
    return pet_problem_of(frame, check_size(grid))


def _read_frames(lines: Lines, options: ReconstructOptions) -> tuple[list[Frame], Acquisition, dict[str, Any]]:
    """The frames, and the image's record and `info` so far."""
    recorded = lines.timed_acquisition()
    timing = find_timing(lines, options)
    model, attenuation = _system_model(lines, recorded, options)
    scanner = model.scanner
    is_known = scanner.detector is not None and not scanner.detector.description.layout_only
    if options.seconds and not is_known:
        raise InputError("seconds: Bq/ml needs the crystals' size and material. Give a full description as --detector.")
    taken = replace(recorded, seconds=options.seconds, kept_share=1.0) if options.seconds else recorded
    times = None if options.frames is None else time_frames(options.frames, lines, taken)
    prompts, delayeds = read_list_mode(lines, scanner, times, options.uncertainty, timing)
    fullest = max(prompts, key=len)
    if fullest.timed:
        check_times(fullest, model, lines.origin)
    durations = _counting_seconds(taken, times, lines.origin) if is_known and not options.plane else None
    decays = _decays(taken, times, model, lines.origin)
    frames = [
        Frame(prompt, delayed, model, durations[k] if durations else None, decays[k] if decays else Decay())
        for k, (prompt, delayed) in enumerate(zip(prompts, delayeds, strict=True))
    ]
    info = {"method": options.pet_method, **_describe(frames, sum(d.counts.total() for d in delayeds), len(lines))}
    normalisation = "measured" if model.normalisation else "PETSIRD" if model.crystal_efficiency else "none"
    info |= {"attenuation": attenuation, "normalisation": normalisation, **scanner.info}
    info |= {"decay_corrected": bool(decays), "time_of_flight": bool(fullest.timed)}
    if fullest.timed:
        info["lines_with_tof"] = sum(prompt.timed for prompt in prompts)
        info["tof_fwhm_ps"] = FWHM_PER_SIGMA * fullest.tof_sigma_mm / MM_PER_TOF_PS
    if not durations:
        info["missing_for_bq_per_ml"] = _missing(is_known, taken, options)
    acquisition = Acquisition(
        scanner=scanner.detector.tables() if scanner.detector else None,
        phantom=recorded.phantom,
        isotope=model.positrons.isotope if model.positrons else recorded.isotope,
        activity_bq=recorded.activity_bq,
    )
    if durations:
        acquisition = replace(acquisition, seconds=sum(durations), threshold_kev=model.window.low_kev)
        if model.window.sigma_kev:
            acquisition = replace(acquisition, energy_resolution=FWHM_PER_SIGMA * model.window.sigma_kev / 511)
    if times:
        acquisition = replace(acquisition, frames_s=tuple(times.edges_s.tolist()))
        info["lines_per_frame"] = list(map(len, prompts))
    return frames, acquisition, info


def _counting_seconds(taken: Acquisition, times: Frames | None, origin: str) -> list[float] | None:
    """Of each frame: the time in which the scanner would have counted its lines, had none been cut."""
    if not taken.seconds:
        return None
    if taken.kept_share is None:
        warn(f"{origin}: events were left out before they were paired, so Bq/ml is not known. Cut the lines instead.")
        return None
    if times is None:
        return [taken.seconds * taken.kept_share]
    edges = itertools.pairwise(times.edges_s.tolist())
    # A frame that lies wholly in a pause has no lines, and stays blank.
    return [max(end - start - taken.paused_s(start, end), 1e-9) * taken.kept_share for start, end in edges]


def _decays(taken: Acquisition, times: Frames | None, model: SystemModel, origin: str) -> list[Decay] | None:
    """Of each frame. None if decay is not to be corrected."""
    if not (model.positrons and taken.elapsed_s) or taken.is_steady:
        return None
    isotope, edges = model.positrons.isotope, [0.0, taken.elapsed_s] if times is None else times.edges_s.tolist()
    half_life_s, spans = ISOTOPES[isotope].half_life_s, list(itertools.pairwise(edges))
    shares = [taken.remaining(half_life_s, *span) for span in spans]
    if min(shares) < _LEAST_REMAINING:
        raise InputError(f"{origin}: no {isotope} would be left after {edges[-2]:.4g} s. Check the isotope and times.")
    squares = [taken.remaining(half_life_s / 2, *span) for span in spans]  # the mean of the activity's square
    return [Decay(share, square / share**2) for share, square in zip(shares, squares, strict=True)]


def _missing(is_known: bool, taken: Acquisition, options: ReconstructOptions) -> list[str]:
    needs = {
        "a description of the crystals (--detector)": is_known,
        "the duration (--seconds)": taken.seconds,
        "the share of events that a cut kept": taken.kept_share,
        "a method in 3D (no --plane)": not options.plane,
    }
    return [name for name, is_met in needs.items() if not is_met]


def _energy_window(lines: Lines, recorded: Acquisition, options: ReconstructOptions) -> EnergyWindow:
    low_kev = recorded.lowest_kev if options.threshold_kev is None else options.threshold_kev
    energies = concatenate(list(sample_batches(lines, ["endpoints", "energies_kev"]))).get("energies_kev")
    window = energy_window(energies, low_kev, recorded.window_kev[1] if recorded.window_kev else None, THRESHOLD_KEV)
    if recorded.energy_resolution:
        return window._replace(sigma_kev=511 * recorded.energy_resolution / FWHM_PER_SIGMA)
    return window


def _as_recorded(detector: Detector, lines: Lines, recorded: Acquisition, options: ReconstructOptions) -> Detector:
    """Light piles up in the sensors' gate, but lines that another program made never went through the default one."""
    is_from_light = recorded.phantom or recorded.from_hits or recorded.channel_map or "sigmas" in lines
    is_written = options.detector is not None and "gate_ns" in detector.written.get("sensor", {})
    if is_from_light or is_written or "sensor.gate_ns" in (options.set or {}):
        return detector
    return load_detector(detector, {"sensor.gate_ns": _NO_GATE_NS})


def _system_model(lines: Lines, recorded: Acquisition, options: ReconstructOptions) -> tuple[SystemModel, str]:
    """And a few words on where its attenuation came from."""
    window, threads = _energy_window(lines, recorded, options), options.threads
    chance_of = partial(PairEfficiency, threads=threads)
    scanner = find_scanner(lines, options.detector, options.set, window.low_kev, chance_of, threads)
    field = field_box(options.field_mm)
    if field is not None and overlap(field, view_box(scanner.view)) is None:
        raise InputError("field_mm lies outside the field of view. Give it in mm, in the scanner's frame.")
    mu, attenuation = (None, "none") if options.plane else attenuation_map(options.mu_map, lines, scanner)
    normalisation = None
    if options.normalisation is not None:
        normalisation = normalisation_map(options.normalisation, options.normalisation_source, scanner, threads)
    isotope, detector, positrons = options.isotope or recorded.isotope, scanner.detector, None
    if isotope in POSITRONS:
        positrons = Positrons(isotope, partial(positron_distances, isotope), NON_COLLINEARITY_RAD)

    def simulate(activity: Image, activity_bq: float | None, events: int, timed: bool) -> ScatterSimulation:
        from photopeak.workflows.pet.scatter import simulate_scatter  # loads the simulator's kernels

        assert detector is not None
        emitter = positrons.isotope if positrons else None
        simulated = _as_recorded(detector, lines, recorded, options)
        return simulate_scatter(simulated, mu, emitter, window, threads, activity, activity_bq, events, timed)

    model = SystemModel(
        scanner,
        mu,
        normalisation,
        positrons,
        window,
        has_dead_time=recorded.seconds is not None,
        scatter=options.scatter and detector is not None and not detector.description.layout_only,
        simulate=simulate if detector else None,
        threads=threads,
        fine_projector=_projector(options),
        crystal_efficiency=None if normalisation or options.plane else carried_efficiencies(lines),
    )
    return model, attenuation


def _projector(options: ReconstructOptions) -> type[LineProjector]:
    if options.pet_method == "mlem" and has_gpu(options.device):
        from photopeak.reconstruction.operators.cuda_projector import (  # loads numba-cuda
            CudaProjector,
            check_against_cpu,
        )

        if passes(options.device, check_against_cpu):
            return CudaProjector
    return LineProjector


def _describe(frames: list[Frame], delayed: int, rows: int) -> dict[str, Any]:
    model, counts = frames[0].model, Counter[str]()
    for frame in frames:
        counts.update(frame.lines.counts)
    info: dict[str, Any] = {"units": "Bq/ml" if frames[0].seconds else "relative", **counts}
    for name, count in (("lines_delayed", delayed), ("lines_outside_frames", rows - delayed - counts.total())):
        info |= {name: count} if count else {}
    for share in sorted({name for frame in frames for name in frame.info}):
        info[share] = sum(frame.info.get(share, 0) * len(frame.lines) for frame in frames) / counts["lines"]
    if frames[0].seconds:
        info["dead_time_corrected"] = model.has_dead_time
    return info
