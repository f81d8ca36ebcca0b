"""What every method is told about its training."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Run:
    deadline: float  # on the clock of `time.monotonic`
    core_minutes: float = 1.0  # of the whole command, which sets the default network's size
    seed: int = 0
    device: str = "auto"
    threads: int | None = None
    steps: int | None = None  # ends a network's training before the deadline
    # The share of the time that a stream of events may take. With none, it is read to its end, or to the memory limit.
    streaming: float | None = None
    mirrored: float = 1.0  # the share of the run that also learns from mirror images, which faults break
    start: Any = None  # an estimator to fine-tune
    checkpoint: Path | None = None  # its name must differ between any two runs that differ
    is_small: bool = False  # of the default network
    as_published: bool = False  # a paper's network learns with that paper's loss and optimiser
    module: Any = None  # a user's own network
