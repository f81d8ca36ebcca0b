"""ROOT files of GATE 9 and 10. Users name the trees, so they are known by their branches.

The branches are those of GateRootDefs.cc in GATE 9, and of the digitizer's attributes in GATE 10. Both give mm and
MeV. Times are in seconds in GATE 9 and in ns in GATE 10.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, suggest
from photopeak.data.acquisition import Acquisition
from photopeak.data.events import Events
from photopeak.data.lines import Lines
from photopeak.data.stream import Stream, count
from photopeak.data.table import MOST_BYTES_IN_MEMORY, Batch, concatenate, rows_in, take
from photopeak.detector.locate import locate
from photopeak.detector.model import Detector
from photopeak.formats.base.channel_map import FileSettings
from photopeak.formats.base.extras import needs_package
from photopeak.formats.base.named_arrays import too_large
from photopeak.formats.daq import petsys

_OPTICAL_CODES = 0, -22  # Geant4's code for an optical photon was 0, and is now -22
_STEP = 2**17
_BEHIND_SENSORS_MM = 2.5  # a window, and the sensor's own thickness
_ROUNDING_MM = 1e-3
# {a} is an axis, and {k} a coincidence's side. GATE 10's two sorters put them in opposite orders.
_BRANCHES = {
    "position": [
        *("globalPos{a}{k}", "pos{a}{k}", "PostPosition{k}_{a}", "PostPosition_{a}{k}"),
        *("Position{k}_{a}", "Position_{a}{k}", "PrePosition{k}_{a}", "PrePosition_{a}{k}"),
    ],
    "energy": ["energy{k}", "edep{k}", "TotalEnergyDeposit{k}"],
    "time": ["time{k}", "GlobalTime{k}"],
    "event": ["eventID{k}", "EventID{k}"],
    "run": ["runID", "RunID{k}"],
    "thread": ["ThreadID{k}"],
    "track": ["trackID", "TrackID"],
    "code": ["PDGEncoding", "PDGCode", "ParticleName"],
}


class _Tree(NamedTuple):
    name: str
    tree: Any
    sides: list[dict[str, list[str]]]  # for each side, the branches of each quantity

    def blocks(self) -> Iterator[list[Batch]]:
        wanted = list({branch for side in self.sides for branches in side.values() for branch in branches})
        for arrays in self.tree.iterate(wanted, step_size=_STEP, library="np"):
            yield [_quantities(side, arrays) for side in self.sides]


def _find_branches(names: set[str], side: str) -> dict[str, list[str]]:
    found = {}
    for quantity, patterns in _BRANCHES.items():
        for pattern in patterns[::-1]:
            branches = list(dict.fromkeys(pattern.format(a=axis, k=side) for axis in "XYZ"))
            if names.issuperset(branches):
                found[quantity] = branches
    return found


def _quantities(side: dict[str, list[str]], arrays: dict[str, Array]) -> Batch:
    plain = {quantity: arrays[branches[0]] for quantity, branches in side.items()}
    found = {"position": np.column_stack([arrays[branch] for branch in side["position"]])}
    if "energy" in plain:
        found["energy_kev"] = (1000 * plain["energy"]).astype(np.float32)
    if "time" in plain:
        found["time_ns"] = plain["time"] * (1e9 if side["time"][0].startswith("time") else 1.0)
    if "event" in plain:  # numbers start again in each run, and may in each thread
        run, thread = (np.maximum(plain.get(name, 0), 0).astype(np.int64) for name in ("run", "thread"))
        found["event_id"] = plain["event"] + (run << 32) + (thread << 44)
    if "track" in plain:
        found["track"] = plain["track"]
    if "code" in plain:
        is_named = side["code"] == ["ParticleName"]
        found["is_optical"] = plain["code"] == "opticalphoton" if is_named else np.isin(plain["code"], _OPTICAL_CODES)
    return found


def read_root(path: Path, settings: FileSettings) -> Stream:
    uproot = needs_package("uproot", "gate", path)
    file = uproot.open(path.open("rb"), array_cache=None)  # an open file, so that no name is taken for an address
    names = [
        name for name, kind in file.classnames(cycle=False).items() if kind in ("TTree", "TNtuple", "ROOT::RNTuple")
    ]
    if settings.tree is not None and settings.tree not in names:
        raise InputError(f"{path} has no tree '{settings.tree}'. {suggest(settings.tree, names)}")
    singles, pairs = [], []
    for name in names:
        branches = set(file[name].keys())
        if not file[name].num_entries:
            continue
        if {"channelID", "energy"} <= branches or "channelID1" in branches:
            return _read_petsys(path, file[name], branches, settings)
        if "position" in (sides := [_find_branches(branches, side) for side in "12"])[1]:
            pairs.append(_Tree(name, file[name], sides))
        elif "position" in (side := _find_branches(branches, "")):
            singles.append(_Tree(name, file[name], [side]))
    with_codes = [tree for tree in singles if {"code", "event"} <= set(tree.sides[0])]
    deposits = [tree for tree in with_codes if "energy" in tree.sides[0]]
    singles, pairs, with_codes = (
        [t for t in trees if settings.tree in (None, t.name)] for trees in (singles, pairs, with_codes)
    )
    # With a description to place them on, photons tell more than what GATE made of them.
    if settings.detector or not (pairs or len(singles) > len(with_codes)):
        optical = [t for t in with_codes if any(rows["is_optical"].any() for (rows,) in t.blocks())]
        if optical:
            return _read_optical(path, optical, deposits, _needed(path, settings))
    if pairs:
        delayed = [tree for tree in pairs if "delay" in tree.name.lower()]
        prompts = [_one(path, [tree for tree in pairs if tree not in delayed] or delayed)]
        return _read_coincidences(path, prompts + [tree for tree in delayed if tree not in prompts][:1])
    singles = [tree for tree in singles if {"energy", "event"} <= set(tree.sides[0])]
    if not singles:
        raise InputError(
            f"{path} has no tree of GATE's Hits, Singles or Coincidences with entries. Store at least PostPosition, "
            "TotalEnergyDeposit and EventID."
        )
    named = [t for t in singles if t.sides[0]["energy"] == ["energy"]] or [
        t for t in singles if "single" in t.name.lower()
    ]
    tree = _one(path, named or singles)
    is_digitised = tree in named or not (settings.detector or "code" in tree.sides[0] or "hit" in tree.name.lower())
    return (
        _read_singles(path, tree, settings.detector)
        if is_digitised
        else _read_deposits(path, tree, _needed(path, settings))
    )


def _one(path: Path, trees: list[_Tree]) -> _Tree:
    if len(trees) > 1:
        raise InputError(
            f"{path} has the trees {', '.join(tree.name for tree in trees)}. Choose one with `convert --tree`."
        )
    return trees[0]


def _needed(path: Path, settings: FileSettings) -> Detector:
    if settings.detector is None:
        raise InputError(f"{path} holds GATE's hits, which need the modules' places. Use `convert --detector`.")
    return settings.detector


def _read_petsys(path: Path, tree: Any, branches: set[str], settings: FileSettings) -> Stream:
    spelt = {branch.lower(): branch for branch in branches}
    fields = petsys.fields_among(spelt) or {"time": "time", "charge": "energy", "channel": "channelid"}
    names = {field: spelt[name] for field, name in fields.items()}

    def blocks() -> Iterator[Batch]:
        for k, arrays in enumerate(tree.iterate(list(names.values()), step_size=_STEP, library="np")):
            yield {field: arrays[name] for field, name in names.items()} | {
                "row": k * _STEP + np.arange(rows_in(arrays))
            }

    return petsys.read_records(str(path), len(fields), blocks, settings, "entry")


def _read_coincidences(path: Path, trees: list[_Tree]) -> Stream:
    def batches() -> Iterator[Batch]:
        for tree in trees:
            for first, second in tree.blocks():
                lines = {"endpoints": np.hstack([first["position"], second["position"]]).astype(np.float32)}
                if "energy_kev" in first:
                    lines["energies_kev"] = np.column_stack([first["energy_kev"], second["energy_kev"]])
                if len(trees) > 1:
                    lines["delayed"] = np.full(rows_in(lines), tree is trees[1], np.uint8)
                yield lines | {name: first[name] for name in ("event_id", "time_ns") if name in first}

    return Stream(Lines, batches(), str(path), {"trees": [tree.name for tree in trees]})


def _read_singles(path: Path, tree: _Tree, detector: Detector | None) -> Stream:
    """Without a description there is one module, whose frame is the scanner's."""

    def batches() -> Iterator[Batch]:
        for (rows,) in tree.blocks():
            if detector:
                rows["module"], rows["position"] = locate(detector, rows["position"])
            yield {name: rows[name] for name in Events.COLUMNS if name in rows}

    return Stream(Events, batches(), str(path), {"trees": [tree.name]}, _seen_by(detector))


