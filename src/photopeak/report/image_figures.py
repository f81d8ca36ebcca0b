"""Reconstructed images."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Circle, Rectangle
from scipy import ndimage

from photopeak._core.arrays import Array
from photopeak.data.image import Image
from photopeak.report.style import BLUE, GREY, new_figure

_OUTLINE = "#7fd4ff"
_POINT_BLUR_MM = 0.25


def draw_projections(images: dict[str, Image], truth: Array | None = None) -> Figure:
    """Each image summed along z and along y. With true points, they are ringed and the view closes in.

    MLEM leaves such a point in a voxel or two, which could not be seen, so that view is also blurred.
    """
    figure = new_figure(4.4 * len(images) if truth is None else 3.6 * len(images))
    _draw_projections(figure, images, truth)
    return figure


def draw_image(image: Image) -> Figure:
    """Its projections, and a profile along each axis, in which rings and slopes show."""
    figure = new_figure(7.0)
    above, below = figure.subfigures(2, squeeze=False, height_ratios=(4.4, 2.6)).flat
    _draw_projections(above, {"": image}, None)
    values, grid = np.nan_to_num(image.over_all_frames().values), image.grid
    middle, reach = _subject(values)
    bar = [slice(max(k - n, 0), k + n + 1) for k, n in zip(middle, reach, strict=True)]
    places, halves = grid.origin_mm + middle * grid.voxel_mm, (reach + 0.5) * grid.voxel_mm
    panels = below.subplots(1, 3, sharey=True)
    for axis, axes in enumerate(panels):
        others = tuple(k for k in range(3) if k != axis)
        profile = values[(*bar[:axis], slice(None), *bar[axis + 1 :])].mean(axis=others)
        axes.plot(grid.centres(axis), profile, color=BLUE, lw=1)
        at = (f"{'xyz'[k]} = {places[k]:.3g} \N{PLUS-MINUS SIGN} {halves[k]:.2g}" for k in others)
        axes.set_title(f"{', '.join(at)} mm", fontsize=9)
        axes.set_xlabel(f"{'xyz'[axis]} (mm)")
    panels[0].set_ylabel(str(image.info.get("units", "")), parse_math=False)
    return figure


def _subject(values: Array) -> tuple[Array, Array]:
    """The voxel in the subject's middle, or its brightest if the middle is cold; and how far to average round it."""
    # Wide enough that FBP's noise does not pass for the subject.
    smooth = ndimage.uniform_filter(values.astype(np.float32), np.maximum(np.array(values.shape) // 20 * 2 + 1, 3))
    bright = np.argwhere(smooth >= min(smooth.max() / 4, smooth.max()))
    middle = np.rint(bright.mean(axis=0)).astype(int)
    if smooth[tuple(middle)] < smooth.max() / 4:
        peak = ndimage.uniform_filter(values.astype(np.float32), 3).argmax()
        return np.array(np.unravel_index(peak, values.shape)), np.zeros(3, int)
    return middle, (bright.std(axis=0) / 4).astype(int)


def _draw_projections(figure: Figure | SubFigure, images: dict[str, Image], truth: Array | None) -> None:
    for row, (name, image) in zip(figure.subplots(len(images), 2, squeeze=False), images.items(), strict=True):
        grid = image.grid
        low = grid.origin_mm - grid.voxel_mm / 2
        high = low + grid.voxel_mm * grid.shape
        side = int(grid.shape[0] == 1)  # an image of the plane x = 0 is seen along x
        for axes, (right, up) in zip(row, ((0, 1), (side, 2)), strict=True):
            view = image.over_all_frames().values.sum(axis=3 - up - right).T
            if truth is not None:
                view = ndimage.gaussian_filter(view, _POINT_BLUR_MM / grid.voxel_mm[[up, right]])
            extent = low[right], high[right], low[up], high[up]
            shown = axes.imshow(view / (view.max() or 1), "inferno", vmin=0, origin="lower", extent=extent)
            axes.set(xlabel=f"{'xyz'[right]} (mm)", ylabel=f"{'xyz'[up]} (mm)")
            axes.set_title(f"{name}, summed along {'xyz'[3 - up - right]}".removeprefix(", "), fontsize=10)
            if truth is not None:
                half = 0.5 * np.ptp(truth, axis=0).max() + 0.06 * (high[0] - low[0])
                middle = (truth.min(axis=0) + truth.max(axis=0)) / 2
                axes.plot(truth[:, 0], truth[:, up], "o", mfc="none", mec=_OUTLINE, mew=0.6, ms=20)
                axes.set(
                    xlim=(middle[0] - 1.4 * half, middle[0] + 1.4 * half),
                    ylim=(middle[up] - half, middle[up] + half),
                    facecolor="black",
                )
        figure.colorbar(shown, ax=list(row), label="relative activity", shrink=0.9, pad=0.02)


def _draw_slab(axes: Axes, image: Image, plane: str, limits: tuple[float, float], top: float | None = None) -> None:
    """The mean between two limits along the axis that is not in `plane`, which names the right and the up axis."""
    right, up = ("xyz".index(name) for name in plane)
    along, box = 3 - right - up, image.grid.box
    apart = np.abs(image.grid.centres(along) - np.mean(limits))
    view = image.values.compress(apart <= max(np.ptp(limits) / 2, apart.min()), along).mean(axis=along)
    view = view.T if right < up else view
    extent = (*box[:, right], *box[:, up])
    axes.imshow(view, "inferno", vmin=0, vmax=top or np.quantile(view, 0.9999), origin="lower", extent=extent)
    axes.set(xlabel=f"{plane[0]} (mm)", ylabel=f"{plane[1]} (mm)", facecolor="black")


def draw_slabs(
    images: dict[str, Image], plane: str, limits: tuple[float, float], half_mm: tuple[float, float]
) -> Figure:
    """The same view of several images, each on its own colour scale. Wide views are stacked."""
    is_wide = half_mm[0] > 2 * half_mm[1]
    figure = new_figure(len(images) * (9.5 * half_mm[1] / half_mm[0] + 0.8) if is_wide else 4.6)
    panels = figure.subplots(*((len(images), 1) if is_wide else (1, len(images))), squeeze=False).ravel()
    for axes, (name, image) in zip(panels, images.items(), strict=True):
        _draw_slab(axes, image, plane, limits)
        axes.set(xlim=(-half_mm[0], half_mm[0]), ylim=(-half_mm[1], half_mm[1]))
        axes.set_title(name, fontsize=10)
    return figure


def draw_quality_regions(image: Image, regions: dict[str, dict[str, Any]]) -> Figure:
    """The three sections of the NU 4 phantom and a view from the side, with the regions that were measured."""
    figure = new_figure(3.6)
    *sections, side = figure.subplots(1, 4)
    x, y, _ = regions["uniform"]["centre_mm"]
    top = 1.8 * float(np.median(image.values[image.values > np.quantile(image.values, 0.99) / 4]))
    _draw_slab(side, image, "xz", (y - 2, y + 2), top)
    side.set_title("From the side", fontsize=10)
    for axes, title, first in zip(
        sections, ("Rods", "Uniform", "Water and air"), ("rod 1 mm", "uniform", "water"), strict=True
    ):
        z, length = regions[first]["centre_mm"][2], regions[first]["length_mm"]
        _draw_slab(axes, image, "xy", (z - length / 2, z + length / 2), top)
        axes.set(xlim=(x - 18, x + 18), ylim=(y - 18, y + 18))
        axes.set_title(title, fontsize=10)
        for region in regions.values():
            (a, b, c), radius = region["centre_mm"], region["radius_mm"]
            if c == z:
                style: dict[str, Any] = {"fill": False, "color": _OUTLINE, "lw": 0.8}
                axes.add_patch(Circle((a, b), radius, **style))
                side.add_patch(Rectangle((a - radius, z - length / 2), 2 * radius, length, **style))
    return figure


def draw_curves(result: dict[str, Any], key: str = "mean", truth: Array | None = None) -> Figure:
    """Each region's activity against time, as `measure activity` gives it, and any true values [region, frame]."""
    figure = new_figure(3.6)
    axes, edges = figure.subplots(), np.array(result.get("frames_s", [0, 1]))
    middles = (edges[1:] + edges[:-1]) / 2
    for k, region in enumerate(result["regions"]):
        label = region["region"].replace("$", r"\$")
        (line,) = axes.plot(middles, np.ravel(region[key]), "o-" if truth is None else "o", label=label)
        if truth is not None:
            axes.stairs(truth[k], edges, baseline=None, color=line.get_color(), lw=1)
    axes.set(xlabel="time (s)", ylabel=result["units"] if key == "mean" else "Bq", ylim=(0, None))
    if len(result["regions"]) <= 12:
        figure.legend(loc="outside right upper", frameon=False)
    return figure


def draw_count_rates(points: list[dict[str, Any]]) -> Figure:
    """As `measure nu4-count-rate` gives them."""
    is_known = all(point["activity_bq"] for point in points)
    x = [point["activity_bq"] / 1e6 if is_known else point["total_cps"] / 1000 for point in points]
    names = {"total": "Total", "true": "True", "scatter": "Scattered", "random": "Random", "necr": "Noise-equivalent"}
    curves = {label: (x, [point[f"{name}_cps"] / 1000 for point in points]) for name, label in names.items()}
    return draw_series({"": curves}, ("activity (MBq)" if is_known else "total rate (kcps)", "rate (kcps)"))


def draw_series(
    panels: dict[str, dict[str, tuple[Any, Any]]], labels: tuple[str, str], level: float | None = None
) -> Figure:
    """A panel for each key, with its named curves. With a `level`, that is marked and the x axis is logarithmic."""
    figure = new_figure(3.4)
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, curves) in zip(row, panels.items(), strict=True):
        for name, (x, y) in curves.items():
            axes.plot(x, np.array(y, float), "o-", ms=4, label=name)
        axes.set_xlabel(labels[0])
        axes.set_title(title, fontsize=10)
        if level is not None:
            axes.axhline(level, color=GREY, ls="--", lw=1)
            axes.set_xscale("log")
    row[0].set(ylabel=labels[1], ylim=(min(row[0].get_ylim()[0], 0), None))
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure
