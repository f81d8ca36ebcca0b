"""A detector's geometry, axes and channel numbers."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from photopeak._core.arrays import Array
from photopeak.detector.model import Detector
from photopeak.detector.part_geometry import in_part
from photopeak.report.panels import draw_channel_numbers
from photopeak.report.part_holes import in_hole
from photopeak.report.style import BLUE, GREY, INK, ORANGE, new_figure

_COLOURS = "#cfe3f3", "#b9d9a9", "#d8c4e6", "#f0dfa8"  # the crystal, then glue, filler or guide
_PART_COLOURS = "#8c8c8c", "#c9c2b2", "#a9b4bf", "#dedede"  # by material, and over again
_PIXELS = 500
_MOST_LABELS = 64


def draw_detector(detector: Detector) -> Figure:
    panels = detector.readout.panels
    columns = 2 if len(panels) > 1 and not panels[0].wraps else 1
    rows = [panels[k : k + columns] for k in range(0, len(panels), columns)]
    inches = min(9.8 / columns / max(max(panel.channels.shape) for panel in panels), 0.3)
    heights = [inches * max(min(panel.channels.shape) for panel in row) for row in rows]
    below = sum(heights) + 0.7 * len(rows)
    figure = new_figure(4.6 + below)
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=[4.6, below]).flat

    across, along = top.subplots(1, 2)
    _draw_section(across, detector, (0, 1))
    _draw_section(along, detector, (2, 0 if detector.solid.is_ring else 1))
    handles = [Patch(color=colour, label=name) for name, colour in zip(_materials(detector), _COLOURS, strict=False)]
    handles += [Patch(color=colour, label=name) for name, colour in _part_colours(detector).items()]
    handles.append(Patch(color=ORANGE, label="sensors"))
    for text in top.legend(handles=handles, loc="outside right upper", frameon=False).get_texts():
        text.set_parse_math(False)

    grid = bottom.add_gridspec(len(rows), columns, height_ratios=heights)
    for k, panel in enumerate(panels):
        draw_channel_numbers(bottom.add_subplot(grid[k]), panel, inches)
    return figure


def _materials(detector: Detector) -> list[str]:
    solid = detector.solid
    return list(
        dict.fromkeys([cell.material for cell in solid.cells] + ([solid.lattice.filler] if solid.lattice else []))
    )


def _part_colours(detector: Detector) -> dict[str, str]:
    return dict(zip(dict.fromkeys(part.material for part in detector.description.parts), cycle(_PART_COLOURS)))


def _draw_section(axes: Axes, detector: Detector, shown: tuple[int, int]) -> None:
    """A cut through the scanner, in the plane that holds the middle of module 0's first piece."""
    solid, placement, hidden = detector.solid, detector.placement, 3 - sum(shown)
    inwards = 0.75 if solid.is_staggered else 0.5  # the middle would pass beside a staggered layer
    local = np.array([np.interp(inwards, [0, 1], span[0]) for span in solid.spans])
    middle = solid.centre + (not solid.is_ring) * local.round(9) @ solid.frames[0]
    level = placement.copies(middle[None])[0, 0, hidden]
    corners = placement.copies(detector.hull)
    low, high = corners.min(axis=1), corners.max(axis=1)
    cut = np.flatnonzero((low[:, hidden] <= level) & (high[:, hidden] >= level))
    margin = 0.12 * np.ptp(corners, axis=(0, 1))[list(shown)].max()

    a, b = (np.linspace(low[:, k].min() - margin, high[:, k].max() + margin, _PIXELS) for k in shown)
    points, picture = np.full((_PIXELS, _PIXELS, 3), level), np.zeros((_PIXELS, _PIXELS))
    points[..., shown[0]], points[..., shown[1]] = np.meshgrid(a, b)
    for m in cut:
        patch = tuple(
            slice(*np.searchsorted(grid, [low[m, k], high[m, k]])) for grid, k in ((b, shown[1]), (a, shown[0]))
        )
        local = (points[patch].reshape(-1, 3) - placement.shifts[m]) @ placement.rotations[m]
        picture[patch] = np.maximum(picture[patch], _shades(detector, local).reshape(picture[patch].shape))
    colours, extent = (
        ListedColormap(["white", *_COLOURS, *_part_colours(detector).values()]),
        (a[0], a[-1], b[0], b[-1]),
    )
    axes.imshow(picture, colours, vmin=0, vmax=colours.N - 1, origin="lower", extent=extent, interpolation_stage="rgba")
    axes.contour(a, b, (picture > 0) & (picture <= len(_COLOURS)), [0.5], colors=BLUE, linewidths=0.6)
    _draw_sensors(axes, detector, shown, level, cut)

    text: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 8, "color": INK}
    if detector.modules > 1 and len(cut) <= _MOST_LABELS:
        for m in cut:
            x, y = corners[m].mean(axis=0)[list(shown)]
            axes.text(x, y, str(m), **text)
    elif solid.is_ring and hidden == 2 and len(solid.frames) <= _MOST_LABELS:
        outside = placement.copies(solid.frames[:, 2] * (solid.local_bounds[1, 2] + margin / 2))[0]
        for facet, (x, y, _) in enumerate(outside):
            axes.text(x, y, str(facet), **text)
    axes.plot(0, 0, "+", color=GREY, scalex=False, scaley=False)
    axes.set(xlabel=f"{'xyz'[shown[0]]} (mm)", ylabel=f"{'xyz'[shown[1]]} (mm)")
    numbered = ", modules numbered" if detector.modules > 1 else ""
    axes.set_title(f"Section at {'xyz'[hidden]} = {level:.4g} mm{numbered}", fontsize=10)


def _shades(detector: Detector, points: Array) -> Array:
    """0 outside the module, or else the material's place in the legend, from 1."""
    solid, materials = detector.solid, _materials(detector)
    shades = np.array([1 + materials.index(cell.material) for cell in solid.cells] + [0])[solid.contains(points)]
    if solid.lattice:
        within = solid.lattice.envelope.contains(points, 0)
        shades[within[shades[within] == 0]] = 1 + materials.index(solid.lattice.filler)
    for part in detector.description.parts:
        shade = 1 + len(_COLOURS) + list(_part_colours(detector)).index(part.material)
        shades[in_part(part, points) & ~in_hole(part, points)] = shade
    return shades


def _draw_sensors(axes: Axes, detector: Detector, shown: tuple[int, int], level: float, modules: Array) -> None:
    """Edge on: of each array that stands across the plane, the row of sensors nearest to it."""
    sensor, hidden, segments = detector.description.sensor, 3 - sum(shown), []
    for m in modules:
        turn, shift = detector.placement.rotations[m], detector.placement.shifts[m]
        for panel in detector.readout.panels:
            for face, channels in zip(panel.rectangles, np.split(panel.channels, len(panel.rectangles)), strict=True):
                centres = detector.readout.positions[channels[channels >= 0]] @ turn.T + shift
                off, edge = np.abs(centres[:, hidden] - level), np.cross(turn @ face.normal, np.eye(3)[hidden])
                if np.linalg.norm(edge) > 0.99:
                    row = centres[off <= min(off.min() + 1e-6, sensor.pitch_mm)] + 0.4 * turn @ face.normal
                    segments += list((row[:, None] + np.outer([-0.5, 0.5], edge) * sensor.active_mm)[..., shown])
    axes.add_collection(LineCollection(segments, colors=ORANGE, linewidths=2.2), autolim=False)
