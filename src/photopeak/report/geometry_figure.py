"""A detector's geometry, axes and channel numbers."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from photopeak.arrays import Array
from photopeak.detector.model import Detector
from photopeak.detector.readout import Panel
from photopeak.report.style import BLUE, GREY, INK, ORANGE, new_figure

_CRYSTAL, _OTHER = "#cfe3f3", "#f0c987"
_PIXELS = 500
_MOST_LABELS = 64  # modules, or sensors along a panel


def draw_detector(detector: Detector) -> Figure:
    panels = detector.readout.panels
    rows = [min(panel.channels.shape) + 4 for panel in panels]
    heights = [min(9.5 * r / max(max(p.channels.shape) for p in panels), 5.0) for r in rows]
    figure = new_figure(4.6 + sum(heights))
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=[4.6, sum(heights)]).flat
    across, along = top.subplots(1, 2)
    _draw_section(across, detector, (0, 1))
    _draw_section(along, detector, (2, 0 if detector.solid.is_ring else 1))
    materials = dict.fromkeys(cell.material for cell in detector.solid.cells)
    handles = [Patch(color=colour, label=name) for name, colour in zip(materials, (_CRYSTAL, _OTHER), strict=False)]
    legend = top.legend(
        handles=[*handles, Patch(color=ORANGE, label="sensors")], loc="outside right upper", frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    for axes, panel in zip(
        bottom.subplots(len(panels), 1, squeeze=False, height_ratios=heights)[:, 0], panels, strict=True
    ):
        _draw_channel_numbers(axes, panel)
    return figure


def _draw_section(axes: Axes, detector: Detector, shown: tuple[int, int]) -> None:
    """A cut through the scanner, in the plane that holds the middle of module 0's first piece."""
    solid, placement = detector.solid, detector.placement
    corners = placement.copies(solid.corners().reshape(-1, 3))
    low, high = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
    margin = 0.12 * (high - low)[list(shown)].max()
    hidden = 3 - sum(shown)
    middle = [
        np.mean([p.offset * p.normal[k] for p in solid.cells[0].planes if abs(p.normal[k]) == 1] or [0])
        for k in range(3)
    ]
    level = placement.copies(np.array([solid.centre if solid.is_ring else middle]))[0, 0, hidden]

    a, b = (np.linspace(low[k] - margin, high[k] + margin, _PIXELS) for k in shown)
    points = np.full((_PIXELS, _PIXELS, 3), level)
    points[..., shown[0]], points[..., shown[1]] = np.meshgrid(a, b)
    picture = np.zeros((_PIXELS, _PIXELS))
    shade = np.array([1 + (c.material != solid.cells[0].material) for c in solid.cells] + [0])
    cut = np.flatnonzero((corners[..., hidden].min(axis=1) <= level) & (corners[..., hidden].max(axis=1) >= level))
    for m in cut:
        columns, rows = (
            slice(*np.searchsorted(grid, [corners[m, :, k].min(), corners[m, :, k].max()]))
            for grid, k in zip((a, b), shown, strict=True)
        )
        local = (points[rows, columns].reshape(-1, 3) - placement.shifts[m]) @ placement.rotations[m]
        picture[rows, columns] += shade[solid.contains(local)].reshape(picture[rows, columns].shape)
    colours = ListedColormap(["white", _CRYSTAL, _OTHER])
    axes.imshow(picture, colours, vmin=0, vmax=2, origin="lower", extent=(a[0], a[-1], b[0], b[-1]))
    axes.contour(a, b, picture > 0, [0.5], colors=BLUE, linewidths=0.6)
    _draw_sensors(axes, detector, shown, level, cut)

    text: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 8, "color": INK}
    if detector.modules > 1 and len(cut) <= _MOST_LABELS:
        for m in cut:
            x, y = corners[m].mean(axis=0)[list(shown)]
            axes.text(x, y, f"module {m}" if len(cut) <= 8 else str(m), **text)
    elif solid.is_ring and hidden == 2 and len(solid.frames) <= _MOST_LABELS:
        outside = placement.copies(solid.frames[:, 2] * (solid.local_bounds[1, 2] + margin / 2))[0]
        for facet, (x, y, _) in enumerate(outside):
            axes.text(x, y, str(facet), **text)
    axes.plot(0, 0, "+", color=GREY, scalex=False, scaley=False)
    axes.set(xlabel=f"{'xyz'[shown[0]]} (mm)", ylabel=f"{'xyz'[shown[1]]} (mm)")
    axes.set_title(f"Section at {'xyz'[hidden]} = {level:.4g} mm", fontsize=10)


