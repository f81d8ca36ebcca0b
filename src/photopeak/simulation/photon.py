"""The physics of one optical photon, in float32.

These functions allocate nothing and have no side effects. The CPU tracer runs them across vector lanes,
and a CUDA thread can call them as they are.
"""

import math
from typing import Any, TypeAlias

from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint32 as u32

from photopeak.jit import inline
from photopeak.simulation.geometry import NONE
from photopeak.simulation.random import advance, threefry, unit_interval

Vector: TypeAlias = tuple[f32, f32, f32]

MOST_BOUNCES = 20_000  # then a photon is lost, so that a perfect mirror box cannot hold it for ever
FAR = f32(1e30)
_LN_2 = f32(math.log(2))
ZERO, HALF, ONE, TWO = f32(0), f32(0.5), f32(1), f32(2)


@inline
def _dot(a: Vector, b: Vector) -> f32:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _root(x: f32) -> f32:
    return f32(math.sqrt(x if x > ZERO else ZERO))


@inline
def along(point: Vector, direction: Vector, distance: f32) -> Vector:
    return (
        point[0] + distance * direction[0],
        point[1] + distance * direction[1],
        point[2] + distance * direction[2],
    )


@inline
def negative_log(x: f32) -> f32:
    """-ln x to float32 precision, by a series that vectorises where the library's logarithm does not."""
    shifted = i32(f32(x).view(i32) - i32(0x3F3504F3))  # so that the mantissa lies round 1
    mantissa = i32(i32(shifted & i32(0x7FFFFF)) + i32(0x3F3504F3)).view(f32)
    s = (mantissa - ONE) / (mantissa + ONE)
    q = s * s
    series = s * (TWO + q * (f32(2 / 3) + q * (f32(2 / 5) + q * f32(2 / 7))))
    return -(f32(i32(shifted >> i32(23))) * _LN_2 + series)


@inline
def on_circle(turns: f32) -> tuple[f32, f32]:
    """Cosine and sine of (turns - 1/2) x 360 degrees, from Taylor series of half that angle."""
    h = (turns - HALF) * f32(math.pi)
    q = h * h
    tail = f32(-1 / 5040) + q * (f32(1 / 362880) + q * f32(-1 / 39916800))
    s = h * (ONE + q * (f32(-1 / 6) + q * (f32(1 / 120) + q * tail)))
    tail = f32(-1 / 720) + q * (f32(1 / 40320) + q * (f32(-1 / 3628800) + q * f32(1 / 479001600)))
    c = ONE + q * (f32(-1 / 2) + q * (f32(1 / 24) + q * tail))
    return c * c - s * s, TWO * s * c


@inline
def emit(key0: u32, key1: u32, index: u32) -> tuple[Vector, f32, u32, u32]:
    """A flash's photon: its direction, the absorption lengths that it will survive, its random state."""
    s0, s1 = threefry(u32(index), u32(0), key0, key1)
    dz = TWO * unit_interval(s0) - ONE
    azimuth, s0, s1 = advance(s1, u32(s0 | u32(1)))  # the all-zero state never leaves itself
    bits, s0, s1 = advance(s0, s1)
    cos, sin = on_circle(unit_interval(azimuth))
    across = _root(ONE - dz * dz)
    return (across * cos, across * sin, dz), negative_log(unit_interval(bits)), s0, s1


@inline
def slab_exit(point: Vector, direction: Vector, normal: Vector, low: f32, high: f32) -> tuple[f32, bool]:
    """The distance to the plane ahead, and whether that is the upper one.

    The plane behind is never tested, so rounding cannot make a photon hit the face that it just left.
    """
    height, climb = _dot(point, normal), _dot(direction, normal)
    rising = bool(f32(climb).view(i32) >= i32(0))  # the sign bit, so that either zero gives +infinity
    return ((high if rising else low) - height) / climb, rising


@inline
def bore_distance(point: Vector, direction: Vector, radius: f32) -> f32:
    """The distance to a round hole along z, from outside it."""
    a = direction[0] * direction[0] + direction[1] * direction[1]
    b = point[0] * direction[0] + point[1] * direction[1]
    c = point[0] * point[0] + point[1] * point[1] - radius * radius
    discriminant = b * b - a * c
    distance = c / (_root(discriminant) - b)
    return distance if (b < ZERO) & (discriminant > ZERO) else FAR


@inline
def bore_normal(point: Vector, radius: f32) -> Vector:
    inverse = -ONE / radius
    return point[0] * inverse, point[1] * inverse, ZERO


@inline
def meet_face(
    direction: Vector, normal: Vector, index_ratio: f32, reflectivity: f32, chance: f32
) -> tuple[Vector, bool]:
    """The new direction at a polished face, and whether the photon was reflected.

    A clear face reflects with the mean of Fresnel's two coefficients. An opaque one has an index ratio of 0.
    """
    cos_in = _dot(direction, normal)
    cos_out = _root(ONE - index_ratio * index_ratio * (ONE - cos_in * cos_in))  # 0 in total reflection
    # Both amplitudes over a common denominator, which saves the divisions.
    below_s, below_p = index_ratio * cos_in + cos_out, cos_in + index_ratio * cos_out
    s, p = (index_ratio * cos_in - cos_out) * below_p, (cos_in - index_ratio * cos_out) * below_s
    whole = below_s * below_p
    fresnel = bool(TWO * chance * (whole * whole) <= s * s + p * p)
    reflected = fresnel if index_ratio > ZERO else bool(chance < reflectivity)
    scale = ONE if reflected else index_ratio
    push = -TWO * cos_in if reflected else cos_out - index_ratio * cos_in
    return along((scale * direction[0], scale * direction[1], scale * direction[2]), normal, push), reflected


@inline
def _nearest(place: f32, count: i32) -> i32:
    last = f32(count) - HALF
    place = place if place > ZERO else ZERO
    return i32(place if place < last else last)


@inline
def find_channel(point: Vector, direction: Vector, normal: Vector, sensors: Any) -> i32:
    """The channel that a photon reaches through the coupling layer, or NONE in a gap."""
    x, y, z = along(point, direction, sensors["coupling_mm"] / _dot(direction, normal))
    u = sensors["u"][0] * x + sensors["u"][1] * y + sensors["u"][2] * z + sensors["u"][3]
    v = sensors["v"][0] * x + sensors["v"][1] * y + sensors["v"][2] * z + sensors["v"][3]
    i, j = _nearest(u, sensors["nu"]), _nearest(v, sensors["nv"])
    active = max(abs(u - f32(i) - HALF), abs(v - f32(j) - HALF)) <= sensors["half_active"]
    return i32((sensors["first_channel"] + i * sensors["nv"] + j - NONE) * active + NONE)  # without a branch
