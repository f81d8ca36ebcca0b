"""Each step of a real module's calibration, from what its model keeps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure, SubFigure

from photopeak._core.arrays import Array
from photopeak.detector.model import Detector
from photopeak.report.panels import lay_flat
from photopeak.report.style import BLUE, GREEN, GREY, INK, ORANGE, new_figure

_MOST_MODULES = 8
_SOURCES = {"measured": (INK, "measured"), "twin": (BLUE, "fitted twin"), "described": (ORANGE, "as described")}


def draw_conditioning(detector: Detector, arrays: Mapping[str, Array], info: dict[str, Any]) -> Figure:
    """`arrays` are a calibrated model's, under names such as 0.conditioning.gain."""
    modules = list(info["modules"])[:_MOST_MODULES]
    rows = [2 + 2 * (f"{module}.record.twin_rings" in arrays) for module in modules]
    figure = new_figure(2.9 * sum(rows), 14)
    parts = figure.subfigures(len(modules), 1, squeeze=False, height_ratios=rows)[:, 0]
    for part, module, count in zip(parts, modules, rows, strict=True):
        own = {name.rpartition(".")[2]: values for name, values in arrays.items() if name.startswith(f"{module}.")}
        grid = part.subplots(count, 4)
        part.suptitle(f"Module {module}{_expectation(info['modules'][module])}", fontweight="bold")
        _draw_channels(part, grid[0], detector, own)
        _draw_energy(part, [grid[0, 3], *grid[1, :3]], detector, own, info, info["modules"][module])
        _draw_stage(grid[1, 3], detector, own, info["modules"][module])
        if count > 2:
            _draw_twin(part, grid[2:], detector, own, info["photopeak_kev"], info["modules"][module])
    return figure


def _expectation(found: dict[str, Any]) -> str:
    if "expected_mae_mm" not in found:
        return ""
    errors = ", ".join(f"{axis} {mm:.2f}" for axis, mm in found["expected_mae_mm"].items())
    return f": mean errors of about {errors} mm are expected, by the {found['light_response']}'s light response"


def _draw_panel(part: SubFigure, axes: Axes, detector: Detector, values: Array, title: str, **style: Any) -> None:
    panel = detector.readout.panels[0]
    picture = lay_flat(axes, panel, values[panel.channels])
    part.colorbar(axes.imshow(picture, origin="lower", interpolation="nearest", **style), ax=axes, shrink=0.85)
    axes.set_title(title, fontsize=10)


def _draw_channels(part: SubFigure, row: Array, detector: Detector, own: dict[str, Array]) -> None:
    live, panel = own["gain"] > 0, detector.readout.panels[0]
    _draw_panel(part, row[0], detector, own["correlation"], "1. Correlation with neighbours", vmin=0, vmax=1)
    for name, chosen in (("dead", ~live & ~own["hot"]), ("hot", own["hot"])):
        for y, x in np.argwhere(lay_flat(row[0], panel, chosen[panel.channels]) == 1):
            row[0].text(x, y, name, color="white", fontsize=6, ha="center", va="center")
    _draw_panel(part, row[1], detector, np.where(live, own["pedestal"], np.nan), "2. Pedestal (readings)")
    gain = np.where(live, own["gain"] / np.median(own["gain"][live]), np.nan)
    _draw_panel(part, row[2], detector, gain, "3. Relative gain", cmap="coolwarm", vmin=0.5, vmax=1.5)


def _spectrum(axes: Axes, counts: Array, peak: float, colour: str, label: str) -> None:
    axes.stairs(counts / max(counts.sum(), 1), np.linspace(0, 1.5 * peak, len(counts) + 1), color=colour, label=label)
    axes.set(yticks=[], ylabel="events")
    axes.legend(fontsize=7, loc="center left")


