"""How large a PET study runs."""

from dataclasses import dataclass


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
    tracing_minutes: float | None = None  # the most for one set of test events


SCALES = {
    "quick": Scale(100_000, 2.0, 1.5, 150_000, 25_000, tracing_minutes=1.0),
    "medium": Scale(100_000, 4.0, 7.0, 150_000, 500_000, 400, 4.0, 32_000, 0.35, 300_000, tracing_minutes=5.0),
    "full": Scale(630_000, 25.0, 25.0, 2_000_000, 500_000, 400, 600.0, 3_700_000, 60.0, 1_000_000, 1.0),
}
