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
from photopeak.data.lines import Lines
from photopeak.data.sinogram import Sinogram
from photopeak.detector.isotopes import POSITRONS
from photopeak.options.reconstruct import ReconstructOptions
from photopeak.options.shared import THRESHOLD_KEV
from photopeak.reconstruction.operators.projector import LineProjector
from photopeak.reconstruction.pet.field import field_box, overlap, view_box
from photopeak.reconstruction.pet.frame import Frame, Positrons, ScatterSimulation, SystemModel
from photopeak.reconstruction.pet.iterative import mlem_image
from photopeak.reconstruction.pet.line_input import Frames, read_list_mode, time_frames
from photopeak.reconstruction.pet.scanner import find_scanner
from photopeak.simulation.gamma.pair_efficiency import PairEfficiency
from photopeak.simulation.gamma.positron_range import positron_distances
from photopeak.simulation.gamma.positrons import NON_COLLINEARITY_RAD
from photopeak.workflows.pet.maps import attenuation_map, normalisation_map


def reconstruct_pet(data: Lines | Sinogram, options: ReconstructOptions, origin: str) -> Image | Sinogram:
    if isinstance(data, Sinogram):
        from photopeak.reconstruction.pet.sinogram_input import from_sinogram

        image = from_sinogram(data, options, origin)
    else:
        frames, acquisition, info = _read_frames(data, options)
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
        image = Image(np.stack(values, axis=-1) if acquisition.frames_s else values[0], grid, info | own, acquisition)
    if not image.values.max() > 0:
        raise InputError(f"{origin}: the image would be blank. Check the units and the frame, and any --field-mm.")
    return image


def _read_frames(lines: Lines, options: ReconstructOptions) -> tuple[list[Frame], Acquisition, dict[str, Any]]:
    """The frames, and the image's record and `info` so far."""
    recorded = lines.timed_acquisition()
    model, attenuation = _system_model(lines, recorded, options)
    scanner = model.scanner
    is_known = scanner.detector is not None and not scanner.detector.description.layout_only
    if options.seconds and not is_known:
        raise InputError("seconds: Bq/ml needs the crystals' size and material. Give a full description as --detector.")
    taken = replace(recorded, seconds=options.seconds, kept_share=1.0) if options.seconds else recorded
    times = None if options.frames is None else time_frames(options.frames, lines, taken)
    prompts, delayeds = read_list_mode(lines, scanner, times, options.uncertainty)
    durations = _counting_seconds(taken, times, lines.origin) if is_known and not options.plane else None
    frames = [
        Frame(prompt, delayed, model, durations[k] if durations else None)
        for k, (prompt, delayed) in enumerate(zip(prompts, delayeds, strict=True))
    ]
    info = {"method": options.pet_method, **_describe(frames, sum(d.counts.total() for d in delayeds), len(lines))}
    info |= {"attenuation": attenuation, "normalisation": "measured" if model.normalisation else "none", **scanner.info}
    acquisition = Acquisition(
        scanner=scanner.detector.tables() if scanner.detector else None,
        phantom=recorded.phantom,
        isotope=recorded.isotope,
        activity_bq=recorded.activity_bq,
    )
    if durations:
        acquisition = replace(acquisition, seconds=sum(durations), threshold_kev=model.threshold_kev)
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


def _system_model(lines: Lines, recorded: Acquisition, options: ReconstructOptions) -> tuple[SystemModel, str]:
    """And a few words on where its attenuation came from."""
    limits = options.threshold_kev, recorded.lowest_kev, THRESHOLD_KEV
    threshold_kev, threads = next(limit for limit in limits if limit is not None), options.threads
    scanner = find_scanner(
        lines, options.detector, options.set, threshold_kev, partial(PairEfficiency, threads=threads)
    )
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

    def simulate(activity: Image, activity_bq: float | None, events: int) -> ScatterSimulation:
        from photopeak.workflows.pet.scatter import simulate_scatter  # loads the simulator's kernels

        assert detector is not None
        emitter = positrons.isotope if positrons else None
        return simulate_scatter(detector, mu, emitter, threshold_kev, threads, activity, activity_bq, events)

    model = SystemModel(
        scanner,
        mu,
        normalisation,
        positrons,
        threshold_kev,
        has_dead_time=recorded.seconds is not None,
        scatter=options.scatter and detector is not None and not detector.description.layout_only,
        simulate=simulate if detector else None,
        threads=threads,
        fine_projector=_projector(options),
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
