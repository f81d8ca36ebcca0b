"""GATE's trees as rows in our units, with event numbers that stay apart across runs, jobs and threads.

The branches are those of GateRootDefs.cc in GATE 9, and of the digitizer's attributes in GATE 10. Both give mm and
MeV. Times are in seconds in GATE 9 and in ns in GATE 10.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.jobs import EVENT_NS, Jobs
from photopeak.data.table import Batch, rows_in, take

_OPTICAL_CODES = 0, -22  # Geant4's code for an optical photon was 0, and is now -22
_RUN_BIT, _THREAD_BIT = 32, 44  # in an event's number
_HEAD_ROWS = 4096
_SAME_PLACE_MM = 30.0  # no step of a digitizer moves a single further
# {a} is an axis, and {k} a coincidence's side. GATE 10's two sorters put them in opposite orders.
_BRANCHES = {
    "position": [
        *("globalPos{a}{k}", "pos{a}{k}", "PostPosition{k}_{a}", "PostPosition_{a}{k}"),
        *("Position{k}_{a}", "Position_{a}{k}", "PrePosition{k}_{a}", "PrePosition_{a}{k}"),
    ],
    "energy": ["energy{k}", "edep{k}", "TotalEnergyDeposit{k}"],
    "time": ["time{k}", "GlobalTime{k}"],
    "event": ["eventID{k}"],
    "run": ["runID", "runID{k}"],
    "thread": ["ThreadID{k}"],
    "track": ["trackID"],
    "code": ["PDGEncoding", "PDGCode", "ParticleName"],
}


class Tree(NamedTuple):
    name: str
    read: Callable[[list[str]], Iterable[dict[str, Array]]]  # blocks of these branches
    sides: list[dict[str, list[str]]]  # for a single or each end of a line, the branches of each quantity
    first_id: int = 0  # which sets its events apart from those of other trees

    @property
    def branches(self) -> list[str]:
        return list(dict.fromkeys(branch for side in self.sides for group in side.values() for branch in group))

    def blocks(self) -> Iterator[Batch]:
        """A line's second end has `position2` and `energy2_kev`, and its time gives `tof_ps`."""
        for arrays in self.read(self.branches):
            rows, *others = (_quantities(side, arrays) for side in self.sides)
            for other in others:
                rows["position2"] = other["position"]
                if "energy_kev" in other:
                    rows["energy2_kev"] = other["energy_kev"]
                if "arrival_ps" in rows and "arrival_ps" in other:
                    rows["tof_ps"] = (1000 * (rows["time_ns"] - other["time_ns"])).astype(np.float32)
            if "event_id" in rows:
                rows["event_id"] += self.first_id
            yield rows

    def head(self, wanted: Callable[[Batch], Array] | None = None) -> Batch | None:
        """Its first rows, or the first that are `wanted`."""
        blocks = (take(rows, wanted(rows)) if wanted else rows for rows in self.blocks())
        return next((take(rows, slice(_HEAD_ROWS)) for rows in blocks if rows_in(rows)), None)


def find_sides(names: Iterable[str]) -> list[dict[str, list[str]]]:
    """Two for coincidences, one for singles or hits, and none for a tree without positions."""
    spelt = {name.lower(): name for name in names}

    def find(side: str) -> dict[str, list[str]]:
        found = {}
        for quantity, patterns in _BRANCHES.items():
            for pattern in patterns[::-1]:
                branches = dict.fromkeys(pattern.format(a=axis, k=side).lower() for axis in "XYZ")
                if spelt.keys() >= branches.keys():
                    found[quantity] = [spelt[branch] for branch in branches]
        return found

    return next((sides for sides in ([find("1"), find("2")], [find("")]) if all("position" in s for s in sides)), [])


def _quantities(side: dict[str, list[str]], arrays: dict[str, Array]) -> Batch:
    plain = {quantity: arrays[branches[0]] for quantity, branches in side.items()}
    found = {"position": np.column_stack([arrays[branch] for branch in side["position"]])}
    if "energy" in plain:
        found["energy_kev"] = (1000 * plain["energy"]).astype(np.float32)
    if "time" in plain:
        found["time_ns"] = plain["time"].astype(float) * (1e9 if side["time"][0].lower().startswith("time") else 1.0)
        # The time is the gamma ray's own. In single precision it has lost its picoseconds.
        if plain["time"].itemsize == 8:
            found["arrival_ps"] = np.zeros(len(plain["time"]), np.float32)
    if "event" in plain:  # numbers start again in each run, and may in each thread
        run, thread = (np.maximum(plain.get(name, 0), 0).astype(np.int64) for name in ("run", "thread"))
        found["event_id"] = plain["event"].astype(np.int64) + (run << _RUN_BIT) + (thread << _THREAD_BIT)
    if "track" in plain:
        found["track"] = plain["track"]
    if "code" in plain:
        is_named = plain["code"].dtype.kind in "OSU"
        codes = plain["code"].astype(str) if is_named else plain["code"]
        found["is_optical"] = codes == "opticalphoton" if is_named else np.isin(codes, _OPTICAL_CODES)
    return found


