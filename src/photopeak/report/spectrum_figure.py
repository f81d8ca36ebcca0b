"""A pulse-height spectrum with its fitted peaks."""

import numpy as np
from matplotlib.figure import Figure

from photopeak._core.arrays import Array
from photopeak.report.style import BLUE, INK, ORANGE, new_figure

_LABELS = {"light": "summed light", "energy_kev": "estimated energy (keV)", "deposit_kev": "true deposit (keV)"}


def draw_pulse_heights(signals: Array, top: float, peaks: list[tuple[float, str, Array]], column: str) -> Figure:
    """Each of `peaks` is a centre, a label, and a curve [2, point] of counts per unit of signal."""
    figure = new_figure(4.2)
    axes = figure.subplots()
    counts, edges = np.histogram(signals, int(np.clip(2 * np.sqrt(len(signals)), 50, 600)), (0, top))
    axes.stairs(counts, edges, color=BLUE, lw=0.9)
    for centre, label, (along, density) in peaks:
        axes.plot(along, density * edges[1], color=ORANGE, lw=1.3)
        height = max(counts[min(int(centre / edges[1]), len(counts) - 1)], 1)
        axes.text(centre, 1.4 * height, label, rotation=90, ha="center", va="bottom", fontsize=8, color=INK)
    axes.set(xlabel=_LABELS[column], ylabel=f"events per {edges[1]:.3g}", yscale="log", xlim=(0, top))
    axes.set_ylim(0.8, 3 * counts.max() ** 1.45)
    axes.set_title(f"{len(signals):,} events; peaks with their FWHM", fontsize=10)
    return figure
