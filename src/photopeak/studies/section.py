"""A part of a study's report."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Section:
    """A part of the report. Tables and figures go by their captions."""

    title: str
    text: str
    tables: dict[str, Rows]
    figures: dict[str, "Figure"] = field(default_factory=dict)