def _part(tree: Tree, words: str) -> int | None:
    """The number in a name such as Hits_run3."""
    match = re.search(rf"(?:{words})[_-]?(\d{{1,3}})(?!\d)", tree.name.lower())
    return int(match[1]) if match else None


def _same_numbers(a: Batch, b: Batch) -> tuple[Batch, Batch]:
    _, in_a, in_b = np.intersect1d(a["event_id"], b["event_id"], return_indices=True)
    return take(a, in_a), take(b, in_b)


def set_apart(trees: list[Tree]) -> list[Tree]:
    """Trees share their event numbers, as those of layers do, unless their names or their times say otherwise."""
    found: list[tuple[Tree, Batch | None]] = []
    for k, tree in enumerate(trees):
        run, thread, head = _part(tree, "run|job"), _part(tree, "thread"), None
        if run is not None or thread is not None:
            tree = tree._replace(first_id=((run or 0) << _RUN_BIT) + ((thread or 0) << _THREAD_BIT))
        elif len(trees) > 1 and {"event", "time"} <= set(tree.sides[0]) and (head := tree.head()):
            for own, other in (_same_numbers(head, earlier) for _, earlier in found if earlier):
                if rows_in(own) and np.median(np.abs(own["time_ns"] - other["time_ns"])) > EVENT_NS:
                    tree = tree._replace(first_id=k << _THREAD_BIT)
        found.append((tree, head))
    return [tree for tree, _ in found]


def repeats(a: Batch, b: Batch) -> bool:
    """Whether two trees' heads hold the same gamma rays, as two steps of one digitizer do."""
    from scipy.spatial import KDTree  # slow to import

    if not (keys := [name for name in ("event_id", "time_ns") if name in a and name in b]):
        return True  # nothing shows that they do not
    scale = _SAME_PLACE_MM * (2 if keys[0] == "event_id" else 0.1)  # the same number, or within 10 ns
    first, second = (
        np.column_stack([scale * (rows[keys[0]] - a[keys[0]][0]).astype(float), rows["position"]])
        for rows in sorted((a, b), key=rows_in)
    )
    return bool(np.mean(KDTree(second).query(first)[0] < _SAME_PLACE_MM) > 0.5)


def as_parts_of_one(path: Path, trees: list[Tree]) -> list[Tree]:
    """Trees of one kind, one for each run, thread or layer. Those that repeat each other need a choice."""
    trees = set_apart(trees)
    heads = [head for tree in trees if len(trees) > 1 and (head := tree.head())]
    is_alike = len({frozenset(tree.sides[0]) - {"run", "thread", "track", "code"} for tree in trees}) <= 1
    if not is_alike or any(repeats(head, earlier) for k, head in enumerate(heads) for earlier in heads[:k]):
        raise InputError(
            f"{path} has the trees {', '.join(tree.name for tree in trees)}. Choose one with `convert --tree`."
        )
    return trees


def rows_of(path: Path, trees: list[Tree], info: dict[str, Any]) -> Iterator[tuple[Tree, Batch]]:
    """The rows of each tree in turn. Runs and jobs whose clocks start again follow each other."""
    ends_ns: dict[int | None, float] = {}  # of each run
    shifts_ns: dict[int | None, float] = {}
    for tree in trees:
        jobs, run = Jobs(info), _part(tree, "run|job")
        for rows in jobs.kept_apart(tree.blocks()):
            if jobs.count > 1 and len(trees) > 1:
                raise InputError(
                    f"{path}: event numbers start again within {tree.name}, so its events cannot be matched with the "
                    "other trees'. Give the jobs' own files, store RunID, or choose one tree with `convert --tree`."
                )
            if "time_ns" in rows:
                behind = max(ends_ns.values(), default=-np.inf) - rows["time_ns"].min()
                rows["time_ns"] += shifts_ns.setdefault(run, behind + EVENT_NS if behind > EVENT_NS else 0.0)
                ends_ns[run] = max(ends_ns.get(run, -np.inf), rows["time_ns"].max())
            yield tree, rows
