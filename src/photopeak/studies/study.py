"""What a study adds to the general chain."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Scale:
    test_events: int
    beam_minutes: float
    imaging_minutes: float
    point_events: int


SCALES = {"quick": Scale(100_000, 2.0, 1.5, 150_000), "full": Scale(630_000, 25.0, 25.0, 2_000_000)}


@dataclass(frozen=True)
class Study:
    """Published figures are printed beside ours, and are never an input to them."""

    title: str
    citation: str = ""
    # By method, then by event class or "all": mean absolute errors, tangential, axial and depth.
    published_mae_mm: dict[str, dict[str, tuple[float, float, float]]] = field(default_factory=dict)
    remark: str = ""
    points_mm: list[tuple[float, float, float]] | None = None
