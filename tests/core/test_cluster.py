"""A real Dask scheduler with two worker processes, on loopback."""

import itertools
import os
import signal
import socket
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import photopeak
from photopeak import InputError
from photopeak._core import cluster
from photopeak._core.cluster import spread
from photopeak._core.gpu.choice import has_gpu
from photopeak.data import table
from photopeak.simulation.simulator import Simulator

distributed = pytest.importorskip("distributed", reason="the extra `dask` is not installed")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as workers, distributed.Client(workers, set_as_default=False) as client:
        yield client


def assert_same(a, b):
    assert a.names == b.names
    for name in a.names:
        assert np.array_equal(a[name], b[name], equal_nan=True), name


def test_jobs_come_back_in_order_from_both_workers_though_one_is_killed(client):
    def job(k):
        time.sleep(0.03)
        return k, os.getpid()

    results = []
    with closing(spread(job, itertools.count(), 1, client)) as endless:
        for result in itertools.islice(endless, 30):
            results.append(result)
            if len(results) == 15:
                os.kill(result[1], signal.SIGKILL)
    assert [k for k, _ in results] == list(range(30))
    pids = {pid for _, pid in results}
    assert len(pids) >= 2 and os.getpid() not in pids


@pytest.mark.parametrize(
    ("name", "source"), [("annpet", "beam"), ("onchip", {"kind": "cylinder", "isotope": "F-18", "activity_bq": 2e7})]
)
def test_workers_give_the_same_events_as_one_process(client, monkeypatch, name, source):
    here = photopeak.simulate(name, source, 500, seed=4, device="cpu")
    monkeypatch.setattr(Simulator, "chunk_primaries", 30)
    monkeypatch.setattr(Simulator, "events", None)  # here, but not on the workers
    assert_same(here, photopeak.simulate(name, source, 500, seed=4, scheduler=client))


@pytest.mark.parametrize("source", ["beam", "point:0,0,0"])
def test_workers_give_the_same_positions_and_lines(client, cli, com_file, monkeypatch, source):
    events = photopeak.simulate("annpet", source, 400, output="events.h5")
    here = photopeak.position(com_file, events)
    monkeypatch.setattr(table, "_BATCH_BYTES", 100_000)
    assert not cli("position", com_file, "events.h5", "-o", "out.h5", "--scheduler", client.scheduler.address).error
    there = photopeak.load("out.h5")
    assert there.info | {"provenance": None} == here.info | {"provenance": None}
    assert all(np.allclose(here[name], there[name], atol=1e-4, equal_nan=True) for name in here.names)


def test_workers_give_the_same_scan(client, monkeypatch, tmp_path):
    def scan(cache, **more):
        monkeypatch.setenv("PHOTOPEAK_CACHE", str(tmp_path / cache))
        return photopeak.scan("imager4pi", "Tc-99m", 0.2, unit=1, set={"crystal.pixels": [4, 4]}, **more).counts

    for more in ({"step_deg": 45, "truth_noise": 20}, {"at": [(30, 40), (70, 200)]}):
        assert np.array_equal(scan("here", **more), scan("there", scheduler=client, **more))


def test_a_workers_error_comes_back_as_one_message(client, cli):
    if has_gpu("auto"):
        pytest.skip("the workers have a GPU")
    words = "simulate", "annpet", "-o", "events.h5", "--scheduler", client.scheduler.address
    assert "no CUDA GPU" in cli(*words, "--device", "cuda").error
    assert not list(Path().iterdir())


def test_a_worker_with_other_code_is_refused(client, monkeypatch):
    monkeypatch.setattr(cluster, "package_hash", lambda: "another")
    with pytest.raises(InputError, match="another version"):
        list(spread(abs, [1], 1, client))


def test_a_wrong_address_is_one_clear_error(cli, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{deaf.getsockname()[1]}", "", "carrier-pigeon://"):
            assert "dask scheduler" in cli("simulate", "annpet", "-o", "events.h5", "--scheduler", address).error
