"""The report: one HTML page with its pictures inside."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from photopeak.report.style import CLASS_LABELS, METHOD_LABELS, png
from photopeak.report.summary import plus_minus


def render_page(
    results: dict[str, Any],
    figures: dict[str, Figure | Path],
    title: str,
    remark: str = "",
    template: str = "page.html",
) -> str:
    """`template` extends base.html, and sees the results' keys as variables."""
    environment = Environment(
        loader=PackageLoader("photopeak.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "mm": lambda value: "\N{EN DASH}" if value is None else f"{value:.2f}",
        "cell": _cell,
        "plus_minus": plus_minus,
        "count": "{:,}".format,
        "percent": "{:.1%}".format,
        "short": lambda value: f"{value:.4g}",
    }
    return environment.get_template(template).render(
        results,
        title=title,
        remark=remark,
        methods=METHOD_LABELS,
        classes=CLASS_LABELS,
        pictures={
            name: base64.b64encode(figure.read_bytes() if isinstance(figure, Path) else png(figure)).decode()
            for name, figure in figures.items()
        },
    )


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if abs(value) < 2 else f"{value:.2f}" if abs(value) < 20 else f"{value:.1f}"
    return "\N{EN DASH}" if value is None else f"{value:,}" if isinstance(value, int) else value