def _seen_by(detector: Detector | None) -> Acquisition:
    return Acquisition(scanner=detector.tables() if detector else None)


def _truth(path: Path, trees: list[_Tree], detector: Detector, info: dict[str, Any]) -> Batch | None:
    """For each event and module: the energy left in the crystal, and where first. In a ring, for each side."""
    parts = []
    for tree in trees:
        for (rows,) in tree.blocks():
            rows = take(rows, (rows["energy_kev"] > 0) & ~rows.get("is_optical", np.False_))
            module, position = locate(detector, rows["position"])
            inside = detector.solid.contains(position, _ROUNDING_MM) >= 0
            count(info, "hits_outside_crystals", np.sum(~inside))
            time = rows.get("time_ns", np.zeros(len(inside)))
            parts.append(
                take(
                    {
                        "event": rows["event_id"],
                        "module": module,
                        "at": position,
                        "kev": rows["energy_kev"],
                        "time": time,
                    },
                    inside,
                )
            )
            if sum(map(rows_in, parts)) * 100 > MOST_BYTES_IN_MEMORY:
                raise too_large(path)
    if not sum(map(rows_in, parts)):
        return None
    hits = concatenate(parts)
    hits = take(hits, np.lexsort((hits["time"], hits["module"], hits["event"])))
    is_new = np.concatenate([[True], (np.diff(hits["event"]) != 0) | (np.diff(hits["module"]) != 0)])
    first, group = np.flatnonzero(is_new), np.cumsum(is_new) - 1
    across = detector.solid.is_ring & (np.sum((hits["at"] * hits["at"][first][group])[:, :2], axis=1) < 0)
    truth = {"event_id": hits["event"][first], "module": hits["module"][first]}
    if "time" in trees[0].sides[0]:
        truth["time_ns"] = hits["time"][first]
    for prefix, own in (("", ~across), ("partner_", across))[: 1 + detector.solid.is_ring]:
        position = np.full((len(first), 3), np.nan, np.float32)
        found, earliest = np.unique(group[own], return_index=True)
        position[found] = hits["at"][own][earliest]
        truth |= {
            prefix + "first_position": position,
            prefix + "deposit_kev": np.bincount(group, hits["kev"] * own).astype("f4"),
        }
    return truth


