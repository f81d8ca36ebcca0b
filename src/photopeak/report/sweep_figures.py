"""A design sweep's figures of merit, against what was varied."""

from collections import defaultdict
from typing import Any

from matplotlib.figure import Figure

from photopeak.report.style import new_figure

QUANTITIES = {
    "mae_mm": "mean absolute error (mm)",
    "sensitivity": "sensitivity",
    "channels": "channels",
    "image_fwhm_mm": "image FWHM (mm)",
    "ctr_fwhm_ps": "CTR, FWHM (ps)",
}
_MOST_IN_LEGEND = 12


def _text(value: Any) -> str:
    return str(value).replace("$", r"\$")  # or Matplotlib reads it as mathematics


def draw_sweep(keys: list[str], rows: list[dict[str, Any]]) -> Figure:
    """Against the key with most values, with a line for each combination of the others. Names run down the side."""
    along = max(keys, key=lambda key: len({str(row[key]) for row in rows}))
    is_number = all(isinstance(row[along], int | float) for row in rows)
    shown = [name for name in QUANTITIES if any(row.get(name) is not None for row in rows)]
    lines = defaultdict(list)
    for row in sorted(rows, key=lambda row: row[along] if is_number else row["mae_mm"]):
        lines[", ".join(f"{key} = {_text(row[key])}" for key in keys if key != along)].append(row)
    names = list(dict.fromkeys(_text(row[along]) for line in lines.values() for row in line))
    figure = new_figure(3.6 if is_number else min(1.4 + 0.2 * len(names), 40))
    for axes, name in zip(figure.subplots(1, len(shown), sharey=not is_number), shown, strict=True):
        for label, line in lines.items():
            line = [row for row in line if row.get(name) is not None]
            values, errors = [row[name] for row in line], [row["mae_standard_error_mm"] for row in line]
            style: dict[str, Any] = {"label": label, "marker": "o", "ms": 4}
            if is_number:
                axes.errorbar([row[along] for row in line], values, errors if name == "mae_mm" else None, **style)
            else:
                places = [names.index(_text(row[along])) for row in line]
                axes.errorbar(values, places, xerr=errors if name == "mae_mm" else None, ls="", **style)
        if is_number:
            spans_decades = 0 < 30 * min(row[along] for row in rows) <= max(row[along] for row in rows)
            axes.set(xlabel=along, ylabel=QUANTITIES[name], xscale="log" if spans_decades else "linear")
        else:
            axes.set(
                xlabel=QUANTITIES[name], yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5)
            )
        if name in ("sensitivity", "channels"):
            axes.set(**{"ylim" if is_number else "xlim": (0, 1.1 * max(row[name] for row in rows) or 1)})
        axes.grid(alpha=0.25)
    if 1 < len(lines) <= _MOST_IN_LEGEND:
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, fontsize=9, frameon=False
        )
    return figure