def _draw_sensors(axes: Axes, detector: Detector, shown: tuple[int, int], level: float, modules: Array) -> None:
    """Edge on: of each array that stands across the plane, the row of sensors nearest to it."""
    sensor, hidden, segments = detector.description.sensor, 3 - sum(shown), []
    for m in modules:
        turn, shift = detector.placement.rotations[m], detector.placement.shifts[m]
        for panel in detector.readout.panels:
            for face, channels in zip(panel.rectangles, np.split(panel.channels, len(panel.rectangles)), strict=True):
                centres = detector.readout.positions[channels.ravel()] @ turn.T + shift
                off, edge = (
                    np.abs(centres[:, hidden] - level),
                    np.cross(turn @ face.normal, np.eye(3)[hidden]),
                )
                if np.linalg.norm(edge) > 0.99:
                    row = centres[off <= min(off.min() + 1e-6, sensor.pitch_mm)] + 0.4 * turn @ face.normal
                    segments += list((row[:, None] + np.outer([-0.5, 0.5], edge) * sensor.active_mm)[..., shown])
    axes.add_collection(LineCollection(segments, colors=ORANGE, linewidths=2.2), autolim=False)


def _draw_channel_numbers(axes: Axes, panel: Panel) -> None:
    numbers = lay_flat(axes, panel, panel.channels)
    facets = lay_flat(axes, panel, np.indices(panel.channels.shape)[0] // panel.array_shape[0] % 2)
    axes.pcolormesh(
        *edges(numbers),
        facets,
        cmap=ListedColormap(["#fdf1e3", "#f8dcbb"]),
        ec="white",
        lw=0.6,
        vmin=0,
        vmax=1,
    )
    every = max(numbers.shape) <= _MOST_LABELS and numbers.size <= 1024
    for (row, column), number in np.ndenumerate(numbers):
        if every or (row in (0, len(numbers) - 1) and column in (0, numbers.shape[1] - 1)):
            axes.text(
                column,
                row,
                number,
                ha="center",
                va="center",
                fontsize=min(290 / max(numbers.shape), 8) if every else 8,
            )
    axes.set_title(f"Channel numbers: {panel.face}", fontsize=10)


def edges(picture: Array) -> tuple[Array, Array]:
    return np.arange(picture.shape[1] + 1) - 0.5, np.arange(picture.shape[0] + 1) - 0.5


def lay_flat(axes: Axes, panel: Panel, values: Array, centred: bool = False) -> Array:
    """Values [u, v] as a picture [row, column] with its long side across; labels the axes to match.

    `centred` puts a ring's facet 0 in the middle.
    """
    names, (nu, nv) = panel.rectangles[0].axis_names, panel.channels.shape
    u_across = panel.wraps or nu >= nv
    across, up = (f"{name} \N{RIGHTWARDS ARROW}" for name in (names if u_across else names[::-1]))
    axes.set(xlabel=across, ylabel=up, xticks=[], yticks=[], aspect="equal")
    if panel.wraps:
        each, facets = (
            panel.array_shape[0],
            np.arange(0, len(panel.rectangles), len(panel.rectangles) // 20 + 1),
        )
        first = len(panel.rectangles) // 2 if centred else 0
        axes.set_xticks(each * ((facets + first) % len(panel.rectangles) + 0.5) - 0.5, map(str, facets), fontsize=8)
        axes.set_xlabel("facet")
        values = np.roll(values, each * first, axis=0)
    return values.T if u_across else values
