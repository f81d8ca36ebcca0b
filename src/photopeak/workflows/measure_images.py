"""The kinds of `measure` for PET images and lines."""

from typing import Any

import numpy as np
from pydantic import TypeAdapter

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.api.measure import Request
from photopeak.data.image import Image
from photopeak.data.lines import Lines
from photopeak.detector.model import load_detector
from photopeak.detector.phantoms import holds
from photopeak.detector.sources import Points, Rods, Source, Volume
from photopeak.metrics import regions, resolution
from photopeak.metrics.nu4_quality import image_quality
from photopeak.metrics.nu4_sensitivity import nearest_point, pass_near
from photopeak.metrics.peaks import find_peaks
from photopeak.workflows.files import obtain

_POINT_RADIUS_MM = 0.2  # a sphere up to this size is a point source
_SAME_POINT_MM = 2.0
_MOUSE_MM, _RAT_MM = 70.0, 150.0
_LOCATING_LINES = 100_000
_MOST_REGIONS = 1000


def _image(given: Any, frames: bool = False) -> Image:
    """Frames are averaged over their time, unless they are wanted."""
    image, name = obtain(given, Image), "the image" if isinstance(given, Image) else given
    if not (np.isfinite(image.values).all() and image.values.max() > 0):
        raise InputError(f"{name} is blank or holds NaN. Reconstruct it again.")
    return image if frames else image.over_all_frames()


def _source(request: Request, info: dict[str, Any], needed: bool = True) -> Source | None:
    if request.source is None:
        if needed and "source" not in info:
            raise InputError("source: the file does not say what was imaged. Give the phantom with --source.")
        return TypeAdapter(Source).validate_python(info["source"]) if "source" in info else None
    from photopeak.workflows.sources import resolve_source  # loads Numba

    return resolve_source(load_detector(request.detector or info.get("detector") or "block"), request.source)[1]


def _points(request: Request, image: Image) -> Array | None:
    """Those of the source's points that lie in the image, if it has any."""
    source = _source(request, image.info, needed=False)
    beads = [v for v in source.volumes if v.concentration and (v.radius_mm or 1) <= _POINT_RADIUS_MM] if source else []
    points = np.reshape(source.points_mm if isinstance(source, Points) else [v.centre_mm for v in beads], (-1, 3))
    points = points[np.all((points >= image.grid.box[0]) & (points <= image.grid.box[1]), axis=1)]
    return points if len(points) else None


def fwhm(request: Request) -> dict[str, Any]:
    image = _image(request.files[0])
    return {"voxel_mm": image.grid.voxel_mm.tolist(), "peaks": find_peaks(image)}


def nu4_resolution(request: Request) -> dict[str, Any]:
    points = []
    for given in request.files:
        image = _image(given)
        about = {key: image.info[key] for key in ("method", "bin_mm") if key in image.info}
        for top in resolution.point_voxels(image, _points(request, image)):
            points.append(resolution.nu4_resolution(image, top) | about | {"voxel_mm": image.grid.voxel_mm.tolist()})
    return {"points": points}


def intrinsic(request: Request) -> dict[str, Any]:
    image, ideal = map(_image, request.files)
    points = []
    for top in resolution.point_voxels(image, _points(request, image)):
        place = image.grid.origin_mm + top * image.grid.voxel_mm
        (other,) = resolution.point_voxels(ideal, place[None])
        is_there = np.linalg.norm(ideal.grid.origin_mm + other * ideal.grid.voxel_mm - place) < _SAME_POINT_MM
        if not (is_there and ideal.values[tuple(other)] > 0.05 * ideal.values.max()):
            raise InputError(f"the second image has no point at {place.round(1).tolist()} mm. Give the same source's.")
        widths = {
            "image": resolution.gaussian_fwhm(image, top),
            "reconstruction": resolution.gaussian_fwhm(ideal, other),
        }
        excess = widths["image"] ** 2 - widths["reconstruction"] ** 2
        widths["intrinsic"] = np.sqrt(np.where(excess >= 0, excess, np.nan))
        named = {f"{name}_fwhm_mm": dict(zip(resolution.AXES, w.tolist(), strict=True)) for name, w in widths.items()}
        points.append({"position_mm": place.tolist(), **named})
    return {"points": points}


def line_fwhm(request: Request) -> dict[str, Any]:
    image = _image(request.files[0])
    true = _points(request, image)
    points = [resolution.line_fwhm(image, top) for top in resolution.point_voxels(image, true)]
    means = [point["mean_fwhm_mm"] for point in points]
    result: dict[str, Any] = {"mean_fwhm_mm": float(np.mean(means)), "sd_fwhm_mm": float(np.std(means))}
    if true is not None:
        offsets = (np.array([point["position_mm"] for point in points]) - true) * (np.array(image.grid.shape) > 1)
        for point, offset in zip(points, np.linalg.norm(offsets, axis=1).tolist(), strict=True):
            point["offset_mm"] = offset
        result["largest_offset_mm"] = max(point["offset_mm"] for point in points)
    return result | {"voxel_mm": image.grid.voxel_mm.tolist(), "points": points}


def nu4_quality(request: Request) -> dict[str, Any]:
    image = _image(request.files[0])
    result = image_quality(image)
    if request.output:
        from photopeak.report.image_figures import draw_quality_regions  # loads Matplotlib

        request.save(draw_quality_regions(image, result["regions"]))
    return result


