"""Files of GATE 9 and 10: ROOT, or any table with its branches. Users name the trees, so they are known by those."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, suggest
from photopeak.data.acquisition import Acquisition
from photopeak.data.events import Events
from photopeak.data.lines import Lines
from photopeak.data.sorting import sorted_rows
from photopeak.data.stream import Stream, count
from photopeak.data.table import Batch, rows_in, take
from photopeak.detector.locate import locate
from photopeak.detector.model import Detector
from photopeak.formats.base.channel_map import FileSettings
from photopeak.formats.base.extras import needs_package
from photopeak.formats.base.sheets import Sheet
from photopeak.formats.daq import petsys
from photopeak.formats.external.gate_trees import Tree, as_parts_of_one, find_sides, repeats, rows_of, set_apart

_STEP = 2**17
_BATCH_CELLS = 2**22
_BEHIND_SENSORS_MM = 2.5  # a window, and the sensor's own thickness
_ROUNDING_MM = 1e-3
_DEPOSIT = -1  # in place of a channel
# Other people call their columns posX and energy too, but not these.
_ONLY_GATES = {
    "globalposx",
    "globalposx1",
    "edep",
    "pdgencoding",
    "pdgcode",
    "totalenergydeposit",
    "totalenergydeposit1",
}


def read_root(path: Path, settings: FileSettings) -> Stream:
    uproot = needs_package("uproot", "gate", path)
    file = uproot.open(path.open("rb"), array_cache=None)  # an open file, so that no name is taken for an address
    if not file.keys() or path.stat().st_size < file.file.fEND:
        raise InputError(
            f"{path} was not closed, or is cut off: its list of trees is missing, as when a job is killed. Run the "
            "job again, or let ROOT recover the file with `hadd`."
        )
    names = [
        name for name, kind in file.classnames(cycle=False).items() if kind in ("TTree", "TNtuple", "ROOT::RNTuple")
    ]
    if settings.tree is not None and settings.tree not in names:
        raise InputError(f"{path} has no tree '{settings.tree}'. {suggest(settings.tree, names)}")
    trees: list[Tree] = []
    empty: list[Tree] = []
    for name in names:
        branches = set(file[name].keys())
        is_petsys = {"channelID", "energy"} <= branches or "channelID1" in branches
        if is_petsys and file[name].num_entries and settings.tree in (None, name):
            return _read_petsys(path, file[name], branches, settings)
        if sides := find_sides(branches):
            tree = Tree(name, partial(file[name].iterate, step_size=_STEP, library="np"), sides)
            (trees if file[name].num_entries else empty).append(tree)
    if not _chosen(trees, settings) and (empty := _chosen(empty, settings)):  # as one job among many may be
        return Stream(Lines if any(len(tree.sides) == 2 for tree in empty) else Events, (), str(path))
    return _read_trees(path, trees, settings)


def read_sheet(path: Path, sheet: Sheet, settings: FileSettings) -> Stream | None:
    """A tree that was saved as a table. None if the columns are not GATE's."""
    names = sheet.names or []
    is_gates = _ONLY_GATES.intersection(names) or any(name.startswith("postposition") for name in names)
    if not (is_gates and (sides := find_sides(names))):
        return None
    for side in sides:
        if side.get("code") == ["particlename"]:  # which is no number
            del side["code"]

    def read(branches: list[str]) -> Iterator[dict[str, Array]]:
        blocks = sheet.cells(list(map(names.index, branches)))
        return (dict(zip(branches, values, strict=True)) for _, values in blocks)

    tree = Tree(settings.tree or path.name, read, sides)
    stream = _read_trees(path, [tree], settings)
    if left_out := [name for name in names if name and name not in tree.branches]:
        stream.info["columns_left_out"] = left_out
    return stream


def _chosen(trees: list[Tree], settings: FileSettings) -> list[Tree]:
    return [tree for tree in trees if settings.tree in (None, tree.name)]


