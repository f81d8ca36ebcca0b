"""Sky maps, seen along the pole."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from photopeak._core.arrays import Array
from photopeak.data.scan import solid_angles
from photopeak.report.style import new_figure

_MARK = {"marker": "o", "ls": "", "mfc": "none", "mec": "#7fd4ff", "mew": 1.0}


def _draw_map(
    axes: Any, pixels: tuple[Array, Array], image: Array, marks: Sequence[tuple[float, float]], size: float
) -> Any:
    brightness = image / solid_angles(pixels[0])[:, None]
    axes.grid(False)
    mesh = axes.pcolormesh(
        np.radians(pixels[1]),
        pixels[0],
        brightness / (brightness.max() or 1),
        cmap="inferno",
        vmin=0,
        vmax=1,
        rasterized=True,
    )
    for theta, phi in marks:
        axes.plot(np.radians(phi), theta, ms=size, **_MARK)
    axes.set_ylim(0, pixels[0][-1])
    return mesh


def draw_sky(pixels: tuple[Array, Array], image: Array, sources: Sequence[tuple[float, float]]) -> Figure:
    """Theta is the radius, and phi the angle. Rings mark the sources."""
    figure = new_figure(5.5, 7.0)
    axes = figure.add_subplot(projection="polar")
    figure.colorbar(_draw_map(axes, pixels, image, sources, 16), label="relative brightness", shrink=0.8)
    axes.grid(True, color="white", alpha=0.25, lw=0.5)
    axes.tick_params(axis="y", colors="white", labelsize=8)
    return figure


def draw_sky_grid(maps: dict[str, Array], pixels: tuple[Array, Array], true: Sequence[tuple[float, float]]) -> Figure:
    """A column for each method, and a row for each source."""
    figure = new_figure(11 / len(maps) * len(true) + 0.5)
    grid = figure.subplots(len(true), len(maps), subplot_kw={"projection": "polar"}, squeeze=False)
    for column, (name, images) in zip(grid.T, maps.items(), strict=True):
        for axes, image, direction in zip(column, images, true, strict=True):
            _draw_map(axes, pixels, image, [direction], 9)
            axes.set(xticks=[], yticks=[])
        column[0].set_title(name.replace(" with ", "\nwith ").replace(", ", ",\n"), fontsize=9)
    return figure
