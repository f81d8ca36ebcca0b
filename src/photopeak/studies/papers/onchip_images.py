"""The on-chip PET paper's images: its grid of points and its organ-on-chip phantom, by its SART and by the default."""

from typing import Any

import numpy as np

import photopeak
from photopeak._core.arrays import Array
from photopeak.data.acquisition import Acquisition
from photopeak.data.lines import Lines
from photopeak.data.table import Batch, concatenate, take
from photopeak.report.image_figures import draw_curves, draw_series, draw_slabs
from photopeak.studies.chain import Chain
from photopeak.studies.section import Rows, Section

_GRID_FIELD, _SPHERES_FIELD = (-3, 3, -12, 12, -33, 33), (-3, 3, -3, 3, -18, 18)
_SART = {"method": "sart", "plane": "yz", "field_mm": _GRID_FIELD}  # 400 bins, 400 views and five iterations
_FINE_BIN_MM = 0.09
_BEAD_MM, _WARM_SHARE = 0.02, 0.8  # of all decays
_LINE_COUNTS = 3125, 6250, 12_500, 25_000, 50_000, 100_000
_HIDDEN_LINES, _POOL = 12_500, 15  # runs' worth of lines to draw from
_FRAMES, _FRAME_S = 8, 60.0


def _source(chain: Chain, name: str) -> dict[str, Any]:
    return chain.detector.description.sources[name].model_dump(mode="json", exclude_none=True)


def point_grid(chain: Chain) -> Section:
    grid = _source(chain, "grid")
    device, water = grid["volumes"]
    hot = (1 / _WARM_SHARE - 1) * np.prod(water["size_mm"]) / len(grid["points_mm"]) / (4 / 3 * np.pi * _BEAD_MM**3)
    beads = [
        {"shape": "sphere", "centre_mm": p, "radius_mm": _BEAD_MM, "concentration": hot} for p in grid["points_mm"]
    ]
    warm = {"kind": "phantom", "isotope": "F-18", "volumes": [device, water | {"concentration": 1}, *beads]}
    both, on_warm = (
        chain.lines("grid", int(0.6 * chain.scale.lines), threshold_kev=0),
        chain.lines(warm, 2 * chain.scale.lines, threshold_kev=0)["network"],
    )
    alone, true = both["network"], both["true"]
    images = {
        "SART, points alone": (alone, chain.reconstruct(alone, **_SART)),
        "SART, bins half as wide": (alone, chain.reconstruct(alone, bin_mm=_FINE_BIN_MM, **_SART)),
        "SART, true positions": (true, chain.reconstruct(true, **_SART)),
        "Default, warm background": (on_warm, chain.reconstruct(on_warm, field_mm=_GRID_FIELD)),
    }
    rows: Rows = []
    each: Rows = [{"y, z (mm)": f"{y:g}, {z:g}"} for _, y, z in grid["points_mm"]]
    profiles = {}
    for name, (lines, image) in images.items():
        found = photopeak.measure("line-fwhm", image)
        rows.append(
            {"Image": name, "Lines": len(lines), "Voxel": min(found["voxel_mm"]), "Mean FWHM": found["mean_fwhm_mm"]}
            | {"SD": found["sd_fwhm_mm"], "Largest offset": found["largest_offset_mm"]}
        )
        for row, point in zip(each, found["points"], strict=True):
            row[name] = point["mean_fwhm_mm"]
        x, y, z = image.grid.axes
        profile = image.values[np.abs(x).argmin(), np.abs(y).argmin()]
        profiles[name] = z[np.abs(z) < 1.5], profile[np.abs(z) < 1.5] / profile[np.abs(z) < 1.5].max()
    return Section(
        "A grid of F-18 points in water",
        "Lines have no energy cut. Widths are of single rows of voxels, as in the paper, which has 0.55 "
        "\N{PLUS-MINUS SIGN} 0.19 mm. SART's follow its pixel, which the paper does not give, and narrow with noise. "
        f"The warm background holds {_WARM_SHARE:.0%} of the decays. MLEM's widths depend on that share and on "
        "the prior's weight.",
        {"All 21 points (mm)": rows, "FWHM of each (mm)": each},
        {
            "The points": draw_slabs({name: image for name, (_, image) in images.items()}, "zy", (-0.3, 0.3), (33, 12)),
            "Profiles through the middle point": draw_series({"": profiles}, ("z (mm)", "relative activity")),
        },
    )


class _Phantom:
    """The lines of each hot sphere and of the warm ones apart, from which runs with any activities are drawn."""

    def __init__(self, chain: Chain, most: int) -> None:
        source = _source(chain, "spheres")
        volumes = source["volumes"]
        hot = [k for k, volume in enumerate(volumes) if volume.get("radius_mm", 1) < 1]
        ml = np.array([4 / 3 * np.pi * volume.get("radius_mm", 0) ** 3 for volume in volumes])
        warm = [k - 1 for k in hot]
        decays = [volumes[k]["concentration"] * ml[k] for k in hot]
        decays.append(sum(volumes[k]["concentration"] * (ml[k] - ml[k + 1]) for k in warm))
        self._pools, rates = [], []
        for members, share in zip([*([k] for k in hot), warm], np.divide(decays, sum(decays)), strict=True):
            own = [
                v if k in members or "concentration" not in v else v | {"concentration": 0}
                for k, v in enumerate(volumes)
            ]
            lines = chain.lines(source | {"volumes": own}, int((1.1 if len(members) > 1 else 2) * share * most) + 100)
            self._pools.append(lines["network"].read(slice(None)))
            rates.append(share * len(lines["network"]) / (lines["network"].acquisition.decays or 1))
        self.source = source
        self.acquisition = Acquisition.from_info({"detector": chain.detector.tables(), "source": source}, "spheres")
        self.shares, self.lines_per_decay = np.divide(rates, sum(rates)), sum(rates)
        self.decay_shares = np.divide(decays, sum(decays))
        self.radii = [f"{volumes[k]['radius_mm']:g} mm" for k in hot]

    def draw(self, lines: float, factors: Array | float, random: np.random.Generator) -> Batch:
        """So many `lines` if the hot spheres' `factors` are 1."""
        counts = random.poisson(lines * self.shares * np.append(np.broadcast_to(factors, len(self.radii)), 1))
        rows = (random.permutation(len(p["endpoints"]))[:n] for p, n in zip(self._pools, counts, strict=True))
        return concatenate(list(map(take, self._pools, rows)))


