"""Cases of speed.py: a Dask cluster, and runs that are killed."""

import subprocess
import time

import numpy as np
from timing import PHOTOPEAK, call, command

import photopeak


def _same(a, b):
    return a.names == b.names and all(np.array_equal(a[name], b[name], equal_nan=True) for name in a.names)


def cluster(bench):
    from distributed import Client, LocalCluster

    def simulate(name, scheduler, events=150_000):
        return call(photopeak.simulate, "annpet", events=events, scheduler=scheduler, output=bench.scratch / name)

    local = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    alone, seconds = simulate("alone.h5", None)[1], {}
    with LocalCluster(n_workers=1, **local) as workers, Client(workers) as client:
        for count in (1, 2):
            workers.scale(count)
            client.wait_for_workers(count)
            simulate(f"warm-{count}.h5", client, 10_000)
            while any(client.run(lambda dask_worker: dask_worker.state.executing_count).values()):
                time.sleep(0.1)  # jobs that the warm-up sent ahead
            seconds[count], events = simulate(f"workers-{count}.h5", client)
            print(f"{count} Dask worker(s): {seconds[count]:.1f} s; the same events: {_same(events, alone)}")
    print(f"  two over one: {seconds[1] / seconds[2]:.2f}")


def kills(bench):
    """Each of 20 runs is killed at a random moment, and started again."""
    path, random, same, resumed = bench.scratch / "killed.h5", np.random.default_rng(0), 0, 0
    words = ["simulate", "annpet", "--events", "12000", "-o", path, "--force"]
    whole = command(*words).seconds
    unbroken = photopeak.Events(photopeak.load(path).read(slice(None)))
    for _ in range(20):
        path.unlink()
        with subprocess.Popen([PHOTOPEAK, *words], stdout=subprocess.DEVNULL) as process:
            try:
                process.wait(random.uniform(0.3, 1) * whole)
            except subprocess.TimeoutExpired:
                process.kill()
        resumed += any(bench.scratch.glob(".killed.h5.chunks/*"))
        command(*words)
        same += _same(photopeak.load(path), unbroken)
    print(f"20 kills: {resumed} left chunks to resume from, and {same} ended with the unbroken run's events")
