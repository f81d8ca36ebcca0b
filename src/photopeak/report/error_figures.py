"""Where, and by how much, positions are wrong."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from photopeak.arrays import Array
from photopeak.detector.solid import Solid
from photopeak.report.style import BLUE, GREY, INK, new_figure

_FEWEST_IN_BIN = 5


def draw_error_maps(solid: Solid, place: Array, errors: dict[str, Array]) -> Figure:
    """For each method, the mean absolute error seen from the sensors and from the side."""
    figure = new_figure(3.7)
    grid = figure.subplots(2, len(errors), sharex=True, sharey="row", squeeze=False, height_ratios=[3, 2])
    place = place - [0, 0, solid.entrance]
    low, high = place.min(axis=0), place.max(axis=0)
    step = np.sqrt(np.prod((high - low)[:2]) * 80 / len(place))  # about 80 events to a bin
    edges = [
        np.linspace(a, b, max(round((b - a) / s), 4) + 1)
        for a, b, s in zip(low, high, (step, step, step / 2), strict=True)
    ]
    for column, (name, error) in zip(grid.T, errors.items(), strict=True):
        size, maps = np.abs(error).mean(axis=1), []
        for up in (0, 2):
            where = place[:, up], place[:, 1], (edges[up], edges[1])
            counts, sums = np.histogram2d(*where)[0], np.histogram2d(*where, weights=size)[0]
            maps.append(np.where(counts >= _FEWEST_IN_BIN, sums / np.maximum(counts, 1), np.nan))
        top = np.nanquantile(np.concatenate(maps), 0.995)
        for axes, up, values in zip(column, (0, 2), maps, strict=True):
            mesh = axes.pcolormesh(edges[1], edges[up], values, cmap="viridis", vmin=0, vmax=top)
        figure.colorbar(mesh, ax=list(column), label="mean absolute error (mm)", pad=0.02)
        column[0].set_title(name, fontsize=10)
        column[1].set_xlabel("axial (mm)")
    grid[0, 0].set_ylabel("tangential (mm)")
    grid[1, 0].set_ylabel("depth (mm)")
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
