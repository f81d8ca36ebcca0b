"""Lines as PETSIRD list mode, through the `petsird` package.

PETSIRD knows only pixels, so each block, or each facet of a ring, is cut into virtual ones.
"""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak._core.files import replacing
from photopeak._core.invocation import warn
from photopeak.data.acquisition import Acquisition
from photopeak.data.lines import MM_PER_TOF_PS, Lines
from photopeak.data.stream import Stream, count
from photopeak.data.table import Batch, concatenate, rows_in, take
from photopeak.detector.locate import locate
from photopeak.detector.model import Detector
from photopeak.detector.placement import turned
from photopeak.formats.base.channel_map import FileSettings
from photopeak.formats.base.extras import needs_package
from photopeak.formats.external.petsird_header import (
    FWHM_PER_SIGMA,
    ModuleType,
    has_efficiencies,
    module_types,
    moved,
    tof_bins,
)

_ENERGY_EDGES_KEV = np.arange(0, 1501, 10, dtype=np.float32)
_MOST_PIXELS = 10**6  # in a module
_MOST_OUTSIDE_MM = 5.0  # an estimated end may lie a little outside its crystal
_TOF_BINS_PER_FWHM, _TOF_BIN_MM = 16, 1.0  # the second if no width is known
_MOST_TOF_BINS = 100_001
_CORNERS = [(0, 0, 0), (0, 0, 1), (0, 1, 1), (0, 1, 0), (1, 0, 0), (1, 0, 1), (1, 1, 1), (1, 1, 0)]


class _Pixels:
    """A grid over one sector, along x, y and z of the first."""

    def __init__(self, detector: Detector, pixel_mm: float) -> None:
        from scipy.ndimage import distance_transform_edt  # slow to import

        solid, placement = detector.solid, detector.placement
        self._detector, corners = detector, solid.centre + solid.local_bounds @ solid.frames[0]
        self._low, extent = corners.min(axis=0), np.ptp(corners, axis=0)
        shape = np.maximum(np.rint(extent / pixel_mm), 1)
        if shape.prod() > _MOST_PIXELS:
            raise InputError(f"pixel_mm: {pixel_mm:g} mm gives over {_MOST_PIXELS:,} pixels a module. Raise it.")
        self._shape, self.size = shape.astype(int), extent / shape
        centres = self._low + self.size * (np.indices(tuple(self._shape)).reshape(3, -1).T + 0.5)
        exists = (solid.contains(centres) >= 0) & (solid.sector(centres) == 0)
        self.centres = centres[exists]
        nearest = distance_transform_edt(~exists.reshape(self._shape), self.size, False, True)
        self._numbers = (np.cumsum(exists) - 1).reshape(self._shape)[tuple(nearest)]
        self._turns = solid.frames.transpose(0, 2, 1) @ solid.frames[0]  # from the first sector to each
        rotations = placement.rotations[:, None] @ self._turns
        shifts = (
            placement.shifts[:, None]
            + (placement.rotations[:, None] @ (solid.centre - self._turns @ solid.centre)[..., None])[..., 0]
        )
        self.placements = np.concatenate([rotations, shifts[..., None]], axis=-1).reshape(-1, 3, 4)

    def numbers(self, points: Array) -> tuple[Array, Array]:
        """Of the nearest pixels, counted through all sectors; and how far away they are."""
        solid = self._detector.solid
        module, local = locate(self._detector, points)
        sector = solid.sector(local)
        local = solid.centre + np.einsum("nji,nj->ni", self._turns[sector], local - solid.centre)
        pixel = self._numbers[tuple(np.clip((local - self._low) / self.size, 0, self._shape - 1).astype(int).T)]
        distance = np.linalg.norm(np.maximum(np.abs(local - self.centres[pixel]) - self.size / 2, 0), axis=1)
        return (module.astype(np.int64) * len(self._turns) + sector) * len(self.centres) + pixel, distance


class _TofBins(NamedTuple):
    edges_mm: Array
    fwhm_mm: float