def spheres(chain: Chain) -> Section:
    scale, random = chain.scale, np.random.default_rng(chain.seed)
    counts = [count for count in _LINE_COUNTS if count <= scale.lines] or [scale.lines]
    phantom = _Phantom(chain, max(counts[-1], _POOL * _HIDDEN_LINES if scale.runs else 0))

    def measured(batch: Batch, options: dict[str, Any]) -> tuple[Any, list[dict[str, Any]]]:
        image = chain.reconstruct(
            Lines(batch, acquisition=phantom.acquisition), **{"field_mm": _SPHERES_FIELD} | options
        )
        return image, photopeak.measure("spheres", image)["spheres"]

    snr: Rows = []
    contrast: Rows = []
    images = {}
    for count in counts:
        batch = phantom.draw(count, 1, random)
        for name, options in {"SART": _SART, "Default": {}}.items():
            images[name], found = measured(batch, options)
            for table, key in ((snr, "snr_db"), (contrast, "contrast")):
                table.append(
                    {"Method": name, "Lines": count} | {r: s[key] for r, s in zip(phantom.radii, found, strict=True)}
                )
    tables = {"SNR (dB), by sphere radius": snr, "Contrast, of a true 9": contrast}
    if scale.runs:
        factors = random.uniform(0.5, 1.5, (scale.runs, len(phantom.radii)))
        seen = np.array(
            [[s["contrast"] for s in measured(phantom.draw(_HIDDEN_LINES, f, random), {})[1]] for f in factors]
        )
        tables[
            f"At {_HIDDEN_LINES:,} lines, over {scale.runs} runs with hidden activities of 0.5 to 1.5: the slope of "
            "the contrast over its residual SD (dB)"
        ] = [{"Method": "Default"} | dict(zip(phantom.radii, map(_discrimination_db, factors.T, seen.T), strict=True))]
    curves = {
        radius: {name: (counts, [row[radius] for row in snr if row["Method"] == name]) for name in images}
        for radius in phantom.radii
    }
    return Section(
        "The organ-on-chip phantom",
        "SNR is 20 log10 of a hot sphere's mean above the warm shell round it, over the shells' standard deviation. "
        "The paper gives no formula. It has 30.36 dB for the largest sphere at 100,000 lines; 25,000 are adequate.",
        tables,
        {
            f"The spheres from {counts[-1]:,} lines": draw_slabs(images, "zy", (-0.2, 0.2), (18, 3)),
            "SNR against the number of lines": draw_series(curves, ("lines", "SNR (dB)"), level=0),
        },
    )


def _discrimination_db(factors: Array, contrasts: Array) -> float:
    slope, offset = np.polyfit(factors, contrasts, 1)
    return float(20 * np.log10(abs(slope) / np.std(contrasts - slope * factors - offset, ddof=2)))


def kinetics(chain: Chain) -> Section:
    """The hot spheres take up their tracer, each at its own pace."""
    random, each = np.random.default_rng(chain.seed), max(chain.scale.lines // 40, 200)
    phantom = _Phantom(chain, each * _FRAMES)
    factors = 1.5 * (1 - np.exp(-np.outer(np.arange(_FRAMES) + 0.5, [1.0, 0.5, 0.3, 0.15])))
    frames = [phantom.draw(each, row, random) for row in factors]
    for k, frame in enumerate(frames):
        frame["time_ns"] = 1e9 * _FRAME_S * (k + random.random(len(frame["endpoints"])))
    edges = (_FRAME_S * np.arange(_FRAMES + 1)).tolist()
    options = {"frames": edges, "seconds": edges[-1], "field_mm": _SPHERES_FIELD}
    image = chain.reconstruct(Lines(concatenate(frames), acquisition=phantom.acquisition), **options)
    # Each region is a whole organ with a margin, so that no activity spills out of it.
    organs = [v | {"radius_mm": 2.9} for v in phantom.source["volumes"] if v.get("radius_mm") == 2]
    result = photopeak.measure("activity", image, source={"kind": "phantom", "volumes": organs})
    shares = factors.T * phantom.decay_shares[:-1, None] + phantom.decay_shares[-1] / len(organs)
    true = shares * each / phantom.lines_per_decay / _FRAME_S
    ratios = np.array([region["mean_times_ml"] for region in result["regions"]]) / true
    return Section(
        "Uptake against time",
        f"{_FRAMES} frames of {_FRAME_S:g} s with about {each:,} lines each. Each region is one organ.",
        {
            "Measured over true activity": [
                {"Hot radius": radius, "Mean": row.mean(), "SD": row.std()}
                for radius, row in zip(phantom.radii, ratios, strict=True)
            ]
        },
        {"Activity of each organ; the steps are the truth": draw_curves(result, "mean_times_ml", true)},
    )
