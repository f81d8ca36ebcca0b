"""The AnnPET paper's Figures 7, 9 and 10 and Table 2, and the noise that it leaves out."""

from typing import Any

import numpy as np

import photopeak
from photopeak.data.events import BACKGROUND
from photopeak.data.image import Image
from photopeak.data.lines import Lines
from photopeak.metrics.position_error import miss_distances
from photopeak.metrics.resolution import AXES
from photopeak.options.positioning import DR_CNNS
from photopeak.options.shared import THRESHOLD_KEV
from photopeak.report.image_figures import draw_series
from photopeak.report.style import METHOD_LABELS
from photopeak.studies.chain import Chain
from photopeak.studies.papers.networks import against_default
from photopeak.studies.section import Rows, Section

_LABELS = METHOD_LABELS | {"true": "True positions"}
_BINS_MM = 0.5, 0.25, 0.125  # the first is the paper's
_FEWEST_LINES = 0, 20_000, 80_000  # for each of those; fewer would show mostly their noise
_MAIN_POINT = 5.0, 0.0, 0.0
_NOISE_BQ = 1e5


def _fbp(chain: Chain, lines: Lines, point: tuple[float, ...], bin_mm: float) -> Image:
    field = np.add.outer(point, [-1, 1] * np.array(min(6, 24 * bin_mm))).ravel().tolist()
    return chain.reconstruct(lines, method="fbp", bin_mm=bin_mm, field_mm=field, mu_map="none")


def _bins_mm(lines: int) -> list[float]:
    return [size for size, fewest in zip(_BINS_MM, _FEWEST_LINES, strict=True) if lines >= fewest]


def _widths(image: Image) -> dict[str, Any]:
    widths = photopeak.measure("nu4-resolution", image)["points"][0]["fwhm_mm"]
    return {axis.title(): width for axis, width in widths.items()}


def resolution(chain: Chain) -> Section:
    scale, models = chain.scale, {method: chain.model(method) for method in chain.methods}
    rows: Rows = []
    intrinsic: Rows = []
    for point in chain.points_mm or ():
        count = int(scale.lines * (1 if point == _MAIN_POINT else scale.other_share))
        found = chain.lines({"kind": "points", "points_mm": [point]}, count, models)
        place = {"Offset (mm)": int(point[0]), "z (mm)": int(point[2])}
        for bin_mm in _bins_mm(count):
            wanted = found if bin_mm == _BINS_MM[0] or point == _MAIN_POINT else ["network"]
            images = {name: _fbp(chain, found[name], point, bin_mm) for name in wanted}
            for name, image in images.items():
                about = {"Positions": _LABELS[name], "Bin (mm)": f"{bin_mm:g}", **place, "Lines": len(found[name])}
                rows.append(about | _widths(image))
                if bin_mm == _BINS_MM[0] and name != "true":
                    (own,) = photopeak.measure("intrinsic", image, images["true"])["points"]
                    intrinsic.append(about | {axis.title(): width for axis, width in own["intrinsic_fwhm_mm"].items()})
    water = {"shape": "sphere", "centre_mm": _MAIN_POINT, "radius_mm": 3, "material": "water"}
    source = {"kind": "points", "points_mm": [_MAIN_POINT], "isotope": "F-18", "volumes": [water]}
    lines = chain.lines(source, scale.lines)["network"]
    sizes = _bins_mm(scale.lines)
    positrons = [{"Bin (mm)": f"{size:g}"} | _widths(_fbp(chain, lines, _MAIN_POINT, size)) for size in sizes]

    def against_offset(table: Rows, z: int) -> Any:
        curves: dict[str, dict[str, Any]] = {axis.title(): {} for axis in AXES}
        for name, size in dict.fromkeys((row["Positions"], row["Bin (mm)"]) for row in table):
            own = [row for row in table if (row["Positions"], row["Bin (mm)"], row["z (mm)"]) == (name, size, z)]
            for axis in curves if len(own) > 1 else ():
                curves[axis][f"{name}, {size} mm bins"] = [r["Offset (mm)"] for r in own], [r[axis] for r in own]
        return draw_series(curves, ("offset (mm)", "FWHM (mm)"))

    main = [row for row in rows if (row["Offset (mm)"], 0, row["z (mm)"]) == _MAIN_POINT]
    return Section(
        "Resolution by 3D filtered backprojection",
        "Point sources of exactly opposite photons, measured as NEMA NU 4 prescribes, with no cut but 200 keV. "
        "Published, for the paper's network at 5 mm with 0.5 mm bins: 0.79, 0.70 and 0.71 mm.",
        {
            "FWHM (mm) at 5 mm": main,
            "The same for F-18 in water, by the network": positrons,
            "FWHM (mm) elsewhere, by the network": [
                row for row in rows if row["Positions"] == "Network" and row not in main
            ],
            "Intrinsic FWHM (mm): what the true positions' image does not explain": intrinsic,
        },
        {f"Resolution at z = {z} mm": against_offset(rows, z) for z in (0, 18)}
        | {"Intrinsic resolution at z = 0": against_offset(intrinsic, 0)},
    )


