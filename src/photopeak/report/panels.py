"""Sensor panels laid flat."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from photopeak._core.arrays import Array
from photopeak.detector.readout import Panel

_MOST_ACROSS, _MOST_NUMBERS = 64, 1024  # beyond these, only the first and the last are numbered


def lay_flat(axes: Axes, panel: Panel, values: Array, centred: bool = False) -> Array:
    """Values [u, v] as a picture [row, column] with its long side across; labels the axes to match.

    `centred` puts a ring's facet 0 in the middle.
    """
    names, (nu, nv) = panel.rectangles[0].axis_names, panel.channels.shape
    u_across = panel.wraps or nu >= nv
    across, up = (f"{name} \N{RIGHTWARDS ARROW}" for name in (names if u_across else names[::-1]))
    axes.set(xlabel=across, ylabel=up, xticks=[], yticks=[], aspect="equal")
    values = np.where(panel.channels >= 0, values, np.nan)
    if panel.wraps:
        count, each = len(panel.rectangles), panel.array_shape[0]
        facets, first = np.arange(0, count, count // 20 + 1), count // 2 if centred else 0
        axes.set_xticks(each * ((facets + first) % count + 0.5) - 0.5, map(str, facets), fontsize=8)
        axes.set_xlabel("facet")
        values = np.roll(values, each * first, axis=0)
    return values.T if u_across else values


def draw_channel_numbers(axes: Axes, panel: Panel, inches_per_sensor: float) -> None:
    numbers = lay_flat(axes, panel, panel.channels)
    stripes = lay_flat(axes, panel, np.indices(panel.channels.shape)[0] // panel.array_shape[0] % 2)
    edges = (np.arange(n + 1) - 0.5 for n in numbers.shape[::-1])
    axes.pcolormesh(*edges, stripes, cmap=ListedColormap(["#fdf1e3", "#f8dcbb"]), ec="white", lw=0.6, vmin=0, vmax=1)
    places, size = np.argwhere(np.isfinite(numbers)), min(30 * inches_per_sensor, 8)
    if max(numbers.shape) > _MOST_ACROSS or numbers.size > _MOST_NUMBERS:
        places, size = places[[0, -1]], 8
    for row, column in places:
        label = axes.text(column, row, f"{numbers[row, column]:.0f}", ha="center", va="center", fontsize=size)
        label.set_in_layout(False)
    axes.set_title(f"Channel numbers: {panel.face}", fontsize=10)
