"""What a study adds to the general chain."""

from collections.abc import Callable
from dataclasses import dataclass, field

from photopeak.studies.chain import Chain
from photopeak.studies.scales import Scale
from photopeak.studies.section import Section

Experiment = Callable[[Chain], Section]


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
    always: tuple[Experiment, ...] = ()  # at any scale

    @property
    def methods(self) -> tuple[str, str]:
        return "network", self.baseline

    def experiments(self, scale: Scale) -> tuple[Experiment, ...]:
        return (self.imaging if scale.lines else ()) + (self.training if scale.paper_minutes else ()) + self.always
