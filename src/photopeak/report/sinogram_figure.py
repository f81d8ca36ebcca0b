"""A sinogram at a glance."""

import numpy as np
from matplotlib.figure import Figure

from photopeak.data.sinogram import Sinogram
from photopeak.report.style import new_figure


def draw_sinogram(sinogram: Sinogram) -> Figure:
    """The segment of direct planes, summed over its planes and over its views."""
    segment = min(sinogram.segments, key=lambda s: abs(s.lowest + s.highest))
    figure = new_figure(4.5)
    sides = (np.degrees(sinogram.angles_rad), "view (degrees)"), (sinogram.heights_mm(segment), "z (mm)")
    for summed, (axes, (places, label)) in enumerate(zip(figure.subplots(1, 2), sides, strict=True)):
        figure.colorbar(axes.pcolormesh(sinogram.offsets_mm, places, np.nansum(segment.values, summed), cmap="magma"))
        axes.set(xlabel="distance from the axis (mm)", ylabel=label)
    return figure
