"""The physics of one optical photon, in float32.

These functions allocate nothing and have no side effects. They take a CPU's lanes and a CUDA thread's numbers alike.
"""

import math
from typing import TypeAlias

from numpy import float32 as f32

from photopeak._core.jit import inline
from photopeak.simulation.base.lanes import (
    Mask,
    Real,
    Whole,
    bits_of,
    floor,
    multiply_add,
    square_root,
    where,
)
from photopeak.simulation.base.random import half_intervals, unit_interval
from photopeak.simulation.base.series import HALF, ONE, TWO, ZERO, cosine_and_sinc, negative_log, on_circle, root

Vector: TypeAlias = tuple[Real, Real, Real]

MOST_BOUNCES = 20_000  # then a photon is lost, so that a perfect mirror box cannot hold it for ever
FAR = f32(1e30)


# How a photon comes away from a facet. The last two are bits.
MISSED, THROWN_BACK, OUTSIDE = 0, 1, 2
# Where `meet_cover` leaves it. One that is held must meet the same face again, from that side.
FREE, HELD_INSIDE, HELD_OUTSIDE, GONE = 0, 1, -1, 2


@inline
def either(mask: Mask, chosen: Vector, otherwise: Vector) -> Vector:
    return (
        where(mask, chosen[0], otherwise[0]),
        where(mask, chosen[1], otherwise[1]),
        where(mask, chosen[2], otherwise[2]),
    )


@inline
def draw_isotropic(bits: Whole, more_bits: Whole) -> Vector:
    dz, (cos, sin) = multiply_add(TWO, unit_interval(bits), -ONE), on_circle(unit_interval(more_bits))
    across = square_root(multiply_add(-dz, dz, ONE))
    return across * cos, across * sin, dz


@inline
def slab_exit(height: Real, climb: Real, low: Real, high: Real) -> tuple[Real, Whole]:
    """The distance to the plane ahead; and 0 if that is the upper one, or else -1.

    The plane behind is never tested, so rounding cannot make a photon hit the face that it just left.
    """
    sign = bits_of(climb)  # by its bit, so that either zero gives +infinity
    return (where(sign < 0, low, high) - height) / climb, sign >> 31


@inline
def fold_between(height: Real, low: Real, high: Real) -> tuple[Real, Mask]:
    """Where two mirrors leave a photon that without them would be at this height, and whether it is turned round."""
    period = TWO * (high - low)
    phase = (height - low) * (ONE / period)
    phase -= floor(phase + HALF)
    return multiply_add(abs(phase), period, low), phase < ZERO


@inline
def _across_axis(v: Vector, wall_y: f32) -> tuple[Real, Real]:
    return v[0], multiply_add(v[1], wall_y, v[2] * (ONE - wall_y))


@inline
def wall_distance(point: Vector, direction: Vector, radius: f32, wall_y: f32) -> Real:
    """The distance to a round wall: from outside a bore, whose radius is positive, or else from inside."""
    (x, y), (dx, dy) = _across_axis(point, wall_y), _across_axis(direction, wall_y)
    a, b = multiply_add(dx, dx, dy * dy), multiply_add(x, dx, y * dy)
    c = multiply_add(x, x, multiply_add(y, y, -radius * radius))
    discriminant = multiply_add(b, b, -a * c)
    far_side = root(discriminant) - b
    if radius > ZERO:
        return where((b < ZERO) & (discriminant > ZERO), c / far_side, FAR)
    return where(a > ZERO, far_side / a, FAR)


@inline
def wall_normal(point: Vector, radius: f32, wall_y: f32) -> Vector:
    inward = -ONE / radius
    return point[0] * inward, point[1] * (inward * wall_y), point[2] * (inward * (ONE - wall_y))