def _tof_bins(first: Batch, detector: Detector, name: Path) -> _TofBins:
    """Over the coincidence window, or the first lines' times if those reach further. Without times there is one."""
    reach = 1000 * detector.description.acquisition.coincidence_ns * MM_PER_TOF_PS
    is_timed = np.isfinite(first.get("tof_ps", np.nan)) & (first.get("delayed", 0) == 0)
    if not is_timed.any():
        return _TofBins(np.array([-reach, reach], np.float32), 2 * reach)
    sigmas = first.get("tof_sigma_ps", np.zeros(len(is_timed)))[is_timed].astype(float)
    sigmas = sigmas[np.isfinite(sigmas) & (sigmas > 0)]
    fwhm = FWHM_PER_SIGMA * MM_PER_TOF_PS * float(np.sqrt(np.mean(sigmas**2))) if len(sigmas) else 0.0
    if not fwhm:
        warn(f"{name}: the times of flight have no width, so its tof_resolution is 0. Give the lines a tof_sigma_ps.")
    elif np.ptp(sigmas) > 0.01 * sigmas.mean():
        warn(f"{name}: PETSIRD has one time resolution for all lines, which is now {fwhm / MM_PER_TOF_PS:.0f} ps FWHM.")
    step = fwhm / _TOF_BINS_PER_FWHM or _TOF_BIN_MM
    each_side = np.ceil(max(reach, MM_PER_TOF_PS * float(np.abs(first["tof_ps"][is_timed]).max())) / step)
    if 2 * each_side + 1 > _MOST_TOF_BINS:
        raise InputError(
            f"{name}: the times of flight would need over {_MOST_TOF_BINS:,} bins. Check that they are in ps."
        )
    return _TofBins((step * np.arange(-each_side - 0.5, each_side + 1)).astype(np.float32), fwhm)


def _tof_numbers(batch: Batch, is_swapped: Array, tof: _TofBins, name: Path, info: dict[str, Any]) -> Array:
    """Each line's bin, for its ends in the format's order."""
    if len(tof.edges_mm) == 2:
        return np.zeros(len(is_swapped), np.int64)
    is_prompt = batch.get("delayed", 0) == 0
    if np.any(is_prompt & ~np.isfinite(batch["tof_ps"])):
        raise InputError(f"{name}: PETSIRD needs a time of flight in all lines or in none, but some tof_ps are NaN.")
    offsets = np.nan_to_num(batch["tof_ps"]) * np.where(is_swapped, -MM_PER_TOF_PS, MM_PER_TOF_PS)
    if beyond := np.count_nonzero(is_prompt & (np.abs(offsets) > tof.edges_mm[-1])):
        count(info, "times_in_the_last_bins", beyond)
    return np.searchsorted(tof.edges_mm[1:-1], offsets, "right")


def _header(petsird: Any, detector: Detector, pixels: _Pixels, edges: Array, tof: _TofBins, has_delayed: bool) -> Any:
    def moves(matrices: Iterable[Array]) -> list[Any]:
        return [petsird.RigidTransformation(matrix=np.array(matrix, np.float32)) for matrix in matrices]

    corners = [petsird.Coordinate(c=((np.array(corner) - 0.5) * pixels.size).astype(np.float32)) for corner in _CORNERS]
    elements = petsird.ReplicatedBoxSolidVolume(
        object=petsird.BoxSolidVolume(shape=petsird.BoxShape(corners=corners), material_id=0),
        transforms=moves(np.column_stack([np.eye(3), centre]) for centre in pixels.centres),
    )
    modules = petsird.ReplicatedDetectorModule(
        object=petsird.DetectorModule(detecting_elements=elements), transforms=moves(pixels.placements)
    )
    description, policy = detector.description, petsird.CoincidencePolicy
    material = petsird.BulkMaterial(
        id=0, name=description.crystal.material, density=description.scintillator.density_g_cm3
    )
    scanner = petsird.ScannerInformation(
        model_name=detector.name,
        scanner_geometry=petsird.ScannerGeometry(replicated_modules=[modules]),
        bulk_materials=[material],
        collimator_type="NONE",
        tof_bin_edges=[[petsird.BinEdges(edges=tof.edges_mm)]],
        tof_resolution=[[tof.fwhm_mm]],
        event_energy_bin_edges=[petsird.BinEdges(edges=edges)],
        energy_resolution_at_511=[description.acquisition.energy_resolution],
        prompt_event_policy=policy.REJECT_HIGHER_MULTIPLES,
        delayed_event_policy=policy.REJECT_HIGHER_MULTIPLES if has_delayed else policy.NONE,
        detection_efficiencies=petsird.DetectionEfficiencies(
            method_description="none: all are 1", calibration_factor=1.0
        ),
    )
    return petsird.Header(scanner=scanner)


def _energy_edges(acquisition: Acquisition, has_energies: bool) -> Array:
    """The first and the last are how the format states the energy window."""
    low = np.float32(acquisition.lowest_kev or 0)
    high = np.float32(acquisition.window_kev[1] if acquisition.window_kev else max(_ENERGY_EDGES_KEV[-1], 2 * low))
    between: Iterable[float] = (
        _ENERGY_EDGES_KEV[(low < _ENERGY_EDGES_KEV) & (high > _ENERGY_EDGES_KEV)] if has_energies else []
    )
    return np.array([low, *between, high], np.float32)