def spheres(request: Request) -> dict[str, Any]:
    image = _image(request.files[0])
    source = _source(request, image.info)
    return {"spheres": regions.hot_spheres(image, source.volumes if source else [])}


def rods(request: Request) -> dict[str, Any]:
    image = _image(request.files[0])
    if not isinstance(source := _source(request, image.info), Rods):
        raise InputError('source: it is not of kind = "rods". Give the rods that were imaged with --source.')
    return {"rods": regions.rod_contrast(image, source)}


def activity(request: Request) -> dict[str, Any]:
    image = _image(request.files[0], frames=True)
    names: dict[int, str] = {}
    if len(request.files) > 1:
        labels = _labels(request.files[1], image)
    else:
        labels = np.zeros(image.grid.shape, np.int16)
        for number, volume in enumerate(_volumes(request, image), 1):
            labels[holds(volume, image.grid.axes)] = number
            names[number] = f"{number}: {volume.shape} at {', '.join(f'{x:g}' for x in volume.centre_mm)}"
    if not labels.any():
        raise InputError("no region lies in the image. Give a label image or a --source, in mm in the scanner's frame.")
    result = {"units": image.info.get("units", "unknown"), "regions": regions.region_activity(image, labels, names)}
    result |= {"frames_s": image.info["frames_s"]} if "frames_s" in image.info else {}
    if request.output:
        from photopeak.report.image_figures import draw_curves

        request.save(draw_curves(result))
    return result


def _volumes(request: Request, image: Image) -> list[Volume]:
    source = _source(request, image.info)
    assert source is not None
    own = source.model_dump(include=set(Volume.model_fields), exclude_none=True)
    is_shape = source.kind in ("box", "sphere") or (
        source.kind == "cylinder" and {"radius_mm", "length_mm"} <= set(own)
    )
    filled = [volume for volume in source.volumes if volume.concentration is not None]
    return [*filled, Volume.model_validate(own | {"shape": source.kind})] if is_shape else filled


def _labels(given: Any, image: Image) -> Array:
    """Each voxel takes the label at its centre."""
    found, name = obtain(given, Image), "the label image" if isinstance(given, Image) else given
    values, grid = found.values, found.grid
    if values.ndim != 3 or np.any(values % 1 != 0) or values.min() < 0 or len(np.unique(values)) > _MOST_REGIONS + 1:
        raise InputError(f"{name}: give one 3D image of up to {_MOST_REGIONS:,} whole numbers, with 0 for no region.")
    rows = [np.rint((image.grid.centres(k) - grid.origin_mm[k]) / grid.voxel_mm[k]).astype(int) for k in range(3)]
    return np.pad(values.astype(np.int64), 1)[
        np.ix_(*(np.clip(r, -1, n) + 1 for r, n in zip(rows, grid.shape, strict=True)))
    ]


def nu4_sensitivity(request: Request) -> dict[str, Any]:
    points = sorted(
        (_point_sensitivity(request, obtain(given, Lines)) for given in request.files),
        key=lambda p: p["position_mm"][2],
    )
    result: dict[str, Any] = {"peak_percent": max(point["absolute_percent"] for point in points)}
    if len(points) > 1:
        for name, length in (("mouse", _MOUSE_MM), ("rat", _RAT_MM), ("total", np.inf)):
            central = [point["absolute_percent"] for point in points if abs(point["position_mm"][2]) <= length / 2]
            result[f"{name}_mean_percent"] = float(np.mean(central)) if central else np.nan
    return result | {"points": points}


def _point_sensitivity(request: Request, lines: Lines) -> dict[str, Any]:
    from photopeak.simulation.gamma.positron_range import POSITRONS

    source = lines.info.get("source", {})
    seconds, activity_bq = (
        request.seconds or lines.info.get("seconds"),
        request.activity_bq or source.get("activity_bq"),
    )
    is_counted = request.seconds is None and request.activity_bq is None
    decays = seconds * activity_bq if seconds and activity_bq else lines.info.get("primaries") if is_counted else None
    if not decays:
        raise InputError(f"{lines.origin} does not say how many decays gave it. Give --activity-bq and --seconds.")
    isotope = request.isotope or source.get("isotope") or (None if source else "Na-22")
    if isotope is not None and isotope not in POSITRONS:
        raise InputError(f"isotope: '{isotope}' emits no positrons that are known here. Use {', '.join(POSITRONS)}.")
    endpoints = lines.read(slice(_LOCATING_LINES))["endpoints"]
    endpoints = endpoints[np.isfinite(endpoints).all(axis=1) & (endpoints[:, :3] != endpoints[:, 3:]).any(axis=1)]
    if len(endpoints) < 10:
        raise InputError(f"{lines.origin}: too few lines have a length and no NaN. Check the endpoints' columns.")
    point, net = nearest_point(endpoints), 0
    for batch in lines.batches(["endpoints", "delayed"]):
        net += int(np.sum(pass_near(batch["endpoints"], point) * np.where(batch.get("delayed", 0), -1, 1)))
    branching = POSITRONS[isotope].chance if isotope else 1.0
    return {
        "position_mm": point.tolist(),
        "counts": net,
        "cps_per_bq": net / decays,
        "branching_ratio": branching,
        "absolute_percent": 100 * net / decays / branching,
    }
