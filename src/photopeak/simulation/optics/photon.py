"""The physics of one optical photon, in float32.

These functions allocate nothing and have no side effects. The CPU tracer runs them across vector lanes,
and a CUDA thread can call them as they are.
"""

import math
from typing import Any, TypeAlias

from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint32 as u32

from photopeak._core.jit import inline
from photopeak.simulation.base.random import advance, half_intervals, threefry, unit_interval
from photopeak.simulation.base.series import HALF, ONE, TWO, ZERO, negative_log, on_circle, root
from photopeak.simulation.base.vectors import along, dot, scaled

Vector: TypeAlias = tuple[f32, f32, f32]

MOST_BOUNCES = 20_000  # then a photon is lost, so that a perfect mirror box cannot hold it for ever
FAR = f32(1e30)
# Where `meet_surface` leaves a photon. One that is held must meet the same face again, from that side.
FREE, HELD_INSIDE, HELD_OUTSIDE, GONE = 0, 1, -1, 2


@inline
def emit(key0: u32, key1: u32, index: u32) -> tuple[Vector, f32, u32, u32]:
    """A flash's photon: its direction, the absorption lengths that it will survive, its random state."""
    s0, s1 = threefry(u32(index), u32(0), key0, key1)
    dz = TWO * unit_interval(s0) - ONE
    azimuth, s0, s1 = advance(s1, u32(s0 | u32(1)))  # the all-zero state never leaves itself
    bits, s0, s1 = advance(s0, s1)
    cos, sin = on_circle(unit_interval(azimuth))
    across = root(ONE - dz * dz)
    return (across * cos, across * sin, dz), negative_log(unit_interval(bits)), s0, s1


@inline
def slab_exit(point: Vector, direction: Vector, normal: Vector, low: f32, high: f32) -> tuple[f32, bool]:
    """The distance to the plane ahead, and whether that is the upper one.

    The plane behind is never tested, so rounding cannot make a photon hit the face that it just left.
    """
    height, climb = dot(point, normal), dot(direction, normal)
    rising = bool(f32(climb).view(i32) >= i32(0))  # the sign bit, so that either zero gives +infinity
    return ((high if rising else low) - height) / climb, rising


@inline
def _across_axis(v: Vector, wall_y: f32) -> Vector:
    return v[0], v[1] * wall_y, v[2] * (ONE - wall_y)


@inline
def wall_distance(point: Vector, direction: Vector, radius: f32, wall_y: f32) -> f32:
    """The distance to a round wall: from outside a bore, whose radius is positive, or else from inside."""
    place, drift = _across_axis(point, wall_y), _across_axis(direction, wall_y)
    a, b, c = dot(drift, drift), dot(place, drift), dot(place, place) - radius * radius
    discriminant = b * b - a * c
    is_bore, far_side = bool(radius > ZERO), root(discriminant) - b
    distance = (c if is_bore else far_side) / (far_side if is_bore else a)
    return distance if (((b < ZERO) & (discriminant > ZERO)) if is_bore else a > ZERO) else FAR


@inline
def wall_normal(point: Vector, radius: f32, wall_y: f32) -> Vector:
    return scaled(_across_axis(point, wall_y), -ONE / radius)


@inline
def meet_face(
    direction: Vector, normal: Vector, index_ratio: f32, reflectivity: f32, chance: f32
) -> tuple[Vector, bool]:
    """The new direction at a polished face, and whether the photon was reflected.

    A clear face reflects with the mean of Fresnel's two coefficients. An opaque one has an index ratio of 0.
    """
    cos_in = dot(direction, normal)
    cos_out = root(ONE - index_ratio * index_ratio * (ONE - cos_in * cos_in))  # 0 in total reflection
    # Both amplitudes over a common denominator, which saves the divisions.
    below_s, below_p = index_ratio * cos_in + cos_out, cos_in + index_ratio * cos_out
    s, p = (index_ratio * cos_in - cos_out) * below_p, (cos_in - index_ratio * cos_out) * below_s
    whole = below_s * below_p
    fresnel = bool(TWO * chance * (whole * whole) <= s * s + p * p)
    reflected = fresnel if index_ratio > ZERO else bool(chance < reflectivity)
    scale = ONE if reflected else index_ratio
    push = -TWO * cos_in if reflected else cos_out - index_ratio * cos_in
    return along(scaled(direction, scale), normal, push), reflected