def _read_trees(path: Path, trees: list[Tree], settings: FileSettings) -> Stream:
    coded = [tree for tree in trees if len(tree.sides) == 1 and {"code", "event"} <= set(tree.sides[0])]
    pairs, singles = ([tree for tree in _chosen(trees, settings) if len(tree.sides) == ends] for ends in (2, 1))
    # With a description to place them on, photons tell more than what GATE made of them.
    if settings.detector or not (pairs or len(singles) > len(_chosen(coded, settings))):
        optical = [tree.name for tree in _chosen(coded, settings) if tree.head(lambda rows: rows["is_optical"])]
        if optical:
            return _read_optical(path, set_apart(coded), optical, _needed(path, settings))
    if pairs:
        delayed = [tree for tree in pairs if "delay" in tree.name.lower()]
        prompts = [tree for tree in pairs if tree not in delayed]
        return _read_coincidences(path, as_parts_of_one(path, prompts), as_parts_of_one(path, delayed))
    singles = [tree for tree in singles if "energy" in tree.sides[0] and {"event", "time"} & set(tree.sides[0])]
    if not singles:
        raise InputError(
            f"{path} has no tree of GATE's Hits, Singles or Coincidences with entries. Store at least PostPosition, "
            "TotalEnergyDeposit, and EventID or GlobalTime."
        )
    named = [t for t in singles if t.sides[0]["energy"] == ["energy"]] or [
        t for t in singles if "single" in t.name.lower()
    ]
    first = (singles := as_parts_of_one(path, named or singles))[0]
    are_hits = "code" in first.sides[0] or "hit" in first.name.lower()
    if named or not (are_hits or (settings.detector and "event" in first.sides[0])):
        return _read_singles(path, singles, settings.detector)
    if "event" not in first.sides[0]:
        raise InputError(f"{path}: nothing says which hits of {first.name} belong together. Store EventID.")
    return _read_hits(path, singles, [], [tree.name for tree in singles], _needed(path, settings))


def _needed(path: Path, settings: FileSettings) -> Detector:
    if settings.detector is None:
        raise InputError(f"{path} holds GATE's hits, which need the modules' places. Use `convert --detector`.")
    return settings.detector


def _read_petsys(path: Path, tree: Any, branches: set[str], settings: FileSettings) -> Stream:
    spelt = {branch.lower(): branch for branch in branches}
    fields = petsys.fields_among(spelt) or {"time": "time", "charge": "energy", "channel": "channelid"}
    names = {field: spelt[name] for field, name in fields.items()}
    of_steps = sorted({"step1", "step2"} & branches)

    def blocks() -> Iterator[Batch]:
        steps = set()
        for k, arrays in enumerate(tree.iterate([*names.values(), *of_steps], step_size=_STEP, library="np")):
            if of_steps:
                values = np.column_stack([arrays[name] for name in of_steps])
                steps |= set(map(tuple, values[np.append(True, np.diff(values, axis=0).any(axis=1))].tolist()))
            yield {field: arrays[name] for field, name in names.items()} | {
                "row": k * _STEP + np.arange(rows_in(arrays))
            }
        petsys.warn_of_steps(path, len(steps))

    return petsys.read_records(str(path), len(fields), blocks, settings, "entry")


def _read_coincidences(path: Path, prompts: list[Tree], delayed: list[Tree]) -> Stream:
    info: dict[str, Any] = {"trees": [tree.name for tree in prompts + delayed]}

    def batches() -> Iterator[Batch]:
        for trees in (prompts, delayed):
            for _, rows in rows_of(path, trees, info):
                lines = {"endpoints": np.hstack([rows["position"], rows["position2"]]).astype(np.float32)}
                if "energy_kev" in rows:
                    lines["energies_kev"] = np.column_stack([rows["energy_kev"], rows["energy2_kev"]])
                if delayed:
                    lines["delayed"] = np.full(rows_in(lines), trees is delayed, np.uint8)
                if trees is delayed and "tof_ps" in rows:  # it would hold the delay, which the file does not give
                    rows["tof_ps"][:] = np.nan
                yield lines | {name: rows[name] for name in Lines.COLUMNS if name in rows}

    return Stream(Lines, batches(), str(path), info)