def paper_network(chain: Chain) -> Section:
    published = "Published, after 10 hours on a GPU: 0.42, 0.54 and 0.45 mm."
    return against_default(chain, {"drcnn10": {}}, THRESHOLD_KEV, published)


def training_size(chain: Chain) -> Section:
    scale, methods = chain.scale, [*DR_CNNS, "network"]
    sizes = [max(scale.paper_examples // share, 1000) for share in (16, 4, 1)]
    points = chain.sweep("sizes", {"examples": sizes[::-1], "method": methods}, test_events=scale.test_events // 50)
    errors = {(point["method"], point["examples"]): point["mae_mm"] for point in points}
    curves = {method: (sizes, [errors[method, size] for size in sizes]) for method in methods}
    return Section(
        "Error against the size of the training set",
        f"Each point trained for at most {scale.sweep_minutes:g} minutes. Where that ends a network's training before "
        "its events run out, more of them cannot help. The paper's errors level off at 3 million events.",
        {"Mean absolute error (mm)": [{"Method": m} | {f"{n:,}": errors[m, n] for n in sizes} for m in methods]},
        {"Error against training events": draw_series({"": curves}, ("training events", "mean absolute error (mm)"))},
    )


def noise(chain: Chain) -> Section:
    rows: Rows = []
    for name, sipms, lutetium in (("Neither", 0, 0), ("Lu-176", 0, 1), ("SiPM noise", 1, 0), ("Both", 1, 1)):
        sensors = {"sensor.noise": bool(sipms)}
        model = chain.train(f"section-noise-{sipms}", "network", "fov", chain.scale.paper_minutes / 2, set=sensors)
        options: dict[str, Any] = {
            "set": sensors | {"acquisition.background": bool(lutetium)},
            "activity_bq": _NOISE_BQ,
        }
        events = chain.simulate("beam", chain.scale.test_events // 4, **options)
        found = chain.position(model, events.select(events["origin"] & BACKGROUND == 0), pairs=False)
        source = {"kind": "points", "points_mm": [_MAIN_POINT]}
        count = int(chain.scale.other_share * chain.scale.lines)
        lines = chain.lines(source, count, {"network": model}, **options)["network"]
        stray = np.mean(miss_distances(lines["endpoints"], np.array([_MAIN_POINT])) > 5)
        rows.append(
            {"With": name, "Position error": photopeak.measure("position", found)["mae_mm"]["mean"]}
            | _widths(_fbp(chain, lines, _MAIN_POINT, _BINS_MM[1]))
            | {"Lines over 5 mm off (%)": 100 * stray}
        )
    return Section(
        "Lu-176 and SiPM noise",
        f"The paper has neither. Sources have {_NOISE_BQ / 1e3:g} kBq. Models of the field of view trained for "
        f"{chain.scale.paper_minutes / 2:g} minutes, one with SiPM noise and one without.",
        {"Mean absolute error on the beam, and FWHM at 5 mm with 0.25 mm bins (mm)": rows},
    )
