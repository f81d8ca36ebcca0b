"""An imager's scan, its system matrix, and how well each method restores that."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure

from photopeak._core.arrays import Array
from photopeak.report.style import BLUE, GREEN, GREY, INK, ORANGE, new_figure

_THETA, _PHI = "\N{GREEK SMALL LETTER THETA} (degrees)", "\N{GREEK SMALL LETTER PHI} (degrees)"
_GROUP_COLOURS = ORANGE, GREEN, BLUE


def draw_scan(theta_deg: Array, phi_deg: Array, rates: Array) -> Figure:
    """The total rate from each direction, and each bin's mean rate."""
    figure = new_figure(3.6)
    directions, bins = figure.subplots(1, 2, width_ratios=[3, 2])
    size = np.clip(30_000 / len(rates), 1, 60)
    dots = directions.scatter(
        phi_deg % 360, theta_deg, size, rates.reshape(len(rates), -1).sum(axis=1), marker="s", lw=0
    )
    directions.set(xlabel=_PHI, ylabel=_THETA)
    directions.invert_yaxis()
    figure.colorbar(dots, label="counts per second, all bins")
    _draw_bins(figure, bins, rates.mean(axis=0), "mean counts per second")
    return figure


def draw_counts(counts: Array) -> Figure:
    figure = new_figure(3.6)
    _draw_bins(figure, figure.subplots(), counts, "counts")
    return figure


def _draw_bins(figure: Figure, axes: Any, values: Array, label: str) -> None:
    values = np.atleast_1d(values.squeeze())
    if values.ndim == 1:
        axes.step(np.arange(len(values)), values, where="mid", color=BLUE)
        axes.set(xlabel="bin", ylabel=label)
        return
    flat = np.hstack(list(np.moveaxis(values.reshape(*values.shape[:2], -1), 2, 0)))
    figure.colorbar(axes.imshow(flat, "viridis", aspect="auto", interpolation="nearest"), label=label)
    axes.set(xlabel="second axis" + ", for each layer in turn" * (values.ndim > 2), ylabel="first axis")


def draw_sensitivity(totals: Array, groups: Array) -> Figure:
    """Each depth layer of [bar, bar, depth]: its total counts, and its bins' groups."""
    figure, layers = new_figure(3.9), totals.shape[2]
    grid = figure.subplots(2, layers, sharex=True, sharey=True, squeeze=False)
    scale = LogNorm(*np.quantile(totals[totals > 0], [0.005, 0.995]))
    for k in range(layers):
        counts = grid[0, k].imshow(totals[..., k].T, "viridis", scale, origin="lower")
        members = grid[1, k].imshow(
            groups[..., k].T + 1, ListedColormap(_GROUP_COLOURS), vmin=0.5, vmax=3.5, origin="lower"
        )
        grid[0, k].set_title(f"Layer {k + 1}", fontsize=10)
        grid[1, k].set(xticks=[], yticks=[], xlabel="x")
    for row in grid:
        row[0].set_ylabel("y")
    figure.colorbar(counts, ax=list(grid[0]), label="counts", pad=0.02)
    figure.colorbar(members, ax=list(grid[1]), label="group", ticks=[1, 2, 3], pad=0.02)
    return figure


def draw_loss_curves(networks: dict[str, list[dict[str, Any]]]) -> Figure:
    figure = new_figure(2.6)
    for axes, (name, groups) in zip(figure.subplots(1, len(networks), sharey=True), networks.items(), strict=True):
        for k, (group, colour) in enumerate(zip(groups, _GROUP_COLOURS, strict=False)):
            epochs = group["epochs"] * (np.arange(len(group["curve"])) + 0.5) / len(group["curve"])
            axes.loglog(epochs, group["curve"], color=colour, label=f"group {k + 1}: {group['bins']} bins")
        axes.set(xlabel="epochs", ylabel="MSE over the group's variance")
        axes.set_title(name, fontsize=10)
        axes.legend(fontsize=8, frameon=False)
    return figure


def draw_responses(images: dict[str, Array], pixels: tuple[Array, Array]) -> Figure:
    """A row for each method's [bin, theta, phi], all on the first one's colour scale."""
    first = next(iter(images.values()))
    figure = new_figure(0.95 * len(images) + 0.6)
    grid = figure.subplots(len(images), len(first), sharex=True, sharey=True, squeeze=False)
    extent = pixels[1][0], pixels[1][-1], pixels[0][-1], pixels[0][0]
    for row, (name, shown) in zip(grid, images.items(), strict=True):
        for axes, image, model in zip(row, shown, first, strict=True):
            axes.imshow(image, "viridis", extent=extent, vmin=max(model.min(), 0), vmax=model.max(), aspect="auto")
        row[0].set_ylabel(
            name.replace(" with ", "\nwith ").replace(", ", ",\n"), fontsize=9, rotation=0, ha="right", va="center"
        )
    for k in range(len(first)):
        grid[0, k].set_title(f"A bin of group {k + 1}", fontsize=10)
        grid[-1, k].set_xlabel(_PHI)
    return figure


def draw_boxes(bias_deg: dict[str, Array], fwhm_deg: dict[str, Array]) -> Figure:
    """Each method's [short scan, direction]: the mean over the scans, and their SD if there are several."""
    repeated = any(len(values) > 1 for values in bias_deg.values())
    figure = new_figure((0.3 * len(bias_deg) + 0.7) * (1 + repeated))
    grid = figure.subplots(1 + repeated, 2, sharey=True, squeeze=False)
    for column, label, found in zip(grid.T, ("positioning bias", "FWHM"), (bias_deg, fwhm_deg), strict=True):
        for axes, prefix in zip(column, ("", "SD of the "), strict=False):
            columns = [values.std(axis=0) if prefix else values.mean(axis=0) for values in found.values()]
            style = {"medianprops": {"color": BLUE, "lw": 2}, "flierprops": {"ms": 3, "mec": GREY}}
            axes.boxplot(columns, orientation="horizontal", tick_labels=list(found), widths=0.6, **style)
            axes.set(xlabel=f"{prefix}{label} (degrees)", xlim=(0, None))
    for row in grid:
        row[0].set_ylim(len(bias_deg) + 0.5, 0.5)
    return figure


def draw_error_against_time(
    percent: Array, curves: dict[str, dict[str, Sequence[float]]], points: dict[str, dict[str, tuple[float, float]]]
) -> Figure:
    figure = new_figure(3.8)
    for axes, isotope in zip(figure.subplots(1, len(curves), sharey=True), curves, strict=True):
        axes.axhline(1, color=GREY, lw=0.8, ls=":")
        for (name, errors), colour in zip(curves[isotope].items(), (GREY, ORANGE, GREEN, BLUE), strict=True):
            axes.loglog(percent[: len(errors)], errors, "o-", color=colour, ms=4, label=name)
        for (name, point), marker in zip(points[isotope].items(), "x+", strict=True):
            axes.plot(*point, marker, color=INK, ms=8, label=name)
        axes.set(xlabel="share of the full scan's time (%)", title=isotope)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_major_formatter("{x:g}")
    figure.axes[0].set_ylabel("error, in a full scan's noise")
    axes.legend(fontsize=8, frameon=False)
    return figure