def _read_singles(path: Path, trees: list[Tree], detector: Detector | None) -> Stream:
    """Without a description there is one module, whose frame is the scanner's."""
    info: dict[str, Any] = {"trees": [tree.name for tree in trees]}

    def batches() -> Iterator[Batch]:
        for _, rows in rows_of(path, trees, info):
            if detector:
                rows["module"], rows["position"] = locate(detector, rows["position"])
            yield {name: rows[name] for name in Events.COLUMNS if name in rows}

    return Stream(Events, batches(), str(path), info, _seen_by(detector))


def _seen_by(detector: Detector | None) -> Acquisition:
    return Acquisition(scanner=detector.tables() if detector else None)


def _is_deposit(rows: Batch) -> Array:
    return (rows["energy_kev"] > 0) & ~rows.get("is_optical", np.False_)


def _read_optical(path: Path, trees: list[Tree], optical: list[str], detector: Detector) -> Stream:
    """A crystal's hits may be in trees of their own, of which those that repeat another are passed over."""

    def is_in_crystal(rows: Batch) -> Array:
        found = _is_deposit(rows)
        found[found] = detector.solid.contains(locate(detector, rows["position"][found])[1], _ROUNDING_MM) >= 0
        return found

    heads: dict[str, Batch] = {}
    for tree in trees:
        head = tree.head(is_in_crystal) if "energy" in tree.sides[0] else None
        if head and not any(repeats(head, earlier) for earlier in heads.values()):
            heads[tree.name] = head
    return _read_hits(path, [t for t in trees if t.name in (*optical, *heads)], optical, list(heads), detector)


def _read_hits(path: Path, trees: list[Tree], optical: list[str], deposits: list[str], detector: Detector) -> Stream:
    """Photons from the trees named `optical`, and truth from those named `deposits`. Threads interleave events, so
    both are sorted by event on their way."""
    info: dict[str, Any] = {"trees": optical or deposits}
    counters = {tree.name: _PhotonCounter(tree, detector, info) for tree in trees if tree.name in optical}
    has_times = bool(deposits) and all("time" in tree.sides[0] for tree in trees if tree.name in deposits)

    def hits() -> Iterator[Batch]:
        found = 0
        for tree, rows in rows_of(path, trees, info):
            if tree.name in deposits:
                yield (part := _deposits(take(rows, _is_deposit(rows)), detector, info))
                found += rows_in(part)
            if tree.name in optical:
                yield counters[tree.name].counted(rows)
        if optical and not info.get("photons"):
            raise InputError(
                f"{path}: no optical photon ends on a sensor of {detector.origin}. Place its modules as GATE's are."
            )
        if not (optical or found):
            raise InputError(
                f"{path}: no hit lies in a crystal of {detector.origin}. Describe the modules where GATE has them."
            )

    def batches() -> Iterator[Batch]:
        for rows in sorted_rows(hits(), "event"):
            rows = take(rows, np.lexsort((rows["time"], rows["module"], rows["event"])))
            is_new = np.concatenate([[True], (np.diff(rows["event"]) != 0) | (np.diff(rows["module"]) != 0)])
            rows["row"], starts = np.cumsum(is_new) - 1, np.flatnonzero(is_new)
            size = _BATCH_CELLS // detector.channels if optical else len(starts)
            for start, stop in zip(starts[::size], [*starts[size::size], None], strict=True):
                part = take(rows, slice(start, stop))
                part["row"] = part["row"] - part["row"][0]
                events = {name: part[key][is_new[start:stop]] for name, key in (("event_id", "event"), ("module",) * 2)}
                is_deposit = part["channel"] == _DEPOSIT
                if optical:
                    events["light"] = _patterns(take(part, ~is_deposit), rows_in(events), detector.channels)
                if deposits:
                    events |= _truth(take(part, is_deposit), rows_in(events), detector, has_times)
                yield events

    return Stream(Events, batches(), str(path), info, _seen_by(detector))


def _hits(event: Array, module: Array, channel: Any, amount: Array, time: Any = 0.0, at: Any = 0.0) -> Batch:
    """`amount` is keV, or a number of photons."""
    rows = len(event)
    return {
        "event": event,
        "module": module.astype(np.int16),
        "channel": np.full(rows, channel, np.int32),
        "amount": amount.astype(np.float32),
        "time": np.full(rows, time, float),
        "at": np.full((rows, 3), at, np.float32),
    }