def write_petsird(name: Path, stream: Stream, settings: FileSettings) -> None:
    petsird, parts, info = needs_package("petsird", "petsird", name), stream.batches(), stream.info
    if (detector := stream.acquisition.detector) is None:
        raise InputError(f"{name}: PETSIRD needs the crystals that the lines end in. Use `convert --detector`.")
    first = next(parts)
    pixels = _Pixels(detector, settings.pixel_mm)
    edges = _energy_edges(stream.acquisition, "energies_kev" in first)
    if len(pixels.placements) * len(pixels.centres) * (len(edges) - 1) > 2**32:
        raise InputError(f"{name}: PETSIRD cannot number so many pixels. Raise --pixel-mm.")
    info["virtual_pixel_mm"] = pixels.size.tolist()
    tof = _tof_bins(first, detector, name)
    if source := stream.acquisition.efficiencies_file:
        warn(f"{name} has pixels of its own, and does not get the efficiencies of {source}.")

    def numbered() -> Iterator[Batch]:
        start, latest = 0, 0
        for batch in itertools.chain([first], parts):
            rows = np.flatnonzero(np.isfinite(batch["endpoints"]).all(axis=1))
            count(info, "lines_without_ends", rows_in(batch) - len(rows))
            rows, start, batch = start + rows, start + rows_in(batch), take(batch, rows)
            gantry = batch.get("gantry_deg", np.zeros(len(rows)))
            numbers, distance = pixels.numbers(turned(batch["endpoints"].reshape(-1, 3), -np.repeat(gantry, 2)))
            if np.any(distance > _MOST_OUTSIDE_MM):
                raise InputError(
                    f"{name}: line {rows[distance.argmax() // 2]} ends {distance.max():.1f} mm from any crystal of "
                    f"{detector.origin}. Give the detector that recorded it."
                )
            energy = np.searchsorted(edges[1:-1], batch.get("energies_kev", np.zeros(1)).ravel(), "right")
            bins = (numbers * (len(edges) - 1) + energy).reshape(-1, 2)
            tof_numbers = _tof_numbers(batch, bins[:, 0] < bins[:, 1], tof, name, info)
            bins = np.column_stack([np.sort(bins)[:, ::-1], tof_numbers])  # the format wants this order
            ms = np.zeros(len(rows), np.int64)
            if "time_ns" in batch and len(rows):  # blocks cannot run back in time
                ms = np.maximum.accumulate(np.maximum(np.nan_to_num(batch["time_ns"]) // 1e6, latest).astype(np.int64))
                latest = ms[-1]
                if latest >= 2**32 - 1:
                    raise InputError(f"{name}: PETSIRD's times end after 49 days. Count time_ns from the run's start.")
            yield {"bins": bins, "ms": ms, "gantry": gantry, "delayed": batch.get("delayed", 0 * ms) > 0}

    def end_ms() -> int:
        return round((stream.acquisition.start_ns or 0) / 1e6 + 1000 * (stream.acquisition.elapsed_s or 0))

    def blocks() -> Iterator[Any]:
        angle, stop = 0.0, 0
        for lines in filter(rows_in, numbered()):
            changes = np.flatnonzero((np.diff(lines["ms"]) != 0) | (np.diff(lines["gantry"]) != 0)) + 1
            for a, b in itertools.pairwise([0, *changes.tolist(), rows_in(lines)]):
                ms = int(lines["ms"][a])
                stop = ms + 1 if "time_ns" in first else end_ms()
                interval = petsird.TimeInterval(start=ms, stop=stop)
                if lines["gantry"][a] != angle:
                    angle = lines["gantry"][a]
                    turn = np.column_stack([turned(np.eye(3), np.full(3, angle)).T, np.zeros(3)]).astype(np.float32)
                    moves = [petsird.RigidTransformation(matrix=turn)]
                    yield petsird.TimeBlock.GantryMovementTimeBlock(
                        petsird.GantryMovementTimeBlock(time_interval=interval, transforms=moves)
                    )
                prompts, delayed = (
                    [[[event(*numbers) for numbers in lines["bins"][a:b][rows].tolist()]]]
                    for rows in (~lines["delayed"][a:b], lines["delayed"][a:b])
                )
                yield events(interval, prompts, delayed)
        if (end := end_ms()) > stop:
            yield events(petsird.TimeInterval(start=stop, stop=end), [[[]]], [[[]]])

    def event(first_bin: int, second_bin: int, tof_bin: int) -> Any:
        return petsird.CoincidenceEvent(detection_bins=[first_bin, second_bin], tof_idx=tof_bin)

    def events(interval: Any, prompts: Any, delayed: Any) -> Any:
        block = petsird.EventTimeBlock(
            time_interval=interval, prompt_events=prompts, delayed_events=delayed * ("delayed" in first)
        )
        return petsird.TimeBlock.EventTimeBlock(block)

    with replacing(name) as scratch, scratch.open("wb") as file:
        writer = petsird.BinaryPETSIRDWriter(file)  # leaving it as a context would hide an error behind its own
        writer.write_header(_header(petsird, detector, pixels, edges, tof, "delayed" in first))
        writer.write_time_blocks(blocks())
        writer.close()


def read_petsird(path: Path, _: FileSettings) -> Stream:
    """Ends lie in the middle of their pixels, moved as the gantry and the bed were."""
    petsird = needs_package("petsird", "petsird", path)

    def batches() -> Iterator[Batch]:
        with path.open("rb") as file:
            reader = petsird.BinaryPETSIRDReader(file)
            scanner = reader.read_header().scanner
            types, tof = module_types(scanner), tof_bins(scanner)
            _note_header(scanner, stream, path)
            dropped = {"delayed"} if scanner.delayed_event_policy == petsird.CoincidencePolicy.NONE else set()
            dropped |= {"energies_kev"} if all(len(kind.energies) == 1 for kind in types) else set()
            dropped |= {"tof_sigma_ps"} if all(np.isnan(bins[:, 1]).all() for bins in tof.values()) else set()
            gantries, bed, first_ms = np.tile(np.eye(3, 4), (len(types), 1, 1)), np.zeros(3), None
            held: list[Batch] = []
            for case in reader.read_time_blocks():
                block = case.value
                if isinstance(block, petsird.GantryMovementTimeBlock):
                    gantries = np.array([move.matrix for move in block.transforms])
                elif isinstance(block, petsird.BedMovementTimeBlock):
                    if not np.allclose(block.transform.matrix[:, :3], np.eye(3)):
                        raise InputError(f"{path}: the bed turns, and only its shifts can be followed. Split the file.")
                    bed = block.transform.matrix[:, 3]
                elif isinstance(block, petsird.EventTimeBlock):
                    first_ms = block.time_interval.start if first_ms is None else first_ms
                    if block.time_interval.stop > first_ms:
                        stream.update(seconds=(block.time_interval.stop - first_ms) / 1000, start_ns=1e6 * first_ms)
                    if singles := sum(map(len, block.single_events)):
                        count(stream.info, "singles_left_out", singles)
                    if stream.acquisition.efficiencies_file and (bed.any() or np.any(gantries != np.eye(3, 4))):
                        warn(
                            f"{path}: the gantry or bed moves, so its efficiencies are not used. Give --normalisation."
                        )
                        stream.update(efficiencies_file=None)
                    held += _lines(block, types, tof, gantries, bed)
                    if len(held) > 1000 or sum(rows_in(part) for part in held[-8:]) > 2**15:
                        yield {name: column for name, column in concatenate(held).items() if name not in dropped}
                        held = []
            if held:
                yield {name: column for name, column in concatenate(held).items() if name not in dropped}

    stream = Stream(Lines, batches(), str(path))
    return stream


def _note_header(scanner: Any, stream: Stream, path: Path) -> None:
    limits = np.array([edges.edges[[0, -1]] for edges in scanner.event_energy_bin_edges], float).reshape(-1, 2)
    if len(limits) and limits.min() > 0:  # from 0, a file states no window
        stream.update(window_kev=(float(limits.min()), float(limits.max())))
    if (resolution := float(max(scanner.energy_resolution_at_511, default=0))) > 0:
        stream.update(energy_resolution=resolution)
    if has_efficiencies(scanner):
        stream.update(efficiencies_file=path.name)


def _times_ns(interval: Any, events: int) -> Array:
    """A block may be of any length. Its events are in order, and are spread evenly over all but its last ms."""
    return 1e6 * (interval.start + max(interval.stop - interval.start - 1, 0) * (np.arange(events) + 0.5) / events)


def _lines(
    block: Any, types: list[ModuleType], tof: dict[tuple[int, int], Array], gantries: Array, bed: Array
) -> Iterator[Batch]:
    for is_delayed, matrix in enumerate((block.prompt_events, block.delayed_events)):
        for pair, events in (
            ((a, b), events) for a, row in enumerate(matrix) for b, events in enumerate(row) if events
        ):
            bins = np.array([event.detection_bins for event in events])
            ends, energies = zip(*(types[kind].ends(bins[:, k]) for k, kind in enumerate(pair)), strict=True)
            times = (
                tof[pair][[event.tof_idx for event in events]] if pair in tof else np.full((len(bins), 2), np.nan, "f4")
            )
            yield ({"tof_ps": times[:, 0], "tof_sigma_ps": times[:, 1]} if tof else {}) | {
                "endpoints": np.hstack(
                    [moved(gantries[k], end) - bed for k, end in zip(pair, ends, strict=True)]
                ).astype("f4"),
                "energies_kev": np.column_stack(energies),
                "time_ns": _times_ns(block.time_interval, len(bins)),
                "delayed": np.full(len(bins), is_delayed, np.uint8),
            }
