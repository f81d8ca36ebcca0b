"""A coincidence time spectrum, and its width against energy and depth."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from photopeak._core.arrays import Array
from photopeak.report.style import BLUE, GREY, ORANGE, new_figure

_TRENDS = {"by_energy": ("kev", "energy (keV)"), "by_depth": ("mm", "depth (mm)")}


def draw_timing(times_ps: Array, counts: Array, found: dict[str, Any]) -> Figure:
    """`found` is the result of `measure timing`."""
    trends = [name for name in _TRENDS if found.get(name)]
    figure = new_figure(3.4, 3.7 * (1 + len(trends)))
    spectrum, *others = figure.subplots(1, 1 + len(trends), squeeze=False)[0]
    shown = np.abs(times_ps - times_ps[counts.argmax()]) < np.fmax(1.2 * found["ctr_fwtm_ps"], 3 * found["ctr_fwhm_ps"])
    spectrum.plot(times_ps[shown], counts[shown], color=BLUE)
    for level in (0.5, 0.1):
        spectrum.axhline(level, color=GREY, lw=0.6, ls=":")
    title = f"FWHM {found['ctr_fwhm_ps']:.0f} ps, FWTM {found['ctr_fwtm_ps']:.0f} ps"
    spectrum.set(xlabel="error of the time difference (ps)", ylabel="coincidences", ylim=(0, 1.05), title=title)
    for axes, name in zip(others, trends, strict=True):
        unit, label = _TRENDS[name]
        edges = np.array([[row[f"from_{unit}"], row[f"to_{unit}"]] for row in found[name]])
        widths = np.array([[row["ctr_fwhm_ps"], row["ctr_fwhm_95_ps"][1]] for row in found[name]])
        errors = {"yerr": np.diff(widths)[:, 0], "xerr": np.diff(edges)[:, 0] / 2}
        axes.errorbar(edges.mean(axis=1), widths[:, 0], **errors, ls="", marker="o", ms=4, color=BLUE)
        if "cramer_rao_ps" in found:
            rows = found[name] if name == "by_depth" else [found]  # by energy, there is only the photopeak's
            spans = edges if name == "by_depth" else np.array([found["window_kev"]])
            axes.hlines([row["cramer_rao_ps"] for row in rows], *spans.T, ORANGE, "--", label="Cramér-Rao bound")
            axes.legend(frameon=False, fontsize=9, loc="lower left")
        axes.set(xlabel=label, ylabel="CTR, FWHM (ps)", ylim=(0, 1.15 * np.nanmax(widths)))
        axes.grid(alpha=0.25)
    return figure