def _deposits(rows: Batch, detector: Detector, info: dict[str, Any]) -> Batch:
    module, position = locate(detector, rows["position"])
    inside = detector.solid.contains(position, _ROUNDING_MM) >= 0
    count(info, "hits_outside_crystals", np.sum(~inside))
    return take(_hits(rows["event_id"], module, _DEPOSIT, rows["energy_kev"], rows.get("time_ns", 0), position), inside)


class _PhotonCounter:
    """A photon counts once, on the sensor that it ends on."""

    def __init__(self, tree: Tree, detector: Detector, info: dict[str, Any]) -> None:
        self._detector, self._info, self._last = detector, info, np.full((1, 2), -1)
        # Where photons leave energy at all, a step without any is a reflection.
        self._by_energy = "energy" in tree.sides[0] and tree.head(lambda r: r["is_optical"] & (r["energy_kev"] > 0))

    def counted(self, rows: Batch) -> Batch:
        rows = take(rows, rows["is_optical"] & (rows["energy_kev"] > 0 if self._by_energy else True))
        module, channel = _sensors_under(self._detector, rows["position"])
        counts, channels = channel >= 0, self._detector.channels
        count(self._info, "photons_beside_sensors", np.sum(~counts))
        if "track" in rows:
            tracks = np.vstack([self._last, np.column_stack([rows["event_id"], rows["track"]])[counts]])
            counts[counts.copy()], self._last = np.any(tracks[1:] != tracks[:-1], axis=1), tracks[-1:]
        count(self._info, "photons", counts.sum())
        events, group = np.unique(rows["event_id"][counts], return_inverse=True)
        shape = max(len(events), 1), self._detector.modules, channels
        cells, photons = np.unique(
            np.ravel_multi_index((group, module[counts], channel[counts]), shape), return_counts=True
        )
        group, module, channel = np.unravel_index(cells, shape)
        return _hits(events[group], module, channel, photons)


def _patterns(photons: Batch, rows: int, channels: int) -> Array:
    light = np.bincount(photons["row"] * channels + photons["channel"], photons["amount"], rows * channels)
    return light.reshape(rows, channels).astype(np.uint32)


def _truth(hits: Batch, rows: int, detector: Detector, has_times: bool) -> Batch:
    """For each row: the energy left in the crystal, and where and when first. In a ring, for each side."""

    def earliest(values: Array, among: Array | slice = slice(None)) -> Array:
        found = np.full((rows, *values.shape[1:]), np.nan, values.dtype)
        present, first = np.unique(hits["row"][among], return_index=True)
        found[present] = values[among][first]
        return found

    truth = {"time_ns": earliest(hits["time"])} if has_times else {}
    across = detector.solid.is_ring & (np.sum((hits["at"] * earliest(hits["at"])[hits["row"]])[:, :2], axis=1) < 0)
    for prefix, own in (("", ~across), ("partner_", across))[: 1 + detector.solid.is_ring]:
        truth[prefix + "first_position"] = earliest(hits["at"], own)
        truth[prefix + "deposit_kev"] = np.bincount(hits["row"], hits["amount"] * own, rows).astype(np.float32)
    return truth


def _sensors_under(detector: Detector, points: Array) -> tuple[Array, Array]:
    """Each point's module, and the channel whose square it lies on or just behind; -1 if there is none."""
    from scipy.spatial import KDTree  # slow to import

    module, local = locate(detector, points)
    readout, sensor = detector.readout, detector.description.sensor
    axes = np.zeros((detector.channels, 3, 3))
    for panel in readout.panels:
        for face, channels in zip(panel.rectangles, panel.channels.reshape(len(panel.rectangles), -1), strict=True):
            axes[channels[channels >= 0]] = face.u, face.v, face.normal
    channel = KDTree(readout.positions).query(local)[1]
    u, v, behind = np.einsum("nij,nj->in", axes[channel], local - readout.positions[channel])
    on_square = np.maximum(np.abs(u), np.abs(v)) <= sensor.active_mm / 2 + _ROUNDING_MM
    return module, np.where(on_square & (behind >= -_ROUNDING_MM) & (behind <= _BEHIND_SENSORS_MM), channel, -1)
