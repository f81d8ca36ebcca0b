"""One point of a sweep: a pure function of its settings, which shares simulated events with the point before."""

import json
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

import photopeak
from photopeak._core.errors import InputError
from photopeak._core.plain import plain
from photopeak.data.acquisition import Acquisition
from photopeak.data.events import Events
from photopeak.data.stream import Stream
from photopeak.data.table import MOST_BYTES_IN_MEMORY, rows_in
from photopeak.data.true_lines import true_lines
from photopeak.detector.model import Detector, load_detector
from photopeak.detector.sources import SourceLike
from photopeak.options.shared import THRESHOLD_KEV
from photopeak.positioning.estimator import Estimator
from photopeak.simulation.chunks import stream_events
from photopeak.workflows.training_events import training_simulator

_SENSITIVITY_EVENTS, _IMAGE_EVENTS = 200_000, 60_000
_OFFSET_MM, _BIN_MM = 5.0, 0.25  # of the point source, and of its sinogram


@dataclass(frozen=True)
class DesignPoint:
    detector: dict[str, Any]
    source: SourceLike
    simulator: str  # its fingerprint
    method: str
    faces: tuple[str, ...] | None
    examples: int
    minutes: float
    test_events: int
    threshold_kev: float | None
    image: bool
    timing: bool
    seed: int
    device: str


_kept: dict[str, Any] = {}  # the events of one detector


def forget_events() -> None:
    _kept.clear()


def measure_point(point: DesignPoint, threads: int | None) -> dict[str, Any]:
    detector, key = load_detector(point.detector), json.dumps(plain([point.simulator, point.test_events]))
    if _kept.get("key") != key:
        _kept.clear()
        test = photopeak.simulate(
            detector, point.source, point.test_events, timing=point.timing, seed=point.seed, threads=threads
        )
        _kept.update(test=test, sensitivity=_sensitivity(detector, test, point.seed, threads), key=key)
    test, training = _kept["test"], _training_events(detector, point, threads)
    options: dict[str, Any] = {"threads": threads, "device": point.device}
    more: dict[str, Any] = {"source": point.source, "examples": point.examples} if training is None else {}
    model = photopeak.train(
        detector,
        *training or (),
        method=point.method,
        faces=point.faces,
        timing=point.timing,
        minutes=point.minutes,
        seed=point.seed,
        **more,
        **options,
    )
    threshold = _usual_threshold(test) if point.threshold_kev is None else point.threshold_kev
    positions = photopeak.position(model, test, pairs=False, **options)
    found = photopeak.measure("position", positions, threshold_kev=threshold)
    errors = found["mae_mm"]
    row = {"mae_mm": errors.pop("mean"), "mae_standard_error_mm": found["mae_standard_error_mm"]}
    row |= {f"{axis}_mae_mm": error for axis, error in errors.items()}
    row |= {"median_distance_mm": found["median_distance_mm"], "sensitivity": _kept["sensitivity"]}
    row["channels"] = detector.modules * len(model.windows.read)
    row["steps"] = model.info.get("steps")
    row["mae_by_depth_mm"] = [layer["mae_mm"]["mean"] for layer in found["depths"].values()]
    if point.timing:
        times = photopeak.measure("timing", positions)
        row |= {name: times[name] for name in ("ctr_fwhm_ps", "ctr_fwtm_ps", "cramer_rao_ps")}
    if point.image and point.source == "fov" and detector.sees_pairs:
        row["image_fwhm_mm"] = _image_fwhm(detector, model, point, options)
    return row


def _training_events(detector: Detector, point: DesignPoint, threads: int | None) -> list[Events] | None:
    """None if they are too many to keep. The point's own training then simulates them, within its time."""
    simulator = training_simulator(detector, point.source, "auto", point.seed, np.inf, point.examples, point.timing)
    if point.examples * simulator.event_bytes > MOST_BYTES_IN_MEMORY / 2:
        return None
    if _kept.get("examples", 0) < point.examples:
        _kept.pop("training", None)
        with closing(stream_events(simulator, point.examples, threads)) as batches:
            _kept["training"] = Stream(Events, batches, Events.KIND, {}, Acquisition(detector.tables())).collect(
                point.examples
            )
        _kept["examples"] = point.examples
    events: Events = _kept["training"]
    return [Events(events.read(slice(point.examples)), acquisition=events.acquisition)]


def _usual_threshold(test: Events) -> float:
    """200 keV of 511, and the same share of any other photopeak."""
    return float(round(THRESHOLD_KEV * np.quantile(test["deposit_kev"], 0.99) / 511))


def _sensitivity(detector: Detector, test: Events, seed: int, threads: int | None) -> float:
    """Of a scanner: central pairs that make a line of 200 keV at both ends. Else the test's photons above the cut."""
    if not detector.sees_pairs:
        return len(np.unique(test["event_id"][test["deposit_kev"] >= _usual_threshold(test)])) / (
            test.acquisition.decays or 1
        )
    events = photopeak.simulate(
        detector, _point_source(detector, 0), _SENSITIVITY_EVENTS, optics="none", seed=seed, threads=threads
    )
    lines = true_lines(events.read(slice(None)), detector, THRESHOLD_KEV)[0]
    return rows_in(lines) / (events.acquisition.decays or 1)


def _point_source(detector: Detector, offset_mm: float) -> dict[str, Any]:
    view = detector.field_of_view
    assert view is not None
    return {
        "kind": "points",
        "points_mm": [[min(offset_mm, view.radius_mm / 2), 0, (view.z_low_mm + view.z_high_mm) / 2]],
    }


def _image_fwhm(detector: Detector, model: Estimator, point: DesignPoint, options: dict[str, Any]) -> float | None:
    """The mean of NEMA NU 4's three widths, by filtered backprojection. None where that lacks angles."""
    source, threads = _point_source(detector, _OFFSET_MM), options["threads"]
    if "point" not in _kept:
        optics = training_simulator(detector, source, "auto", point.seed, np.inf, point.examples).optics
        _kept["point"] = photopeak.simulate(
            detector, source, _IMAGE_EVENTS, optics=optics, seed=point.seed, threads=threads
        )
    field = np.add.outer(source["points_mm"][0], [-6, 6]).ravel().tolist()
    try:
        lines = photopeak.position(model, _kept["point"], **options)
        image = photopeak.reconstruct(lines, method="fbp2d", bin_mm=_BIN_MM, field_mm=field, threads=threads)
    except InputError:
        return None
    return float(np.mean(photopeak.measure("fwhm", image)["peaks"][0]["fwhm_mm"]))
