"""Reconstructed images."""

import numpy as np
from matplotlib.figure import Figure

from photopeak.arrays import Array
from photopeak.data.image import Image
from photopeak.report.style import new_figure


def draw_projections(images: dict[str, Image], truth: Array | None = None) -> Figure:
    """Each image summed along z and along y. With true points, they are ringed and the view closes in."""
    figure = new_figure(4.4 * len(images) if truth is None else 3.6 * len(images))
    for row, (name, image) in zip(figure.subplots(len(images), 2, squeeze=False), images.items(), strict=True):
        grid = image.grid
        low = grid.origin_mm - grid.voxel_mm / 2
        high = low + grid.voxel_mm * grid.shape
        for axes, up in zip(row, (1, 2), strict=True):
            view = image.values.sum(axis=3 - up).T
            extent = low[0], high[0], low[up], high[up]
            shown = axes.imshow(
                view / (view.max() or 1), "inferno", origin="lower", extent=extent, interpolation="nearest"
            )
            axes.set(xlabel="x (mm)", ylabel=f"{'xyz'[up]} (mm)")
            axes.set_title(f"{name}, summed along {'xyz'[3 - up]}".removeprefix(", "), fontsize=10)
            if truth is not None:
                half = 0.5 * np.ptp(truth, axis=0).max() + 0.06 * (high[0] - low[0])
                middle = (truth.min(axis=0) + truth.max(axis=0)) / 2
                axes.plot(truth[:, 0], truth[:, up], "o", mfc="none", mec="#7fd4ff", mew=0.6, ms=20)
                axes.set(
                    xlim=(middle[0] - 1.4 * half, middle[0] + 1.4 * half),
                    ylim=(middle[up] - half, middle[up] + half),
                    facecolor="black",
                )
        figure.colorbar(shown, ax=list(row), label="relative activity", shrink=0.9, pad=0.02)
    return figure
