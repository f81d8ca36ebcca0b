"""The pulses that the discriminators of a few simulated events see."""

from pathlib import Path

import numpy as np

from photopeak._core.files import check_output, replacing
from photopeak.detector.timing_constants import channel_timing
from photopeak.simulation.simulator import Simulator

_EVENTS, _SAMPLES = 10, 601


def write_waveforms(simulator: Simulator, path: Path, force: bool, threads: int) -> None:
    """From one window before each event's first deposit to two after it."""
    check_output(path, force, [".npz"])
    simulator.prepare(threads)
    times_ps = channel_timing(simulator.detector).window_ps * np.linspace(-1, 2, _SAMPLES)
    with replacing(path) as scratch:
        np.savez(scratch, allow_pickle=False, time_ps=times_ps, **simulator.waveforms(_EVENTS, times_ps))
