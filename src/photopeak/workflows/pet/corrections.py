"""`reconstruct` for PET: read the lines, gather the corrections, and hand both to a method."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.errors import InputError, check_choice
from photopeak._core.gpu.choice import has_gpu, passes
from photopeak.data.events import THRESHOLD_KEV
from photopeak.data.image import Image
from photopeak.data.lines import Lines
from photopeak.data.sinogram import Sinogram
from photopeak.options.reconstruct import PetOptions
from photopeak.reconstruction.operators.projector import LineProjector
from photopeak.reconstruction.pet.field import overlap, view_box
from photopeak.reconstruction.pet.frame import Frame, SystemModel
from photopeak.reconstruction.pet.iterative import mlem_image
from photopeak.reconstruction.pet.line_input import read_list_mode, time_frames, time_span
from photopeak.reconstruction.pet.scanner import find_scanner
from photopeak.simulation.gamma.positron_range import POSITRONS
from photopeak.workflows.files import SINOGRAM, TableLike, obtain
from photopeak.workflows.pet.maps import attenuation_map, normalisation_map


def reconstruct_pet(data: TableLike | Sinogram, options: PetOptions) -> Image | Sinogram:
    check_choice("isotope", options.isotope or "none", [*POSITRONS, "none"])
    origin = str(data) if isinstance(data, str | Path) else "the input"
    if isinstance(data, Sinogram) or origin.lower().endswith(SINOGRAM):
        from photopeak.reconstruction.pet.sinogram_input import from_sinogram

        image = from_sinogram(obtain(data, Sinogram), options, origin)
    else:
        frames, info = _read_frames(obtain(data, Lines), options)
        if options.method == "mlem":
            values, grid, own = mlem_image(frames, options)
        else:
            from photopeak.reconstruction.pet import analytic

            if options.method == "sinogram":
                return analytic.whole_sinogram(frames[0], options, info)
            values, grid, own = (analytic.plane_image if options.plane else analytic.binned_image)(
                frames, options, origin
            )
        own |= {"voxel_mm": float(grid.voxel_mm.min()), "field_mm": grid.box.T.ravel().round(3).tolist()}
        image = Image(np.stack(values, axis=-1) if "frames_s" in info else values[0], grid, info | own)
    if not image.values.max() > 0:
        raise InputError(f"{origin}: the image would be blank. Check the units and the frame, and any --field-mm.")
    return image


def _read_frames(lines: Lines, options: PetOptions) -> tuple[list[Frame], dict[str, Any]]:
    threshold_kev = options.given.get("threshold_kev", lines.info.get("threshold_kev", THRESHOLD_KEV))
    scanner = find_scanner(lines, options.detector, options.set, threshold_kev, options.threads)
    if options.field is not None and overlap(options.field, view_box(scanner.view)) is None:
        raise InputError("field_mm lies outside the field of view. Give it in mm, in the scanner's frame.")
    is_known = scanner.detector is not None and not scanner.detector.description.layout_only
    if options.seconds and not is_known:
        raise InputError("seconds: Bq/ml needs the crystals' size and material. Give a full description as --detector.")
    start_ns, recorded = time_span(lines)
    seconds = options.seconds or recorded
    times = None if options.frames is None else time_frames(options.frames, lines, start_ns, seconds)

    mu, attenuation = (None, "none") if options.plane else attenuation_map(options.mu_map, lines, scanner)
    normalisation = None
    if options.normalisation is not None:
        normalisation = normalisation_map(options.normalisation, options.normalisation_source, scanner, options.threads)
    isotope = options.isotope or lines.info.get("source", {}).get("isotope")
    model = SystemModel(
        scanner,
        mu,
        normalisation,
        isotope if isotope in POSITRONS else None,
        threshold_kev,
        has_dead_time=recorded is not None,
        scatter=options.scatter and is_known,
        threads=options.threads,
        fine_projector=_projector(options),
    )
    prompts, delayeds = read_list_mode(lines, scanner, times, options.uncertainty)
    durations = np.diff(times.edges_s).tolist() if times else [seconds]
    frames = [
        Frame(prompt, delayed, model, duration if is_known and not options.plane else None)
        for prompt, delayed, duration in zip(prompts, delayeds, durations, strict=True)
    ]
    info = {"method": options.method, **_describe(frames, sum(d.counts.total() for d in delayeds), len(lines))}
    info |= {"attenuation": attenuation, "normalisation": "measured" if normalisation else "none", **scanner.info}
    info |= {"frames_s": times.edges_s.tolist(), "lines_per_frame": list(map(len, prompts))} if times else {}
    return frames, info | {name: lines.info[name] for name in ("source",) if name in lines.info}


def _projector(options: PetOptions) -> type[LineProjector]:
    if options.method == "mlem" and has_gpu(options.device):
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
        info |= {"seconds": sum(frame.seconds or 0 for frame in frames), "threshold_kev": model.threshold_kev}
        info |= {"dead_time_corrected": model.has_dead_time}
    return info