def _draw_energy(
    part: SubFigure,
    row: list[Axes],
    detector: Detector,
    own: dict[str, Array],
    info: dict[str, Any],
    found: dict[str, Any],
) -> None:
    peak, by_place, window, image = row
    for axes, name, colour in ((peak, "raw", GREY), (peak, "equalised", BLUE), (window, "calibrated", GREEN)):
        centre = found["photopeak_in_readings"] if axes is peak else info["photopeak_kev"]
        _spectrum(axes, own[f"{name}_spectrum"], centre, colour, f"{name}: {found['energy_resolution'][name]:.1%} FWHM")
    peak.axvline(found["photopeak_in_readings"], color=INK, lw=0.6, ls="--")
    peak.set_xlabel("sum of the readings")
    window.axvspan(*info["window_kev"], color=GREEN, alpha=0.1, lw=0)
    window.set_xlabel("energy (keV)")
    depth = 2 if detector.solid.is_ring else int(np.abs(detector.solid.frames[0, 2]).argmax())
    shown, events = [axis for axis in range(3) if axis != depth], own["events"].sum(axis=depth)
    weights = own["events"] + 1e-3
    height = (weights / own["energy_factor"]).sum(axis=depth) / weights.sum(axis=depth)
    extent = np.column_stack([detector.solid.hull.min(axis=0), detector.solid.hull.max(axis=0)])[shown].ravel()
    has_pieces = "flood_pieces" in own
    maps = [(by_place, height / np.median(height))]
    if has_pieces:
        _draw_crystal_map(image, own["flood_image"], own["flood_pieces"])
    else:
        maps.append((image, events))
    for axes, values in maps:
        part.colorbar(axes.imshow(values.T, origin="lower", extent=tuple(extent)), ax=axes, shrink=0.85)
        axes.set(xlabel=f"{'xyz'[shown[0]]} (mm)", ylabel=f"{'xyz'[shown[1]]} (mm)")
    last = "7. Crystal map" if has_pieces else "7. Events in the window"
    titles = "4. Photopeak", "5. Photopeak by position, relative", "6. Energy window", last
    for axes, title in zip(row, titles, strict=True):
        axes.set_title(title, fontsize=10)


def _draw_crystal_map(axes: Axes, centroids: Array, pieces: Array) -> None:
    """The flood's image, coloured so that neighbouring slabs or pixels differ."""
    colours = np.array([BLUE, GREEN, ORANGE, INK])[2 * (pieces[:, 0] % 2) + pieces[:, 1] % 2]
    axes.scatter(centroids[:, 0], centroids[:, 1], s=0.6, c=colours, linewidths=0, rasterized=True)
    axes.set(xlabel="centroid along x (mm)", ylabel="centroid along z (mm)", aspect="equal")


def _draw_stage(axes: Axes, detector: Detector, own: dict[str, Array], found: dict[str, Any]) -> None:
    for (axis, name), colour in zip(enumerate("xyz"), (BLUE, GREEN, ORANGE), strict=True):
        if f"stage_{name}" in own:
            offset, basis = found["scan"]["stage_offset_mm"][axis], found["scan"]["stage_offset_from"][name]
            axes.plot(*own[f"stage_{name}"], ".-", color=colour, label=f"{name}: {offset:.2f} mm, by {basis}")
            for edge in np.quantile(detector.solid.hull[:, axis], [0, 1]):
                axes.axvline(edge + offset, color=colour, lw=0.8, ls="--")
    axes.set_visible(axes.has_data())
    if axes.has_data():
        axes.set(xlabel="stage (mm)", ylabel="events at a position", ylim=(0, None))
        axes.set_title("8. Stage offset, and the crystal's edges", fontsize=10)
        axes.legend(fontsize=8, loc="lower center")


def _draw_twin(
    part: SubFigure, grid: Array, detector: Detector, own: dict[str, Array], kev: float, found: dict[str, Any]
) -> None:
    sources = _SOURCES | ({"twin": (BLUE, "learnt response")} if found.get("light_response") == "flood" else {})
    for k, (row, where) in enumerate(zip(grid, ("inside", "on the rim"), strict=True)):
        scale = PowerNorm(0.5, 0, own["measured_patterns"][k].max())
        for axes, (name, (_, label)) in zip(row, sources.items(), strict=False):
            title = f"Mean pattern {where}: {label}"
            _draw_panel(part, axes, detector, own[f"{name}_patterns"][k], title, cmap="magma", norm=scale)
    rings, spectrum = grid[:, 3]
    for name, (colour, label) in sources.items():
        rings.plot(100 * own[f"{name}_rings"], "o-" if name == "measured" else "x--", color=colour, label=label, lw=0.8)
        _spectrum(spectrum, own[f"{name}_spectrum"], kev, colour, label)
    rings.set(xlabel="ring of sensors round the brightest", ylabel="share of the light (%)", ylim=(0, None))
    rings.legend(fontsize=8)
    spectrum.set_xlabel("conditioned light (keV)")
