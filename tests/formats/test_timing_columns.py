"""Each channel's stamp, and each line's time of flight, on their way through other people's files."""

from pathlib import Path

import numpy as np
import pytest
from test_gate import write_trees
from test_headers import keys_of

import photopeak
from photopeak import InputError, PhotopeakWarning

ENDS = "x1,y1,z1,x2,y2,z2"


@pytest.fixture(autouse=True)
def empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def write_rows(name, header, rows, separator=","):
    Path(name).write_text(header + "".join(separator.join(map(str, row)) + "\n" for row in rows))
    return name


@pytest.mark.parametrize("form", ["numbered", "by time", "petsys text", "petsys binary"])
@pytest.mark.parametrize("events", [12, 300])
def test_each_channel_keeps_its_stamp(form, events):
    random = np.random.default_rng(events)
    channels, after = random.random((events, 8)).argsort(axis=1)[:, :5], random.integers(4000, size=(events, 5))
    event, place = np.indices(channels.shape).reshape(2, -1)
    time, charge, channel = 10**13 + 10**7 * event + after.ravel(), random.uniform(1, 9, 5 * events), channels.ravel()
    group = np.rec.fromarrays([0 * place + 5, place, time, charge, channel], formats="u1,u1,<i8,<f4,<i4")
    group.tofile("a.ldat")
    name = {
        "numbered": write_rows("a.csv", "event,time_ps,q,ch\n", zip(event, time, charge, channel, strict=True)),
        "by time": write_rows("b.csv", "time_ps,q,ch\n", zip(time, charge, channel, strict=True)),
        "petsys text": write_rows("a.dat", "", group.tolist(), "\t"),
        "petsys binary": "a.ldat",
    }[form]
    wanted = np.full((events, 8), np.nan)
    wanted[event, 7 - channel] = (after - after.min(axis=1, keepdims=True)).ravel()
    write_rows("map.csv", "channel,sensor\n", [(k, 7 - k) for k in range(8)])
    photopeak.convert(name, output="plain.h5")
    for given in (name, "plain.h5"):
        assert np.allclose(photopeak.convert(given, map="map.csv")["stamps_ps"], wanted, atol=0.01, equal_nan=True)


def test_a_time_for_each_event_is_no_stamp_and_joins_with_those_that_are():
    write_rows("a.csv", "event,time_ns,q,ch\n", [(0, 5, 1, 0), (0, 6, 1, 1)])
    write_rows("b.csv", "event,time_ns,q,ch\n", [(0, 50, 1, 0), (0, 50, 1, 1)])
    assert "stamps_ps" not in photopeak.load("b.csv")
    stamps = photopeak.convert("a.csv", "b.csv")["stamps_ps"]
    assert stamps[0].tolist() == [0, 1000] and np.isnan(stamps[1]).all()
    with pytest.warns(PhotopeakWarning, match="stamps_ps is left out"):
        assert "stamps_ps" not in photopeak.convert("b.csv", "a.csv")


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("tof_ps,tof_sigma_ps", "-120,100"),
        ("TOF (ns),tof_fwhm_ps", "-0.12,235.482"),
        ("t1_ps,t2_ps,sigma_tof_ns", "17000000000000001,17000000000000121,0.1"),
        ("time1 [ns],time2 [ns],tof_sigma_ps", "1700000000000000000.01,1700000000000000000.13,100"),
    ],
)
def test_a_tables_time_of_flight(headings, cells):
    lines = photopeak.load(write_rows("a.csv", f"{ENDS},{headings}\n", [(-9, 0, 0, 9, 0, 0, cells)] * 2))
    assert np.allclose(lines["tof_ps"], -120, atol=0.5) and np.allclose(lines["tof_sigma_ps"], 100)


@pytest.mark.parametrize(
    ("place", "time", "ns"), [("globalPos{}{}", "time", 1e-9), ("PostPosition_{}{}", "GlobalTime", 1)]
)
def test_gates_time_of_flight_is_of_prompts_only(place, time, ns):
    def tree(later_ns):
        ends = {place.format(axis, k): [float(k)] for axis in "XYZ" for k in (1, 2)}
        return ends | {f"{time}1": [5e9 * ns], f"{time}2": [(5e9 + later_ns) * ns]}

    lines = photopeak.load(write_trees("a.root", Coincidences=tree(0.25), delay=tree(500.1)))
    assert np.allclose(lines["tof_ps"], [-250, np.nan], atol=0.01, equal_nan=True)


def test_castor_gets_times_of_flight_once_they_have_a_width():
    detector, tof = photopeak.load_detector("block"), np.array([-310.5, 20, 150])
    ends = detector.placement.to_scanner(np.tile(detector.solid.centre, (6, 1)), np.array([0, 4, 1, 5, 2, 6]))
    lines = photopeak.Lines({"endpoints": ends.reshape(3, 6), "tof_ps": tof})
    with pytest.warns(PhotopeakWarning, match="--tof-fwhm-ps"):
        photopeak.convert(lines, detector="block", output="plain.cdh")
    photopeak.convert(lines, detector="block", output="run.cdh", tof_fwhm_ps=200)
    header, events = keys_of("run.cdh"), np.fromfile("run.cdf", [("ms", "<u4"), ("tof", "<f4"), ("ends", "<u4", 2)])
    assert np.array_equal(events["ends"], np.fromfile("plain.cdf", "<u4").reshape(3, 3)[:, 1:])
    assert np.array_equal(events["tof"], tof) and "TOF information flag" not in keys_of("plain.cdh")
    assert [header[key] for key in ("TOF resolution (ps)", "List TOF measurement range (ps)")] == ["200", "622"]
    with pytest.raises(InputError, match="no lines with times of flight"):
        photopeak.convert(ends.reshape(3, 6), tof_fwhm_ps=200)
