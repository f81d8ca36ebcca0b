"""The photon physics, joined the way a CUDA thread would, gives the CPU tracer's result and compiles to PTX."""

from types import SimpleNamespace

import numba
import numpy as np
import pytest

import photopeak
from photopeak.simulation import optics, photon
from photopeak.simulation.faces import BULK, CROSSES, LANDS, LOST, WALL, compile_optics
from photopeak.simulation.random import advance, half_intervals, unit_interval
from photopeak.simulation.series import ZERO


def follow_photon(cells, slabs, faces, absorption, is_plain, is_diffuse, sensors, columns, x, y, z, key0, key1, index):
    """The column of the tally in which one photon ends."""
    point, c, f, state = (x, y, z), 0, 0, photon.FREE
    direction, reach, s0, s1 = photon.emit(key0, key1, index)
    for _ in range(photon.MOST_BOUNCES):
        radius, wall_y = cells[c]["wall_radius"], cells[c]["wall_y"]
        if state == photon.FREE:
            nearest, f = photon.wall_distance(point, direction, radius, wall_y) if radius else photon.FAR, WALL
            for s in range(cells[c]["slabs"]):
                slab = slabs[c, s]
                normal = slab["nx"], slab["ny"], slab["nz"]
                distance, rising = photon.slab_exit(point, direction, normal, slab["low"], slab["high"])
                if distance < nearest:
                    nearest, f = distance, 2 * s + (1 if rising else 2)
            point = photon.along(point, direction, max(nearest, ZERO))
            reach -= max(nearest, ZERO) * absorption[c]
        if reach < 0:
            return BULK

        face = faces[c, f]
        normal = photon.wall_normal(point, radius, wall_y) if f == WALL else (face["nx"], face["ny"], face["nz"])
        ratio, reflectivity = face["index_ratio"], face["reflectivity"]
        bits, s0, s1 = advance(s0, s1)
        if is_plain[c]:
            direction, reflected = photon.meet_face(direction, normal, ratio, reflectivity, unit_interval(bits))
            state = photon.FREE if reflected else photon.GONE
        else:
            azimuth, chance = half_intervals(bits)
            bits, s0, s1 = advance(s0, s1)
            cosine, sine = photon.draw_tilt(face["roughness"], bits, chance)
            bits, s0, s1 = advance(s0, s1)
            cover_bits, s0, s1 = advance(s0, s1)
            facet, outside = photon.lean(normal, cosine, sine, azimuth), state == photon.HELD_OUTSIDE
            direction, state, scatters = photon.meet_surface(
                direction,
                normal,
                facet,
                outside,
                ratio,
                reflectivity,
                face["diffuse"] != 0,
                unit_interval(bits),
                unit_interval(cover_bits),
            )
            if is_diffuse[c]:
                bits, s0, s1 = advance(s0, s1)
                direction = photon.draw_lambertian(normal, bits) if scatters else direction

        if state != photon.GONE:
            continue
        if face["outcome"] == LANDS:
            return columns[photon.find_sensor(point, direction, normal, sensors[face["behind"]])]
        if face["outcome"] != CROSSES:
            return face["outcome"]
        c, state = face["behind"], photon.FREE
    return LOST


def arguments(compiled, at):
    return *compiled, *np.float32(at), np.uint32(5), np.uint32(6)


def test_one_photon_at_a_time_equals_the_vector_tracer():
    follow, photons = numba.njit(follow_photon, error_model="numpy"), 10_000
    for name, at in (("annpet", (33, 4, 20)), ("onchip", (3, 30, -2)), ("anger", (40, 3, 1))):
        detector = photopeak.load_detector(name)
        compiled, tally = compile_optics(detector), optics.new_tally(1, detector.channels)
        optics.trace(compiled, np.array([(at, 0, 0, photons, (5, 6))], optics.FLASH), tally)
        ends = [follow(*arguments(compiled, at), np.uint32(i)) for i in range(photons)]
        assert np.array_equal(np.bincount(ends, minlength=tally.size), tally[0])


def test_photon_physics_compiles_to_float32_ptx(monkeypatch):
    pytest.importorskip("numba_cuda", reason="numba-cuda is not made for this platform")
    from numba import cuda

    # Numba asks the GPU which architecture to compile callees for.
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(8, 0)))

    fixed = arguments(compile_optics(photopeak.load_detector("annpet")), (33, 4, 20))
    signature = tuple(map(numba.typeof, (*fixed, np.uint32(0))))
    ptx, _ = cuda.compile_ptx(follow_photon, signature, device=True, abi="numba", cc=(8, 0))
    assert "sqrt.rn.f32" in ptx
    assert "mul.f64" not in ptx and "div.rn.f64" not in ptx
