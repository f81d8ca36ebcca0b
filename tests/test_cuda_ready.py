"""The photon physics, joined the way a CUDA thread would, gives the CPU tracer's result and compiles to PTX."""

from types import SimpleNamespace

import numba
import numpy as np
import pytest

import photopeak
from photopeak.simulation import optics, photon
from photopeak.simulation.geometry import BORE, BULK, CROSSES, FATES, GAP, LANDS, LOST, NONE, compile_geometry
from photopeak.simulation.random import advance, unit_interval

FIRST_CHANNEL = len(FATES)


def follow_photon(cells, slabs, faces, sensors, x, y, z, c, key0, key1, index):
    """The column of the tally in which one photon ends."""
    point = x, y, z
    direction, reach, s0, s1 = photon.emit(key0, key1, index)
    for _ in range(photon.MOST_BOUNCES):
        radius, f = cells[c]["bore_radius"], BORE
        nearest = photon.bore_distance(point, direction, radius) if radius > 0 else photon.FAR
        for s in range(cells[c]["slabs"]):
            slab = slabs[c, s]
            normal = slab["nx"], slab["ny"], slab["nz"]
            distance, rising = photon.slab_exit(point, direction, normal, slab["low"], slab["high"])
            if distance < nearest:
                nearest, f = distance, 2 * s + (1 if rising else 2)
        nearest = max(nearest, photon.ZERO)
        point = photon.along(point, direction, nearest)
        reach -= nearest * cells[c]["absorption_per_mm"]
        if reach < 0:
            return BULK
        face = faces[c, f]
        normal = photon.bore_normal(point, radius) if f == BORE else (face["nx"], face["ny"], face["nz"])
        bits, s0, s1 = advance(s0, s1)
        direction, reflected = photon.meet_face(
            direction, normal, face["index_ratio"], face["reflectivity"], unit_interval(bits)
        )
        if reflected:
            continue
        if face["outcome"] == CROSSES:
            c = face["behind"]
        elif face["outcome"] == LANDS:
            channel = photon.find_channel(point, direction, normal, sensors[face["behind"]])
            return GAP if channel == NONE else FIRST_CHANNEL + channel
        else:
            return face["outcome"]
    return LOST


def arguments(detector, at):
    geometry = compile_geometry(detector)
    return geometry, (*geometry[:4], *np.float32(at), np.int32(0), np.uint32(5), np.uint32(6))


def test_one_photon_at_a_time_equals_the_vector_tracer(heads):
    follow, photons = numba.njit(follow_photon, error_model="numpy"), 20_000
    for name, at in (("annpet", (33, 4, 20)), (heads, (3, 23, -2))):
        detector = photopeak.load_detector(name)
        geometry, fixed = arguments(detector, at)
        ends = [follow(*fixed, np.uint32(i)) for i in range(photons)]
        tally = np.bincount(ends, minlength=FIRST_CHANNEL + detector.channels)
        counts, fates = optics.trace(
            geometry, np.array([(at, 0, 0, photons, (5, 6))], optics.FLASH), 1, detector.channels
        )
        assert np.array_equal(tally[FIRST_CHANNEL:], counts[0])
        assert np.array_equal(tally[1:FIRST_CHANNEL], fates[0, 1:])


def test_photon_physics_compiles_to_float32_ptx(monkeypatch):
    pytest.importorskip("numba_cuda", reason="numba-cuda is not made for this platform")
    from numba import cuda

    # Numba asks the GPU which architecture to compile callees for.
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(8, 0)))

    _, fixed = arguments(photopeak.load_detector("annpet"), (33, 4, 20))
    signature = tuple(map(numba.typeof, (*fixed, np.uint32(0))))
    ptx, _ = cuda.compile_ptx(follow_photon, signature, device=True, abi="numba", cc=(8, 0))
    assert "sqrt.rn.f32" in ptx
    assert "mul.f64" not in ptx and "div.rn.f64" not in ptx
