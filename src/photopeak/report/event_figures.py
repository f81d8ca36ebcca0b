"""Light patterns, spectra and lines of response."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure, SubFigure

from photopeak._core.arrays import Array
from photopeak.data.events import EVENT_CLASSES
from photopeak.data.table import Batch
from photopeak.detector.model import Detector
from photopeak.report.panels import lay_flat
from photopeak.report.style import BLUE, CLASS_LABELS, GREEN, INK, ORANGE, new_figure


def draw_patterns(detector: Detector, patterns: dict[str, Array]) -> Figure:
    """Titled patterns, two to a row."""
    rows = -(-len(patterns) // 2)
    figure = new_figure(rows * (2.1 if detector.solid.is_ring else 3.4))
    for part, (title, light) in zip(figure.subfigures(rows, 2, squeeze=False).flat, patterns.items(), strict=False):
        _draw_pattern(part, detector, light)
        part.suptitle(title, fontsize=10)
    return figure


def _draw_pattern(part: SubFigure, detector: Detector, light: Array) -> None:
    panels = detector.readout.panels
    heights = [min(panel.channels.shape) for panel in panels]
    grid = part.subplots(len(panels), 1, squeeze=False, height_ratios=heights)[:, 0]
    scale = PowerNorm(0.5, 0, max(light.max(), 1))
    for axes, panel in zip(grid, panels, strict=True):
        picture = lay_flat(axes, panel, light.ravel()[panel.channels], centred=True)
        shown = axes.imshow(picture, "magma", scale, origin="lower", interpolation="nearest")
        if len(panels) > 1:
            axes.set(xlabel="", ylabel="")
            axes.set_ylabel(panel.face, rotation=0, ha="right", va="center")
    unit = "photoelectrons" if detector.description.sensor.noise else "photons"
    part.colorbar(shown, ax=list(grid), label=unit, shrink=0.8, aspect=10, pad=0.02)


def draw_spectrum(deposit_kev: Array, classes: Array, estimated_kev: Array, threshold_kev: float) -> Figure:
    figure = new_figure(3.4)
    true, estimated = figure.subplots(1, 2, sharex=True)
    bins = np.linspace(0, 1.25 * deposit_kev.max(), 129)
    for axes, kev in ((true, deposit_kev), (estimated, estimated_kev)):
        parts = [kev[classes == code] for code in EVENT_CLASSES]
        labels = [CLASS_LABELS[name] for name in EVENT_CLASSES.values()]
        axes.hist(parts, bins, stacked=True, histtype="stepfilled", color=[BLUE, ORANGE, GREEN], label=labels)
        axes.axvline(threshold_kev, color=INK, lw=0.8, ls="--")
        axes.set(ylabel=f"events per {bins[1]:.1f} keV", xlim=(0, bins[-1]))
    true.set(xlabel="true deposit (keV)", yscale="log", ylim=(0.8, None))
    estimated.set(xlabel="energy estimated from the light (keV)")
    estimated.legend(loc="upper left", facecolor="white", framealpha=1)
    return figure


def draw_events(rows: Batch, detector: Detector | None) -> Figure:
    """Whatever a file has of a mean pattern, a spectrum and positions."""
    light = rows["light"].reshape(len(rows["light"]), -1) if "light" in rows else None
    energy = rows.get("energy_kev", rows.get("deposit_kev")) if light is None else light.sum(axis=1, dtype=float)
    points = rows.get("position", rows.get("first_position"))
    figure = new_figure(3.4 if light is None else 6.8)
    parts = figure.subfigures(1 if light is None else 2, 1, squeeze=False)[:, 0]
    count = len(next(iter(rows.values())))
    figure.suptitle(f"The first {count:,} events", fontsize=10)
    if light is not None and detector is not None:
        _draw_pattern(parts[0], detector, light[0])
    elif light is not None:
        axes = parts[0].subplots()
        axes.plot(np.nanmean(light, axis=0), color=BLUE, lw=0.8)
        axes.set(xlabel="channel", ylabel="mean signal")
    spectrum, across, along = parts[-1].subplots(1, 3)
    if energy is not None:
        spectrum.hist(energy[np.isfinite(energy)], 100, color=BLUE)
        spectrum.set(xlabel="energy (keV)" if light is None else "total signal", ylabel="events")
    for axes, shown in ((across, (0, 1)), (along, (2, 0))):
        if points is not None:
            axes.plot(*points[:, shown].T, ".", ms=1.5, color=BLUE)
            _label_plane(axes, shown)
    for axes in (spectrum, across, along):
        axes.set_visible(axes.has_data())
    return figure


def draw_lines(endpoints: Array) -> Figure:
    figure = new_figure(5.0)
    ends = endpoints[np.isfinite(endpoints).all(axis=1)][:1000].reshape(-1, 2, 3)
    for axes, shown in zip(figure.subplots(1, 2), ((0, 1), (2, 0)), strict=True):
        axes.add_collection(LineCollection(list(ends[..., shown]), colors=BLUE, linewidths=0.3, alpha=0.25))
        axes.plot(*ends.reshape(-1, 3)[:, shown].T, ".", ms=2, color=ORANGE)
        _label_plane(axes, shown)
    figure.suptitle(f"The first {len(ends):,} lines", fontsize=10)
    return figure


def _label_plane(axes: Axes, shown: tuple[int, int]) -> None:
    axes.set(xlabel=f"{'xyz'[shown[0]]} (mm)", ylabel=f"{'xyz'[shown[1]]} (mm)")
    axes.set_aspect("equal", "datalim")
