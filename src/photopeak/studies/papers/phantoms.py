"""Experiments that suit any PET scanner: NEMA NU 4's sensitivity and image quality, rods, and a water cylinder."""

from typing import Any

import numpy as np
from scipy import ndimage

import photopeak
from photopeak.data.image import Image
from photopeak.data.lines import Lines
from photopeak.data.true_lines import true_lines
from photopeak.options.shared import THRESHOLD_KEV
from photopeak.report.image_figures import draw_quality_regions, draw_series, draw_slabs
from photopeak.studies.chain import Chain
from photopeak.studies.section import Rows, Section

_RODS = {"kind": "rods", "diameters_mm": [0.4, 0.5, 0.6, 0.75, 1.0, 1.35], "radius_mm": 7.0, "length_mm": 4.0}
_ROD_ITERATIONS = {True: (2, 4, 8), False: (1, 2, 4)}  # by whether sigmas are used, which slows convergence
_ROD_VOXEL_MM, _ROD_SUBSETS = 0.15, 6
_CYLINDER_MM = 14.0, 30.0  # radius and length
_QUANTITATIVE: dict[str, dict[str, Any]] = {"MLEM": {"voxel_mm": 1.0}, "FBP": {"method": "fbp", "bin_mm": 1.0}}
_DECAYS_PER_S = 1e5


def nu4_sensitivity(chain: Chain) -> Section:
    view, found = chain.detector.field_of_view, []
    assert view is not None
    for z in np.linspace(view.z_low_mm, view.z_high_mm, 11)[1:-1]:
        events = chain.simulate(f"nu4-point:0,0,{z}", chain.scale.lines // 2, optics="none")
        found.append(
            Lines(
                true_lines(events.read(slice(None)), chain.detector, THRESHOLD_KEV)[0], acquisition=events.acquisition
            )
        )
    result = photopeak.measure("nu4-sensitivity", *found)
    curve = np.array([(point["position_mm"][2], point["absolute_percent"]) for point in result["points"]]).T
    return Section(
        "NEMA NU 4 sensitivity",
        "Na-22 in its acrylic cube, stepped along the axis. Lines join true positions with at least 200 keV each.",
        {"Percent of positrons": [{"Peak": result["peak_percent"], "Mean over 70 mm": result["mouse_mean_percent"]}]},
        {"Sensitivity along the axis": draw_series({"": {"Na-22": tuple(curve)}}, ("z (mm)", "sensitivity (%)"))},
    )


def nu4_image_quality(chain: Chain) -> Section:
    lines = chain.lines("nu4-iq", 2 * chain.scale.lines)["network"]
    image = chain.reconstruct(lines)
    result = photopeak.measure("nu4-quality", image)
    uniform, rods = result["uniformity"], result["rods"]
    return Section(
        "NEMA NU 4 image quality",
        f"{len(lines):,} lines by the network and the default MLEM, {image.info['updates']} updates on "
        f"{image.info['voxel_mm']:g} mm voxels. The standard's 20 minutes would give a few hundred million lines.",
        {
            "Uniformity and spill-over": [
                {"SD (%)": uniform["sd_percent"]}
                | {f"Spill-over, {name}": cold["ratio"] for name, cold in result["spill_over"].items()}
            ],
            "Recovery coefficients": [{f"{rod['diameter_mm']:g} mm": rod["recovery_coefficient"] for rod in rods}],
        },
        {"The phantom, with the regions that were measured": draw_quality_regions(image, result["regions"])},
    )


def hot_rods(chain: Chain) -> Section:
    """Noise is that of a warm cylinder beside the rods, which gets the same reconstruction."""
    warm = {"shape": "cylinder", "centre_mm": [0, 0, 7], "radius_mm": 4, "length_mm": 3}
    source = _RODS | {"isotope": "F-18"}
    beside = {"kind": "phantom", "isotope": "F-18", "volumes": [warm | {"material": "water", "concentration": 1}]}
    parts = [chain.lines(given, chain.scale.lines // 2)["network"] for given in (source, beside)]
    lines = Lines({name: np.concatenate([part[name] for part in parts]) for name in parts[0].names}, parts[0].info)
    rows: Rows = []
    images = {}
    for uses, counts in _ROD_ITERATIONS.items():
        for count in counts:
            options = {"voxel_mm": _ROD_VOXEL_MM, "field_mm": (-8, 8, -8, 8, -4, 10), "mu_map": "none"}
            image = chain.reconstruct(lines, uncertainty=uses, iterations=count, subsets=_ROD_SUBSETS, **options)
            rods = photopeak.measure("rods", image)["rods"]
            rows.append(
                {"Sigmas": "used" if uses else "ignored", "Updates": count * _ROD_SUBSETS, "Noise (%)": _noise(image)}
                | {f"{rod['diameter_mm']:g} mm": rod["peak_to_valley"] for rod in rods}
            )
            if count == counts[1]:
                images[f"Sigmas {rows[-1]['Sigmas']}, noise {rows[-1]['Noise (%)']:.0f}%"] = image
    curves = {
        size: {
            f"Sigmas {name}": tuple(np.array([(r["Noise (%)"], r[size]) for r in rows if r["Sigmas"] == name], float).T)
            for name in ("used", "ignored")
        }
        for size in ("0.6 mm", "0.75 mm", "1 mm")
    }
    return Section(
        "What each line's uncertainty gains",
        f"F-18 rods beside a warm cylinder, {len(lines):,} lines in all, by MLEM on {_ROD_VOXEL_MM} mm voxels. Noise "
        "is the cylinder's standard deviation over its mean, in cubes of three voxels.",
        {"Peak over valley, by rod diameter": rows},
        {
            "Contrast against noise": draw_series(curves, ("noise (%)", "peak over valley")),
            "The rods": draw_slabs(images, "xy", (-1.2, 1.2), (8, 8)),
        },
    )


def _noise(image: Image) -> float:
    x, y, z = np.ix_(*image.grid.axes)
    values = ndimage.uniform_filter(image.values, 3)[(np.hypot(x, y) < 2.8) & (np.abs(z - 7) < 0.7)]
    return float(100 * values.std() / values.mean())


def quantitation(chain: Chain) -> Section:
    radius, length = _CYLINDER_MM
    source = {"kind": "cylinder", "isotope": "F-18", "radius_mm": radius, "length_mm": length, "material": "water"}
    lines = chain.lines(source, chain.scale.lines)["network"]
    true, rows, images = 1000 * _DECAYS_PER_S / (np.pi * radius**2 * length), [], {}
    for name, options in _QUANTITATIVE.items():
        image = images[name] = chain.reconstruct(
            lines, seconds=(lines.acquisition.decays or 0) / _DECAYS_PER_S, **options
        )
        x, y, z = np.broadcast_arrays(*np.ix_(*image.grid.axes))
        out, along = np.hypot(x, y) / (radius - 2), np.abs(z) / (length / 2 - 2)
        parts = {"Whole": out >= 0, "Core": out < 0.5, "Rim": out > 0.8, "Middle": along < 0.3, "Ends": along > 0.7}
        inside = (out < 1) & (along < 1)
        rows.append({"Method": name} | {key: image.values[part & inside].mean() / true for key, part in parts.items()})
    return Section(
        "Activity of a water cylinder",
        f"F-18, {2 * radius:g} mm wide and {length:g} mm long; {len(lines):,} lines by the network, corrected for "
        "attenuation and scatter. The outer 2 mm are left out.",
        {"Measured over true Bq/ml": rows},
        {"The cylinder from the side": draw_slabs(images, "xz", (-4, 4), (20, 20))},
    )
