"""What a study adds to the general chain, and the scales at which it can run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from photopeak.studies.chain import Chain


@dataclass(frozen=True)
class Scale:
    test_events: int
    beam_minutes: float
    imaging_minutes: float
    point_events: int
    lines: int = 0  # of a paper's main image. With none, its images are left out.
    runs: int = 0  # of the organ-on-chip phantom, with hidden activities
    paper_minutes: float = 0.0  # for a paper's own network. With none, all that trains further models is left out.
    paper_examples: int = 0  # the most that the papers' networks get in a sweep
    sweep_minutes: float = 0.0  # for each point
    sweep_examples: int = 0  # for the default network
    other_share: float = 0.2  # of `lines`, at each of a paper's other source positions


SCALES = {
    "quick": Scale(100_000, 2.0, 1.5, 150_000, 25_000),
    "medium": Scale(100_000, 4.0, 7.0, 150_000, 500_000, 400, 4.0, 32_000, 0.35, 300_000),
    "full": Scale(630_000, 25.0, 25.0, 2_000_000, 500_000, 400, 600.0, 3_700_000, 60.0, 1_000_000, 1.0),
}
Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Section:
    """A part of the report. Tables and figures go by their captions."""

    title: str
    text: str
    tables: dict[str, Rows]
    figures: dict[str, "Figure"] = field(default_factory=dict)


Experiment = Callable[["Chain"], Section]


@dataclass(frozen=True)
class Study:
    """Published figures are printed beside ours, and are never an input to them."""

    title: str
    citation: str = ""
    # By method, then by event class or "all": mean absolute errors, tangential, axial and depth.
    published_mae_mm: dict[str, dict[str, tuple[float, float, float]]] = field(default_factory=dict)
    remark: str = ""
    points_mm: list[tuple[float, float, float]] | None = None
    baseline: str = "com"  # the method without a network
    imaging: tuple[Experiment, ...] = ()
    training: tuple[Experiment, ...] = ()

    @property
    def methods(self) -> tuple[str, str]:
        return "network", self.baseline

    def experiments(self, scale: Scale) -> tuple[Experiment, ...]:
        return self.imaging * bool(scale.lines) + self.training * bool(scale.paper_minutes)