@inline
def lean(normal: Vector, cosine: f32, sine: f32, azimuth: f32) -> Vector:
    """A unit vector at an angle to the normal. The two perpendiculars have no singular direction."""
    x, y, z = normal
    sign = ONE if z >= ZERO else -ONE
    k = -ONE / (sign + z)
    a, b = on_circle(azimuth)
    first, second = (ONE + sign * x * x * k, sign * x * y * k, -sign * x), (x * y * k, sign + y * y * k, -y)
    return along(along(scaled(normal, cosine), first, sine * a), second, sine * b)


@inline
def draw_tilt(roughness: f32, bits: u32, chance: f32) -> tuple[f32, f32]:
    """Cosine and sine of a micro-facet's tilt, from Rayleigh's distribution; or zeros, if it is rejected.

    Geant4's unified model has the density gauss(tilt) sin(tilt), so a share 1 - sin(tilt) / tilt is rejected.
    """
    tilt = roughness * root(TWO * negative_log(unit_interval(bits)))
    cosine, sine = on_circle(HALF + tilt * f32(0.5 / math.pi))
    is_kept = bool((chance * tilt <= sine) & (cosine > ZERO))
    return (cosine, sine) if is_kept else (ZERO, ZERO)


@inline
def draw_lambertian(normal: Vector, bits: u32) -> Vector:
    azimuth, sine_squared = half_intervals(bits)
    return lean(normal, -root(ONE - sine_squared), root(sine_squared), azimuth)


@inline
def meet_surface(
    direction: Vector,
    normal: Vector,
    facet: Vector,
    is_outside: bool,
    index_ratio: f32,
    reflectivity: f32,
    is_diffuse: bool,
    chance: f32,
    cover_chance: f32,
) -> tuple[Vector, i32, bool]:
    """One step at a face that may be ground, and may have a cover behind a thin gap.

    This is Geant4's unified model with a pure specular lobe, its loops unrolled into steps. The normal and
    the facet point out of the cell. Returns the direction, the photon's state, and whether
    `draw_lambertian` must replace the direction.
    """
    facet = scaled(facet, -ONE if is_outside else ONE)
    meets = bool(dot(direction, facet) > ZERO)
    turned, reflected = meet_face(
        direction, facet, ONE / index_ratio if is_outside else index_ratio, reflectivity, chance
    )
    direction = turned if meets else direction
    is_outside ^= meets & (not reflected)

    has_gap, heading = bool(index_ratio > ZERO), dot(direction, normal)
    at_cover = is_outside & (bool(heading > ZERO) | (not has_gap))
    sent_back = at_cover & has_gap & bool(cover_chance < reflectivity)
    scatters = is_diffuse & (sent_back | (meets & reflected & (not has_gap)))
    direction = along(direction, normal, -TWO * heading if sent_back else ZERO)

    state = i32(HELD_INSIDE) if bool(heading > ZERO) & (not scatters) else i32(FREE)
    state = i32(HELD_OUTSIDE) if is_outside else state
    return direction, i32(GONE) if at_cover & (not sent_back) else state, scatters


@inline
def _nearest(place: f32, count: i32) -> i32:
    last = f32(count) - HALF
    place = place if place > ZERO else ZERO
    return i32(place if place < last else last)


@inline
def find_sensor(point: Vector, direction: Vector, normal: Vector, sensors: Any) -> i32:
    """The place in the sensor arrays that a photon reaches through the coupling layer, or 0 in a gap."""
    x, y, z = along(point, direction, sensors["coupling_mm"] / dot(direction, normal))
    u = sensors["u"][0] * x + sensors["u"][1] * y + sensors["u"][2] * z + sensors["u"][3]
    v = sensors["v"][0] * x + sensors["v"][1] * y + sensors["v"][2] * z + sensors["v"][3]
    i, j = _nearest(u, sensors["nu"]), _nearest(v, sensors["nv"])
    a, b = abs(u - f32(i) - HALF), abs(v - f32(j) - HALF)
    active = (root(a * a + b * b) if sensors["is_round"] else max(a, b)) <= sensors["half_active"]
    return i32((sensors["first_place"] + i * sensors["nv"] + j) * active)  # without a branch


@inline
def meet_dead_area(normal: Vector, reflectivity: f32, s0: u32, s1: u32) -> tuple[bool, Vector, u32, u32]:
    """Whether what lies between the sensors sends a photon back, its direction in the coupling, its random state."""
    chance, s0, s1 = advance(s0, s1)
    bits, s0, s1 = advance(s0, s1)
    return bool(unit_interval(chance) < reflectivity), draw_lambertian(normal, bits), s0, s1
