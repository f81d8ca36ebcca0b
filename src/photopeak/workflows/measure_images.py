"""The kinds of `measure` for PET: each brings images or lines together with the phantom that they show."""

from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.acquisition import Acquisition
from photopeak.data.image import Image
from photopeak.data.lines import Lines
from photopeak.detector.isotopes import ISOTOPES, POSITRONS
from photopeak.detector.model import load_detector
from photopeak.detector.phantoms import holds
from photopeak.detector.sources import Points, Rods, Source, Volume
from photopeak.metrics import regions, resolution
from photopeak.metrics.nu4_count_rate import count_rate_curve, count_rates
from photopeak.metrics.nu4_quality import image_quality
from photopeak.metrics.nu4_sensitivity import NA_22_BRANCHING, axial_profile, point_sensitivity
from photopeak.metrics.peaks import find_peaks
from photopeak.metrics.point_images import intrinsic_widths, line_widths
from photopeak.options.measure import MeasureOptions
from photopeak.report.saving import save_figure
from photopeak.workflows.files import obtain

_POINT_RADIUS_MM = 0.2  # a sphere up to this size is a point source


def measure_pet(options: MeasureOptions, picture: Path | None) -> dict[str, Any]:
    if options.kind == "nu4-sensitivity":
        return axial_profile([_sensitivity(options, obtain(given, Lines)) for given in options.files])
    if options.kind == "nu4-count-rate":
        return _count_rate(options, picture)
    if options.kind == "nu4-resolution":
        return {"points": [point for given in options.files for point in _nu4_points(options, _image(given))]}
    if options.kind == "activity":
        return _activity(options, picture)
    image = _image(options.files[0])
    match options.kind:
        case "fwhm":
            return {"voxel_mm": image.grid.voxel_mm.tolist(), "peaks": find_peaks(image)}
        case "intrinsic":
            return intrinsic_widths(image, _image(options.files[1]), _points(options, image))
        case "line-fwhm":
            return line_widths(image, _points(options, image))
        case "spheres":
            source = _source(options, image)
            return {"spheres": regions.hot_spheres(image, source.volumes if source else [])}
        case "rods":
            if not isinstance(source := _source(options, image), Rods):
                raise InputError('source: it is not of kind = "rods". Give the rods that were imaged with --source.')
            return {"rods": regions.rod_contrast(image, source)}
        case _:
            return _nu4_quality(image, picture)


def _image(given: Any, frames: bool = False) -> Image:
    """Frames are averaged over their time, unless they are wanted."""
    image, name = obtain(given, Image), "the image" if isinstance(given, Image) else given
    if not (np.isfinite(image.values).all() and image.values.max() > 0):
        raise InputError(f"{name} is blank or holds NaN. Reconstruct it again.")
    return image if frames else image.over_all_frames()


def _source(options: MeasureOptions, image: Image, needed: bool = True) -> Source | None:
    if options.source is None:
        if needed and image.acquisition.phantom is None:
            raise InputError("source: the file does not say what was imaged. Give the phantom with --source.")
        return image.acquisition.phantom
    from photopeak.workflows.sources import resolve_source  # loads Numba

    return resolve_source(load_detector(options.detector or image.acquisition.detector or "block"), options.source)[1]


def _points(options: MeasureOptions, image: Image) -> Array | None:
    """Those of the source's points that lie in the image, if it has any."""
    source = _source(options, image, needed=False)
    beads = [v for v in source.volumes if v.concentration and (v.radius_mm or 1) <= _POINT_RADIUS_MM] if source else []
    points = np.reshape(source.points_mm if isinstance(source, Points) else [v.centre_mm for v in beads], (-1, 3))
    points = points[np.all((points >= image.grid.box[0]) & (points <= image.grid.box[1]), axis=1)]
    return points if len(points) else None


def _nu4_points(options: MeasureOptions, image: Image) -> list[dict[str, Any]]:
    about: dict[str, Any] = {key: image.info[key] for key in ("method", "bin_mm") if key in image.info}
    about["voxel_mm"] = image.grid.voxel_mm.tolist()
    tops = resolution.point_voxels(image, _points(options, image))
    return [resolution.nu4_resolution(image, top) | about for top in tops]


def _nu4_quality(image: Image, picture: Path | None) -> dict[str, Any]:
    result = image_quality(image)
    if picture:
        from photopeak.report.image_figures import draw_quality_regions  # loads Matplotlib

        save_figure(draw_quality_regions(image, result["regions"]), picture)
    return result