def _read_deposits(path: Path, tree: _Tree, detector: Detector) -> Stream:
    info: dict[str, Any] = {"trees": [tree.name]}
    truth = _truth(path, [tree], detector, info)
    if truth is None:
        raise InputError(
            f"{path}: no hit lies in a crystal of {detector.origin}. Describe the modules where GATE has them."
        )
    return Stream(Events, [truth], str(path), info, _seen_by(detector))


def _read_optical(path: Path, trees: list[_Tree], deposits: list[_Tree], detector: Detector) -> Stream:
    """A photon counts once, on the sensor that it ends on. Threads interleave events, so all are held."""
    info: dict[str, Any] = {"trees": [tree.name for tree in trees]}
    patterns: dict[tuple[int, int], Array] = {}
    for tree in trees:
        # Where photons leave energy at all, a step without any is a reflection.
        has_energy = "energy" in tree.sides[0]
        by_energy = has_energy and any(np.any(rows["energy_kev"][rows["is_optical"]] > 0) for (rows,) in tree.blocks())
        last = np.full((1, 2), -1)
        for (rows,) in tree.blocks():
            rows = take(rows, rows["is_optical"] & (rows["energy_kev"] > 0 if by_energy else True))
            module, channel = _sensors_under(detector, rows["position"])
            counts = channel >= 0
            count(info, "photons_beside_sensors", np.sum(~counts))
            if "track" in rows:
                tracks = np.vstack([last, np.column_stack([rows["event_id"], rows["track"]])[counts]])
                counts[counts.copy()], last = np.any(tracks[1:] != tracks[:-1], axis=1), tracks[-1:]
            count(info, "photons", counts.sum())
            keys, group = np.unique((rows["event_id"] << 11 | module)[counts], return_inverse=True)
            if (len(patterns) + len(keys)) * detector.channels * 16 > MOST_BYTES_IN_MEMORY:
                raise too_large(path)
            light = np.bincount(group * detector.channels + channel[counts], minlength=len(keys) * detector.channels)
            for key, pattern in zip(keys.tolist(), light.reshape(-1, detector.channels).astype(np.uint32), strict=True):
                patterns[divmod(key, 2**11)] = patterns.get(divmod(key, 2**11), 0) + pattern
    if not patterns:
        raise InputError(
            f"{path}: no optical photon ends on a sensor of {detector.origin}. Place its modules as GATE's are."
        )
    # A crystal's hits may be in a tree of their own; a second such tree would repeat them.
    truth = next(filter(None, (_truth(path, [tree], detector, info) for tree in deposits)), None)
    known = (
        {}
        if truth is None
        else {
            key: row for row, key in enumerate(zip(truth["event_id"].tolist(), truth["module"].tolist(), strict=True))
        }
    )
    found = sorted({*patterns, *known})
    events = dict(zip(("event_id", "module"), np.array(found).T, strict=True))
    events["light"] = np.array([patterns.get(key, np.zeros(detector.channels, np.uint32)) for key in found])
    rows_of = np.array([known.get(key, -1) for key in found])
    for name, column in (truth or {}).items():
        if name not in events:  # a pattern without a deposit takes the row added here
            events[name] = np.concatenate([column, column[:1] * (0 if "deposit" in name else np.nan)])[rows_of]
    return Stream(Events, [events], str(path), info, _seen_by(detector))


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
