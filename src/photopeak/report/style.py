"""What all figures share. They never touch pyplot, so a user's own plots keep their settings."""

import io

from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, GREY, INK = "#1f6fb2", "#d9730d", "#2f8f5b", "#8a9099", "#20242b"
METHOD_LABELS = {"network": "Network", "com": "Centre of mass", "centroid": "Centroid"}
CLASS_LABELS = {
    "photoelectric": "Photoelectric",
    "compton_escape": "Compton, escaped",
    "compton_absorbed": "Compton, absorbed",
}


def new_figure(height_inches: float, width_inches: float = 11.0) -> Figure:
    return Figure(figsize=(width_inches, height_inches), dpi=130, layout="constrained")


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
