"""A model of real modules: for each its conditioning, an estimator of any method, and corrections by position."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from photopeak._core.any_array import as_type, interpolate, library_of, like
from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.table import Batch
from photopeak.positioning.estimator import INTERVALS, Estimator
from photopeak.positioning.lab.channel_calibration import ChannelCalibration, Neighbourhood
from photopeak.positioning.lab.voxels import Voxels
from photopeak.positioning.windows import Windows


class Corrections(NamedTuple):
    shift: Array  # [voxel of each axis, 3]: added to positions; an axis of length 1 stands for all
    energy_factor: Array  # [voxel of each axis]
    energy_curve: Array  # [2, knot]: estimated and true keV, since thresholds take more from dim events
    learned: Array  # [3]: whether tangential, axial and depth coordinates were in the training

    @classmethod
    def none(cls) -> "Corrections":
        return cls(np.zeros((1, 1, 1, 3)), np.ones((1, 1, 1)), np.array([[0.0, 1], [0, 1]]), np.ones(3, bool))


class Calibration(NamedTuple):
    conditioning: ChannelCalibration
    estimator: Estimator
    corrections: Corrections
    record: dict[str, Array]  # what `show` draws


class Calibrated(Estimator):
    """`by_module` conditions the light. The other methods take such light, of the first module."""

    def __init__(self, modules: dict[int, Calibration], info: dict[str, Any]) -> None:
        self.modules, self._first = modules, next(iter(modules.values()))
        arrays: dict[str, Array] = {}
        for module, (conditioning, estimator, corrections, record) in modules.items():
            names = "pedestal", "gain", "threshold", "ceiling", "brightest", "curvature", "zero"
            readout = {name: values for name in names if (values := getattr(conditioning, name)) is not None}
            parts = readout, estimator.parameters, corrections._asdict(), record
            for part, named in zip(Calibration._fields, parts, strict=True):
                arrays |= {f"{module}.{part}.{name}": values for name, values in named.items()}
        super().__init__(self._first.estimator.METHOD, self._first.estimator.windows, arrays, info)
        self._voxels = Voxels(self.detector.solid)

    @classmethod
    def unpack(
        cls,
        windows: Windows,
        arrays: Mapping[str, Array],
        info: dict[str, Any],
        make: Callable[[dict[str, Array]], Estimator],
    ) -> Self:
        def part(prefix: str) -> dict[str, Array]:
            return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}

        channels = Neighbourhood(windows)
        modules = {
            module: Calibration(
                ChannelCalibration(channels, **part(f"{module}.conditioning.")),
                make(part(f"{module}.estimator.")),
                Corrections(**part(f"{module}.corrections.")),
                part(f"{module}.record."),
            )
            for module in sorted({int(name.partition(".")[0]) for name in arrays})
        }
        return cls(modules, info)

    @contextmanager
    def running(self, device: str) -> Iterator[None]:
        with ExitStack() as stack:
            for calibration in self.modules.values():
                stack.enter_context(calibration.estimator.running(device))
            self.rows_at_once = self._first.estimator.rows_at_once
            yield

    def by_module(self, batch: Batch, origin: str) -> Iterator[tuple[Estimator, Array | slice, Array]]:
        known = ", ".join(map(str, self.modules))
        if "module" not in batch and len(self.modules) > 1:
            raise InputError(
                f"{origin} does not say which module it is of, and the model has modules {known}. Add a `module` "
                "column, or use `convert --module`."
            )
        present = np.unique(batch["module"]).tolist() if "module" in batch else list(self.modules)
        for module in present:
            if module not in self.modules:
                raise InputError(
                    f"{origin} has events of module {module}, and the model was calibrated only for {known}. Train "
                    "it with a flood or scan of each module, numbered as here."
                )
            rows = np.flatnonzero(batch["module"] == module) if len(present) > 1 else slice(None)
            calibration = self.modules[module]
            yield Calibrated({module: calibration}, {}), rows, calibration.conditioning(batch["light"][rows])

    def anchors(self, light: Array) -> Array:
        return self._first.estimator.anchors(light)

    def local(self, light: Array, anchors: Array) -> Batch:
        found = self._first.estimator.local(light, anchors)
        learned, solid = self._first.corrections.learned, self.detector.solid
        if not learned.all():  # the anchor's own place, and the middle of the crystal's depth
            xp, is_depth = library_of(light), like(light, np.array([0, 0, 1], np.float32))
            guess = is_depth * (float(solid.entrance + solid.thickness / 2) - self.windows.anchor_places(anchors))
            pitch = self.detector.description.sensor.pitch_mm
            found["offset"] = xp.where(like(light, learned), found["offset"], guess)
            for name in INTERVALS.keys() & found.keys():
                widths = INTERVALS[name] / 2 * np.array([pitch, pitch, solid.thickness], np.float32)
                found[name] = xp.where(like(light, learned), found[name], like(light, widths))
        return found

    def estimate(self, light: Array, anchors: Array) -> Batch:
        found, corrections = super().estimate(light, anchors), self._first.corrections
        cells = self._voxels.cells(found["position"])
        found["position"] = as_type(found["position"] + Voxels.look_up(corrections.shift, cells), "float32")
        energy = found["energy_kev"] * Voxels.look_up(corrections.energy_factor, cells)
        estimated, true = corrections.energy_curve
        found["energy_kev"] = as_type(energy + interpolate(energy, estimated, true - estimated), "float32")
        return found