@inline
def meet_face(cos_in: Real, index_ratio: Real, reflectivity: Real, chance: Real) -> tuple[Real, Real, Mask]:
    """At a polished face: how much of the old direction and of the normal make the new one, and if it is reflected.

    A clear face reflects with the mean of Fresnel's two coefficients. An opaque one has an index ratio of 0.
    """
    scaled_in = index_ratio * cos_in
    cos_out = root(multiply_add(scaled_in, scaled_in, multiply_add(-index_ratio, index_ratio, ONE)))  # 0 if total
    # Both amplitudes over a common denominator, which saves the divisions.
    scaled_out, bend = index_ratio * cos_out, cos_out - scaled_in
    below_s, below_p = scaled_in + cos_out, cos_in + scaled_out
    s, p, whole = bend * below_p, (cos_in - scaled_out) * below_s, below_s * below_p
    is_clear = index_ratio > ZERO
    drawn = where(is_clear, (chance + chance) * (whole * whole), chance)
    reflected = drawn <= where(is_clear, multiply_add(s, s, p * p), reflectivity)
    return where(reflected, ONE, index_ratio), where(reflected, -cos_in - cos_in, bend), reflected


@inline
def lean(normal: Vector, local: Vector) -> Vector:
    """From a frame whose third axis is the normal, by the reflection that takes the nearer pole to the normal."""
    (x, y, z), (a, b, cosine) = normal, local
    k = multiply_add(x, a, y * b) / (ONE + abs(z))
    rest = cosine - k
    return multiply_add(x, rest, a), multiply_add(y, rest, b), multiply_add(z, rest, where(z < ZERO, k, -k))


@inline
def draw_square_tilt(roughness: Real, bits: Whole) -> Real:
    """Of a micro-facet, from Rayleigh's distribution."""
    return (roughness + roughness) * roughness * negative_log(unit_interval(bits))


@inline
def draw_facet(square_tilt: Real, bits: Whole) -> Vector:
    """A micro-facet's normal, for `lean`; or zeros, if it is rejected.

    Geant4's unified model has the density gauss(tilt) sin(tilt), so a share 1 - sin(tilt) / tilt is rejected.
    """
    (cosine, sinc), (azimuth, chance) = cosine_and_sinc(square_tilt), half_intervals(bits)
    is_kept = (chance <= sinc) & (square_tilt < f32(math.pi**2 / 4))
    (a, b), sine = on_circle(azimuth), where(is_kept, square_root(square_tilt) * sinc, ZERO)
    return a * sine, b * sine, where(is_kept, cosine, ZERO)


@inline
def draw_lambertian(bits: Whole) -> Vector:
    """A direction against the normal, for `lean`."""
    azimuth, sine_squared = half_intervals(bits)
    (a, b), sine = on_circle(azimuth), square_root(sine_squared)
    return a * sine, b * sine, -square_root(ONE - sine_squared)


@inline
def meet_facet(
    cos_in: Real, is_outside: Mask, index_ratio: Real, reflectivity: Real, chance: Real
) -> tuple[Real, Real, Whole]:
    """As `meet_face`, for a facet whose normal points out of the cell; and how the photon comes away.

    This and `meet_cover` are Geant4's unified model with a pure specular lobe, its loops unrolled into steps.
    """
    scale, push, reflected = meet_face(cos_in, index_ratio, reflectivity, chance)
    meets, before = cos_in > ZERO, where(is_outside, OUTSIDE, MISSED)
    state = where(meets, where(reflected, before | THROWN_BACK, before ^ OUTSIDE), before)
    return where(meets, scale, ONE), where(meets, where(is_outside, -push, push), ZERO), state


@inline
def meet_cover(
    heading: Real, state: Whole, index_ratio: Real, reflectivity: Real, chance: Real
) -> tuple[Real, Whole, Mask]:
    """After a facet, at a face that may have a cover, which may lie behind a thin gap.

    `heading` is the direction's part along the normal. Returns what to add to that, where the photon is left, and
    whether the cover sent it back.
    """
    has_gap, is_outside, is_outward = index_ratio > ZERO, state >= OUTSIDE, heading > ZERO
    survival = where(has_gap, where(is_outward, reflectivity, ONE), ZERO)
    outside = where(chance < survival, HELD_OUTSIDE, GONE)
    side = where(is_outside, outside, where(is_outward, HELD_INSIDE, FREE))
    is_mirrored = is_outward & (side == HELD_OUTSIDE)
    push = where(is_mirrored, -heading - heading, ZERO)
    return push, side, is_mirrored | (where(has_gap, MISSED, state) == THROWN_BACK)
