"""The images that correct a reconstruction: attenuation, and a measured normalisation."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.files import companion_file
from photopeak._core.invocation import warn
from photopeak.data.image import Grid, Image
from photopeak.data.lines import Lines
from photopeak.detector.model import Detector, load_detector
from photopeak.detector.phantoms import half_size, paint
from photopeak.detector.sources import SourceLike, Volume, Voxels
from photopeak.formats.base.channel_map import FileSettings
from photopeak.reconstruction.operators.projector import LineProjector, line_integrals
from photopeak.reconstruction.pet.field import lattice_grid, overlap, resample, smoothed, union, view_box, widened
from photopeak.reconstruction.pet.line_input import read_list_mode
from photopeak.reconstruction.pet.scanner import Scanner
from photopeak.reconstruction.pet.sensitivity import LineFunction, mean_over_lines, sensitivity_image
from photopeak.simulation.gamma.pair_efficiency import attenuation_per_mm
from photopeak.simulation.sources.regions import source_volumes
from photopeak.workflows.files import obtain, read_stored
from photopeak.workflows.sources import carried_phantom, resolve_source

WATER_PER_MM = 0.0096  # at 511 keV
_MU_VOXELS = 500_000
_PER_MM, _PER_CM = (0.002, 0.03), (0.03, 0.4)  # of a subject, from lung to bone
_LINES_TRIED, _FEWEST_CROSSING = 20_000, 0.2
_NORMALISATION_VOXELS_ACROSS = 48
_LINES_PER_SMOOTHED_VOXEL = 2500  # which leaves about 1% of noise
_FEWEST_NORMALISATION_LINES = 10_000
_ANY_PRESET = "block"  # lends its library of materials where there is no description


def attenuation_map(given: Any, lines: Lines, scanner: Scanner) -> tuple[Image | None, str]:
    """Per mm, and a few words on where it came from. By default it is the phantom that simulated lines carry."""
    if given is None:
        found = _phantom_map(phantom, scanner) if (phantom := _carried(lines)) else None
        return found, "from the simulated phantom" if found else "none"
    if isinstance(given, str) and given == "none":
        return None, "none"
    is_file = (
        isinstance(given, str | Path)
        and Path(given).suffix.lower() not in ("", ".toml")
        and ":" not in Path(given).name
    )
    if not (is_file or isinstance(given, Image)):
        if found := _phantom_map(given, scanner):
            return found, "from a phantom's description"
        raise InputError("mu_map: that source has no material in the field of view. Give its volumes a material.")
    image, name = obtain(given, Image), "mu_map" if isinstance(given, Image) else str(given)
    values = _checked_values(image, name)
    filled = values[values > 0].astype(float)
    typical = np.quantile(filled, 0.5, weights=filled**2, method="inverted_cdf")  # so that air has no say
    if not _PER_MM[0] <= typical <= _PER_CM[1]:
        raise InputError(
            f"{name}: its values are about {typical:.3g}, but water has {WATER_PER_MM} per mm or "
            f"{10 * WATER_PER_MM:g} per cm at 511 keV. Give the map in one of these."
        )
    unit, mm = ("cm", 10) if typical > _PER_MM[1] else ("mm", 1)
    if found := _within_view(Image(values / mm, image.grid), scanner):
        _check_lines_cross(found, lines, name)
        return found, f"from a map, read as per {unit}"
    raise InputError(f"{name} holds nothing in the field of view. Give it an affine in mm, in the scanner's frame.")


def _check_lines_cross(mu: Image, lines: Lines, name: str) -> None:
    """Every true line starts in the subject, so only randoms and scatter can miss a map that is in its place."""
    rows = lines.read(slice(_LINES_TRIED), ["endpoints", "delayed"])
    ends = rows["endpoints"][np.isfinite(rows["endpoints"]).all(axis=1) & (rows.get("delayed", 0) == 0)]
    if not len(ends):
        return
    is_matter = mu.values > _PER_MM[0] / 2
    share = np.mean(line_integrals(is_matter.astype(np.float32), mu.grid, ends.astype(np.float32), 1) > 0)
    message = f"{name} misses the subject: only {share:.0%} of the lines cross its matter. Check its origin and axes."
    if share < _FEWEST_CROSSING:
        raise InputError(message)
    if share < 0.5:
        warn(message)


def _carried(lines: Lines) -> dict[str, Any] | None:
    phantom = carried_phantom(lines)
    return phantom.model_dump(mode="json", exclude_none=True) if phantom else None


def _checked_values(image: Image, name: str) -> Array:
    if image.values.ndim != 3 or not np.isfinite(image.values).all() or image.values.max() <= 0:
        raise InputError(f"{name}: it must be one 3D image, without NaN, and not blank. Mend it.")
    return np.maximum(image.values, 0)


def _map_grid(box: Array, scanner: Scanner) -> Grid | None:
    if (seen := overlap(box, view_box(scanner.view))) is None:
        return None
    voxel = max(float(np.cbrt(np.ptp(seen, axis=0).prod() / _MU_VOXELS)), 0.2)
    return lattice_grid(scanner.view, voxel, widened(seen, voxel))


def _within_view(mu: Image, scanner: Scanner) -> Image | None:
    """On a grid that is no larger than it must be."""
    filled = np.argwhere(mu.values > 0.02 * WATER_PER_MM)
    if not len(filled):
        return None
    corners = np.array([filled.min(axis=0) - 1, filled.max(axis=0) + 1])
    if (grid := _map_grid(mu.grid.origin_mm + corners * mu.grid.voxel_mm, scanner)) is None:
        return None
    wider = Grid(tuple(n + 2 for n in mu.grid.shape), mu.grid.voxel_mm, mu.grid.origin_mm - mu.grid.voxel_mm)
    values = resample(Image(np.pad(mu.values, 1), wider), grid)
    return Image(values, grid) if values.any() else None


def _phantom_map(source: SourceLike, scanner: Scanner) -> Image | None:
    detector, found = resolve_source(scanner.detector or load_detector(_ANY_PRESET), source)
    volumes = [volume for volume in source_volumes(detector, found) if volume.material]
    if isinstance(found, Voxels) and found.density_file:
        density = obtain(found.density_file, Image)
        per_density = _per_mm(detector)[found.material] / detector.description.materials[found.material].density_g_cm3
        return _within_view(Image(per_density * density.values, density.grid), scanner)
    if not volumes or (grid := _map_grid(_bounds(volumes), scanner)) is None:
        return None
    per_mm = _per_mm(detector)
    return Image(paint([(volume, per_mm[volume.material or ""]) for volume in volumes], grid.axes), grid)


def _per_mm(detector: Detector) -> dict[str, float]:
    materials = detector.description.materials
    return dict(zip(materials, attenuation_per_mm(list(materials.values())), strict=True))


def _bounds(volumes: list[Volume]) -> Array:
    return union([widened(np.array([volume.centre_mm] * 2), half_size(volume)) for volume in volumes])


def normalisation_map(given: Any, source: SourceLike | None, scanner: Scanner, threads: int | None) -> Image:
    """The measured sensitivity over the one that the geometry gives, with a mean of 1."""
    found = read_stored(Path(given), FileSettings()) if isinstance(given, str | Path) else given
    grid = lattice_grid(scanner.view, 2 * scanner.view.radius_mm / _NORMALISATION_VOXELS_ACROSS)
    expected = sensitivity_image(scanner.sensitivity, scanner.view, grid)
    if isinstance(found, Image):
        name = str(given) if isinstance(given, str | Path) else "normalisation"
        measured, width = resample(Image(_checked_values(found, name), found.grid), grid), 0.0
        covered = paint([(_box_volume(found.grid.box), 1.0)], grid.axes, 1) * (measured > 0)
        # At the edge of what it covers, interpolation has mixed in zeros.
        expected *= ndimage.binary_erosion(covered, border_value=1)
        if not expected.any():
            raise InputError(
                f"{name} does not cover the field of view. Give it an affine in mm, in the scanner's frame."
            )
    else:
        lines = obtain(found, Lines)
        measured, expected, count = _uniform_scan(lines, source, scanner, grid, expected, threads)
        # A voxel is crossed by the lines of a whole row.
        crossings = count * _NORMALISATION_VOXELS_ACROSS / np.count_nonzero(expected)
        width = max(np.sqrt(_LINES_PER_SMOOTHED_VOXEL / crossings / (4 * np.pi)), 0.5)
    known = expected > 0
    ratio = np.divide(measured, expected, out=np.zeros_like(expected), where=known)
    ratio = smoothed(ratio, expected, width) / (measured[known].sum() / expected.sum())
    nearest = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
    return Image(ratio[tuple(nearest)], grid)


def carried_efficiencies(lines: Lines) -> LineFunction | None:
    """Those of the PETSIRD file that the lines came from. It must lie beside them, since anyone may have sent them."""
    if (name := lines.acquisition.efficiencies_file) is None:
        return None
    from photopeak.formats.external.petsird_header import read_efficiencies
    from photopeak.reconstruction.pet.crystal_efficiency import CrystalEfficiency

    try:
        path = companion_file(Path(lines.origin), name)
    except InputError:
        raise InputError(
            f"{lines.origin} takes its crystals' efficiencies from '{name}', which is not in its folder. Put it there, "
            "or give --normalisation."
        ) from None
    return CrystalEfficiency(*read_efficiencies(path))


def _box_volume(box: Array) -> Volume:
    return Volume(shape="box", centre_mm=tuple(box.mean(axis=0)), size_mm=tuple(np.minimum(np.ptp(box, axis=0), 2000)))


def _uniform_scan(
    lines: Lines, source: SourceLike | None, scanner: Scanner, grid: Grid, geometric: Array, threads: int | None
) -> tuple[Array, Array, int]:
    """The sensitivity at which MLEM would leave the scan's true image as it is; the expected one; and the count."""
    source = source or _carried(lines)
    if source is None:
        raise InputError(
            f"{lines.origin} does not say what was scanned. Give --normalisation-source: a phantom's TOML file, "
            "or fov for a cylinder in air of 0.9 times the field of view's radius."
        )
    if scanner.detector is None and (source == "fov" or (isinstance(source, Mapping) and len(source) < 2)):
        raise InputError("normalisation_source: without --detector there is no fov. Give the cylinder's size.")
    detector, found = resolve_source(scanner.detector or load_detector(_ANY_PRESET), source)
    filled = [(v, v.concentration) for v in source_volumes(detector, found) if v.concentration is not None]
    activity = paint(filled, grid.axes, 3)
    inside = ndimage.binary_erosion(activity > 0.9 * activity.max(), border_value=1) & (geometric > 0)
    if not inside.any():
        raise InputError(f"{lines.origin}: a normalisation needs a source that fills a volume. Scan a wide cylinder.")
    scan = read_list_mode(lines, scanner, None)[0][0]
    if len(scan) < _FEWEST_NORMALISATION_LINES:
        raise InputError(f"{lines.origin}: {len(scan):,} lines are too few for a normalisation. Scan for longer.")
    if mu := _phantom_map(source, scanner):

        def spared(endpoints: Array) -> Array:
            return np.exp(-line_integrals(mu.values, mu.grid, endpoints, threads))

        geometric = geometric * resample(
            mean_over_lines(spared, scanner.efficiency, scanner.view, grid.box, threads), grid
        )
    measured = LineProjector(grid, threads).back_ratio(activity, scan.blocks)
    return measured, geometric * inside, len(scan)
