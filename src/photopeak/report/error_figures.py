"""Where, and by how much, positions are wrong."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import LogLocator

from photopeak._core.arrays import Array
from photopeak.detector.solid import Solid
from photopeak.report.style import BLUE, GREY, INK, new_figure

_FEWEST_IN_BIN = 5


def draw_error_maps(solid: Solid, place: Array, errors: dict[str, Array]) -> Figure:
    """For each method, the mean absolute error seen from the sensors and from the side."""
    figure = new_figure(3.7)
    _draw_two_views(figure, solid, place, errors)
    return figure


def _mean_errors(place: Array, errors: Array, up: int, per_bin: int = 80) -> tuple[Array, Array, Array]:
    """Against the axial coordinate and another: the bins' edges, and the map."""
    low, high = place.min(axis=0), place.max(axis=0) + 1e-6
    step = max(np.sqrt(np.prod((high - low)[:2]) * per_bin / len(place)), (high - low).max() / 200)
    edges = [np.linspace(low[k], high[k], max(round((high - low)[k] / step * (1 + (k == 2))), 4) + 1) for k in (up, 1)]
    where = place[:, up], place[:, 1], edges
    counts, sums = np.histogram2d(*where)[0], np.histogram2d(*where, weights=np.nanmean(np.abs(errors), axis=1))[0]
    return edges[1], edges[0], np.where(counts >= _FEWEST_IN_BIN, sums / np.maximum(counts, 1), np.nan)


def _draw_maps(figure: FigureBase, panels: list[Axes], maps: list[tuple[Array, Array, Array]]) -> None:
    values = np.concatenate([found[2][np.isfinite(found[2])] for found in maps])
    for axes, found in zip(panels, maps, strict=True):
        mesh = axes.pcolormesh(*found, cmap="viridis", vmin=0, vmax=np.quantile(values, 0.995) if len(values) else 1)
    figure.colorbar(mesh, ax=panels, label="mean absolute error (mm)", pad=0.02)


def _draw_two_views(figure: FigureBase, solid: Solid, place: Array, errors: dict[str, Array]) -> None:
    grid = figure.subplots(2, len(errors), sharex=True, sharey="row", squeeze=False, height_ratios=[3, 2])
    place = place - [0, 0, solid.entrance]
    for column, (name, error) in zip(grid.T, errors.items(), strict=True):
        _draw_maps(figure, list(column), [_mean_errors(place, error, up) for up in (0, 2)])
        column[0].set_title(name, fontsize=10)
        column[1].set_xlabel("axial (mm)")
    grid[0, 0].set_ylabel("tangential (mm)")
    grid[1, 0].set_ylabel("depth (mm)")


def draw_error_detail(
    solid: Solid, place: Array, errors: Array, names: tuple[str, ...], layers: list[tuple[str, Array]]
) -> Figure:
    """The errors' histograms; the AnnPET paper's two maps; and the on-chip paper's, one for each layer of depth."""
    figure = new_figure(9.5)
    top, middle, bottom = figure.subfigures(3, 1, squeeze=False, height_ratios=[2.4, 3.7, 2.6]).flat
    reach = np.nanquantile(np.abs(errors), 0.95) or 1
    for axes, name, along in zip(top.subplots(1, 3, sharey=True), names, errors.T, strict=True):
        axes.stairs(*np.histogram(along, 101, (-reach, reach)), fill=True, color=BLUE)
        axes.set_xlabel(f"{name} error (mm)")
    top.axes[0].set_ylabel("events")
    _draw_two_views(middle, solid, place, {"All depths": errors})
    layers = [(label, rows) for label, rows in layers if rows.any()]
    panels = list(bottom.subplots(1, len(layers), sharex=True, sharey=True, squeeze=False)[0])
    _draw_maps(bottom, panels, [_mean_errors(place[rows], errors[rows], 0, 40) for _, rows in layers])
    for axes, (label, _) in zip(panels, layers, strict=True):
        axes.set_xlabel("axial (mm)")
        axes.set_title(f"Depth {label}", fontsize=10)
    panels[0].set_ylabel("tangential (mm)")
    return figure


def draw_uncertainty(errors: Array, sigmas: Array, coverage: float) -> Figure:
    """Whether predicted sigmas hold, and what keeping only the surest events gains."""
    figure = new_figure(3.3)
    holds, gains = figure.subplots(1, 2)
    size = np.abs(errors)
    groups = np.array_split(np.argsort(sigmas.ravel()), 15)
    predicted = [np.median(sigmas.ravel()[g]) for g in groups]
    holds.plot([predicted[0], predicted[-1]], [predicted[0], predicted[-1]], color=GREY, lw=1)
    holds.loglog(predicted, [np.quantile(size.ravel()[g], coverage) for g in groups], "o", color=BLUE, ms=4)
    holds.set(xlabel="predicted sigma (mm)", ylabel=f"{coverage:.0%} of errors lie within (mm)")
    for axis in (holds.xaxis, holds.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")

    kept = np.arange(1, len(size) + 1)
    running = size.mean(axis=1)[np.argsort(sigmas.mean(axis=1))].cumsum() / kept
    start = len(size) // 50
    gains.plot(100 * kept[start:] / len(size), running[start:], color=BLUE)
    half = running[len(size) // 2]
    gains.plot(50, half, "o", color=INK, ms=4)
    gains.annotate(f"{half:.2f} mm", (50, half), (-8, 8), textcoords="offset points", ha="right")
    gains.set(
        xlabel="events kept, surest first (%)",
        ylabel="mean absolute error (mm)",
        xlim=(0, 100),
        ylim=(0, None),
    )
    return figure


def draw_training(curve: list[tuple[int, float]], losses: list[float]) -> Figure:
    figure, (seen, errors) = new_figure(3.3), np.array(curve).T
    for axes, values, label in zip(
        figure.subplots(1, 2), (losses, errors), ("training loss", "validation error (mm)"), strict=True
    ):
        axes.plot(seen, values, "o-", color=BLUE, ms=3)
        axes.set(xlabel="examples seen", ylabel=label, xlim=(0, None))
    return figure