def _activity(options: MeasureOptions, picture: Path | None) -> dict[str, Any]:
    image = _image(options.files[0], frames=True)
    names: dict[int, str] = {}
    if len(options.files) > 1:
        given = options.files[1]
        labels = regions.labels_on(
            obtain(given, Image), "the label image" if isinstance(given, Image) else given, image
        )
    else:
        labels = np.zeros(image.grid.shape, np.int16)
        for number, volume in enumerate(_volumes(options, image), 1):
            labels[holds(volume, image.grid.axes)] = number
            names[number] = f"{number}: {volume.shape} at {', '.join(f'{x:g}' for x in volume.centre_mm)}"
    if not labels.any():
        raise InputError("no region lies in the image. Give a label image or a --source, in mm in the scanner's frame.")
    result = {"units": image.info.get("units", "unknown"), "regions": regions.region_activity(image, labels, names)}
    if image.acquisition.frames_s:
        result["frames_s"] = list(image.acquisition.frames_s)
    if picture:
        from photopeak.report.image_figures import draw_curves

        save_figure(draw_curves(result), picture)
    return result


def _volumes(options: MeasureOptions, image: Image) -> list[Volume]:
    source = _source(options, image)
    assert source is not None
    own = source.model_dump(include=set(Volume.model_fields), exclude_none=True)
    is_shape = source.kind in ("box", "sphere") or (
        source.kind == "cylinder" and {"radius_mm", "length_mm"} <= set(own)
    )
    filled = [volume for volume in source.volumes if volume.concentration is not None]
    return [*filled, Volume.model_validate(own | {"shape": source.kind})] if is_shape else filled


def _isotope(options: MeasureOptions, known: Acquisition) -> str | None:
    isotope = options.isotope or known.isotope
    if isotope is not None and isotope not in POSITRONS:
        raise InputError(f"isotope: '{isotope}' emits no positrons that are known here. Use {', '.join(POSITRONS)}.")
    return isotope


def _mean_activity(options: MeasureOptions, known: Acquisition, isotope: str | None) -> float | None:
    """Over the acquisition, as NU 4 asks, from the activity at its start."""
    activity_bq, elapsed_s = options.activity_bq or known.activity_bq, options.seconds or known.elapsed_s
    if not (activity_bq and elapsed_s and isotope) or known.is_steady:
        return activity_bq
    half_life_s = ISOTOPES[isotope].half_life_s
    if known.source_decays and not options.activity_bq:  # a cut may have moved the start away from time 0
        activity_bq *= 2 ** (-(known.start_ns or 0) / 1e9 / half_life_s)
    return activity_bq * (Acquisition() if options.seconds else known).remaining(half_life_s, 0, elapsed_s)


def _sensitivity(options: MeasureOptions, lines: Lines) -> dict[str, Any]:
    known = lines.timed_acquisition()
    # A simulated source without an isotope gave a pair in each decay.
    isotope = _isotope(options, known) or (None if known.phantom else "Na-22")
    seconds, activity_bq = options.seconds or known.seconds, _mean_activity(options, known, isotope)
    decays = None
    if seconds and activity_bq:
        decays = seconds * activity_bq
    elif options.seconds is None and options.activity_bq is None:
        decays = known.decays
    if not decays:
        raise InputError(f"{lines.origin} does not say how many decays gave it. Give --activity-bq and --seconds.")
    branching = 1.0 if isotope is None else NA_22_BRANCHING if isotope == "Na-22" else POSITRONS[isotope].chance
    if options.background is None:
        return point_sensitivity(lines, decays, branching)
    if not seconds:
        raise InputError(f"{lines.origin} has no duration, which a background needs. Give --seconds.")
    # The standard's background scan is as long as each of the others.
    background = obtain(options.background, Lines)
    ratio = seconds / (background.timed_acquisition().seconds or seconds)
    return point_sensitivity(lines, decays, branching, (background, ratio))


def _count_rate(options: MeasureOptions, picture: Path | None) -> dict[str, Any]:
    if options.activity_bq and len(options.files) > 1:
        raise InputError("activity_bq is that of one file. Leave it out, and the rates are listed without activities.")
    points = []
    for lines in (obtain(given, Lines) for given in options.files):
        known = lines.timed_acquisition()
        if not (seconds := options.seconds or known.seconds):
            raise InputError(f"{lines.origin} has no times, so its rates are not known. Give --seconds.")
        activity_bq = _mean_activity(options, known, _isotope(options, known))
        points.append(count_rates(lines, seconds, activity_bq, options.phantom_mm))
    result = count_rate_curve(points)
    if picture:
        from photopeak.report.image_figures import draw_count_rates

        save_figure(draw_count_rates(result["points"]), picture)
    return result
