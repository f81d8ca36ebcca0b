"""The steps of a PET study, each kept in the run's folder, and what its experiments share."""

import itertools
import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import photopeak
from photopeak._core.files import write_text
from photopeak._core.plain import plain
from photopeak.data.lines import Lines
from photopeak.data.table import Batch, concatenate
from photopeak.data.true_lines import true_lines
from photopeak.detector.model import Detector
from photopeak.detector.sources import SourceLike
from photopeak.options.shared import THRESHOLD_KEV
from photopeak.positioning.estimator import Estimator
from photopeak.report.saving import save_figure
from photopeak.studies.scales import Scale
from photopeak.studies.section import Rows, Section
from photopeak.studies.workspace import Workspace

_EVENTS_AT_ONCE = 200_000
_FEWEST_LINES_FOR_A_TABLE = 10_000
_FEWEST_TEST_EVENTS = 10_000  # which give a width to about 5%
_PILOT_EVENTS = 200


@dataclass(frozen=True)
class Chain:
    space: Workspace
    detector: Detector
    beam: SourceLike  # what the source "beam" stands for
    methods: tuple[str, ...]
    points_mm: list[tuple[float, float, float]] | None  # of the point sources
    scale: Scale
    seed: int
    threads: int
    device: str

    def simulate(self, source: SourceLike, events: int, detector: Detector | None = None, **options: Any) -> Any:
        shared: dict[str, Any] = {"seed": self.seed, "threads": self.threads, "device": self.device}
        return photopeak.simulate(detector or self.detector, self._source(source), events, **shared | options)

    def affordable(self, events: int) -> int:
        """As many of those as the scale has time to trace. Wrapped pixels take far longer than a black block."""
        if events <= _FEWEST_TEST_EVENTS or self.scale.tracing_minutes is None:
            return events
        within_time = round(60 * self.scale.tracing_minutes * self._traced_per_second, -3)
        return min(events, max(int(within_time), _FEWEST_TEST_EVENTS))

    @cached_property
    def _traced_per_second(self) -> float:
        pilot = partial(self.simulate, "beam", threads=1, device="cpu")
        pilot(1)  # compiles the kernels
        start = time.perf_counter()
        pilot(_PILOT_EVENTS)
        return self.threads * _PILOT_EVENTS / (time.perf_counter() - start)

    def _source(self, source: SourceLike) -> SourceLike:
        return self.beam if source == "beam" else source

    def position(self, model: Estimator | Path, events: Any, **options: Any) -> Any:
        return photopeak.position(model, events, threads=self.threads, device=self.device, **options)

    def reconstruct(self, lines: Lines | Path, **options: Any) -> Any:
        return photopeak.reconstruct(lines, threads=self.threads, device=self.device, **options)

    def train(self, name: str, method: str, source: str, minutes: float, label: str = "", **options: Any) -> Path:
        options |= {"seed": self.seed, "threads": self.threads, "device": self.device}
        options |= {"method": method, "source": self._source(source), "minutes": minutes}
        train = partial(photopeak.train, self.detector, **options)
        return self.space.step(f"{name}.safetensors", label or f"Training {method} on --source {source}", train)

    def model(self, method: str, source: str = "fov") -> Path:
        """Images need a model of the field of view: one trained on a perpendicular beam is biased for oblique rays."""
        minutes = self.scale.beam_minutes if source == "beam" else self.scale.imaging_minutes
        return self.train(f"{method}-{source}", method, source, minutes)

    def sweep(self, name: str, vary: Mapping[str, Any], **options: Any) -> Rows:
        """On the beam, in a folder with a report of its own."""
        options = {"minutes": self.scale.sweep_minutes, "examples": self.scale.sweep_examples} | options
        options |= {"seed": self.seed, "threads": self.threads, "device": self.device, "source": "beam"}
        return photopeak.sweep(self.detector, vary, output=self.space.folder / f"section-{name}", **options)["points"]

    @property
    def optics_of_lines(self) -> str:
        return "table" if self.scale.lines >= _FEWEST_LINES_FOR_A_TABLE else "trace"

    def lines(
        self,
        source: SourceLike,
        count: int,
        models: Mapping[str, Path] | None = None,
        threshold_kev: float = THRESHOLD_KEV,
        **options: Any,
    ) -> dict[str, Lines]:
        """The same decays by each model and from the "true" positions, until the first model has `count` lines."""
        loaded: dict[str, Any] = {
            name: photopeak.load(path) for name, path in (models or {"network": self.model("network")}).items()
        }
        parts: dict[str, list[Batch]] = {name: [] for name in (*loaded, "true")}
        size, made, simulated, primaries = count, 0, 0, 0
        for k in itertools.count(1):
            size = min(max(size, 500), _EVENTS_AT_ONCE)
            events = self.simulate(source, size, optics=self.optics_of_lines, seed=self.seed ^ (k << 20), **options)
            found = [self.position(model, events, threshold_kev=threshold_kev) for model in loaded.values()]
            truth = events.read(slice(None), [name for name in events.names if name != "light"])
            true = true_lines(truth, self.detector, threshold_kev)[0]
            for name, batch in zip(parts, [*(lines.read(slice(None)) for lines in found), true], strict=True):
                parts[name].append({column: batch[column] for column in ("endpoints", "sigmas") if column in batch})
            made, simulated, primaries = made + len(found[0]), simulated + size, primaries + events.acquisition.decays
            if made >= count:
                break
            size = int((count - made) * simulated / made)
        acquisition = replace(found[0].acquisition, decays=primaries, seconds=None)
        return {name: Lines(concatenate(batches), acquisition=acquisition) for name, batches in parts.items()}

    def run_positioning(self) -> None:
        def simulate(output: Path) -> None:
            self.simulate("beam", self.affordable(self.scale.test_events), output=output)

        events = self.space.step("beam-events.h5", "Simulating test events", simulate)
        for method in self.methods:
            position = partial(self.position, self.model(method, "beam"), events, pairs=False)
            self.space.step(f"{method}-positions.h5", f"Positioning by {method}", position)

    def run_imaging(self, points: list[tuple[float, float, float]], optics: str) -> None:
        def simulate(output: Path) -> None:
            count = self.affordable(self.scale.point_events) if optics == "trace" else self.scale.point_events
            self.simulate({"kind": "points", "points_mm": points}, count, optics=optics, output=output)

        events = self.space.step("point-events.h5", "Simulating point sources", simulate)
        for method in self.methods:
            position = partial(self.position, self.model(method), events)
            lines = self.space.step(f"{method}-lines.h5", f"Finding lines by {method}", position)
            self.space.step(f"{method}-image.nii", f"Reconstructing from {method}", partial(self.reconstruct, lines))

    def run_experiment(self, experiment: "Callable[[Chain], Section]") -> dict[str, Any]:
        """Its section as plain data, in which figures are the names of files."""
        name = experiment.__name__

        def make(output: Path) -> None:
            section = experiment(self)
            figures = {caption: f"{output.stem}-{k}.png" for k, caption in enumerate(section.figures, 1)}
            for caption, figure in section.figures.items():
                save_figure(figure, output.with_name(figures[caption]))
            write_text(output, json.dumps(plain(vars(section) | {"figures": figures})))

        label = name.replace("_", " ").capitalize()
        return json.loads(self.space.step(f"section-{name}.json", label, make).read_text())
