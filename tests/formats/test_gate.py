"""GATE 10's own files, and GATE 9's trees as its GateRootDefs.cc lays them out."""

from pathlib import Path

import numpy as np
import pytest
import uproot

import photopeak
from photopeak import InputError, Lines
from photopeak.metrics.position_error import miss_distances

GATE = Path(__file__).parents[1] / "data" / "gate"
SOURCE = np.array([[12, -7, 4]])


def write_trees(path, **trees):
    with uproot.recreate(path) as file:
        for name, branches in trees.items():
            branches = {key: np.asarray(values) for key, values in branches.items()}
            file.mktree(name, {key: values.dtype for key, values in branches.items()}).extend(branches)
    return path


def as_gate_9(name):
    found = uproot.open(GATE / "coincidences.root")[name].arrays(library="np")
    branches = {"runID": 0 * next(iter(found.values()))}
    for k in "12" if name == "Coincidences" else [""]:
        branches |= {f"globalPos{a}{k}": found[f"PostPosition{k}_{a}"].astype("f4") for a in "XYZ"}
        branches |= {f"energy{k}": found[f"TotalEnergyDeposit{k}"].astype("f4"), f"eventID{k}": found[f"EventID{k}"]}
        branches[f"time{k}"] = found[f"GlobalTime{k}"] / 1e9
    return branches


def test_gate_10s_coincidences_pass_through_the_source():
    lines = photopeak.load(GATE / "coincidences.root")
    assert isinstance(lines, Lines) and len(lines) == 987
    assert np.median(miss_distances(lines["endpoints"], SOURCE)) < 1
    assert np.median(lines["energies_kev"]) == pytest.approx(511, abs=0.01) and 0.14e9 < lines["time_ns"].max() < 0.15e9


def test_gate_9s_trees_give_the_same_under_any_name(tmp_path):
    pairs = as_gate_9("Coincidences")
    late = {name: values[:10] for name, values in pairs.items()}
    path = write_trees(tmp_path / "nine.root", mine=pairs, delay=late, Singles_LYSO=as_gate_9("Singles"))
    nine, ten = photopeak.load(path), photopeak.load(GATE / "coincidences.root")
    assert nine["delayed"].tolist() == [0] * len(ten) + [1] * 10
    for name in ten.names:  # times in seconds round a time of flight to some femtoseconds
        assert np.allclose(nine[name][: len(ten)], ten[name], atol=0.01 if name == "tof_ps" else 1e-8)
    with pytest.raises(InputError, match=r"a, b\. Choose"):
        photopeak.load(write_trees(tmp_path / "two.root", a=pairs, b=pairs))


@pytest.mark.parametrize("detector", [None, "block"])
@pytest.mark.parametrize("version", [9, 10])
def test_singles_pair_up_as_gates_own_sorter_pairs_them(tmp_path, detector, version):
    path = (
        GATE / "coincidences.root" if version == 10 else write_trees(tmp_path / "9.root", Singles=as_gate_9("Singles"))
    )
    ours = photopeak.convert(path, tree="Singles", detector=detector, pairs=True, coincidence_ns=5, threshold_kev=0)
    theirs = {
        frozenset(map(tuple, ends.reshape(2, 3).round(1)))
        for ends in photopeak.load(GATE / "coincidences.root")["endpoints"]
    }
    assert np.mean([frozenset(map(tuple, ends.reshape(2, 3).round(1))) in theirs for ends in ours["endpoints"]]) > 0.99
    counts = ours.info["singles_without_partner"] + ours.info["singles_in_multiples"]
    assert 2 * len(ours) + counts == 3400 and len(ours) > 500


def test_gate_10s_photons_land_where_our_own_do():
    events = photopeak.convert(GATE / "optical.root", detector="block")
    assert events["module"].tolist() == [2, 2, 2]
    assert events.info["photons"] == events["light"].sum() == 8626 - events.info["photons_beside_sensors"]
    assert np.allclose(events["first_position"][2], [9, 63.0186, -14], atol=1e-3)
    assert events["deposit_kev"] == pytest.approx([511, 511, 327.6], abs=0.1)
    # The third gamma ray scattered once and left, so its light is one flash.
    black = {f"faces.{face}": "black" for face in ("front", "left", "right", "top", "bottom")}
    flash = photopeak.flash(photopeak.load_detector("block", black), events["first_position"][2], 200_000)["counts"]
    assert np.corrcoef(flash, events["light"][2])[0, 1] > 0.97
    with pytest.raises(InputError, match="--detector"):
        photopeak.load(GATE / "optical.root")


@pytest.mark.parametrize("code", [0, -22])
def test_gate_9s_hits_count_each_detected_photon_once(tmp_path, code):
    rows = [  # run, event, track, code, edep, time, x, y, z
        (0, 4, 1, 22, 0.2, 2e-9, 1, 70, 2),
        (0, 4, 1, 22, 0.1, 1e-9, 3, 65, 4),
        (0, 4, 7, code, 3e-6, 3e-9, 3, 78.1, 3),
        (0, 4, 7, code, 3e-6, 3e-9, 3, 78.2, 3),  # the same photon
        (0, 4, 8, code, 0, 3e-9, 3, 78, 3),  # reflected
        (0, 4, 9, code, 3e-6, 3e-9, 3, 71, 3),  # absorbed in the crystal
        (0, 4, 10, code, 3e-6, 3e-9, 0, 78.1, 3),  # between two sensors
        (1, 4, 7, code, 3e-6, 3e-9, 22, -78.1, 22),  # another run, and module 4
    ]
    names = "runID", "eventID", "trackID", "PDGEncoding", "edep", "time", "posX", "posY", "posZ"
    path = write_trees(tmp_path / "hits.root", Hits_crystal=dict(zip(names, zip(*rows, strict=True), strict=True)))
    events = photopeak.convert(path, detector="block")
    assert np.argwhere(events["light"]).tolist() == [[0, 36], [1, 7]] and events["light"].sum() == 2
    assert events["module"].tolist() == [0, 4] and events["deposit_kev"] == pytest.approx([300, 0])
    assert events["first_position"][0].tolist() == [3, 65, 4] and events.info["photons_beside_sensors"] == 2


def test_petsys_root_files(tmp_path):
    branches = {
        "mh_n": [2, 2, 1],
        "mh_j": [0, 1, 0],
        "time": [5, 9, 10**8],
        "energy": [2.5, -1, 4],
        "channelID": [7, 0, 1],
    }
    events = photopeak.load(write_trees(tmp_path / "group.root", data=branches))
    assert events["light"].tolist() == [[-1, 0, 0, 0, 0, 0, 0, 2.5], [0, 4, 0, 0, 0, 0, 0, 0]]
