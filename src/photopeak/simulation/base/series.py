"""Elementary functions to float32 precision, as series that run across lanes where the maths library does not."""

import math

from numpy import float32 as f32

from photopeak._core.jit import inline
from photopeak.simulation.base.lanes import Real, as_float, bits_of, from_bits, multiply_add, square_root, where

ZERO, HALF, ONE, TWO = f32(0), f32(0.5), f32(1), f32(2)
_LN_2 = f32(math.log(2))
_ROOT_HALF_BITS = 0x3F3504F3


@inline
def at_least(x: Real, low: Real) -> Real:
    return where(x > low, x, low)


@inline
def at_most(x: Real, high: Real) -> Real:
    return where(x < high, x, high)


@inline
def root(x: Real) -> Real:
    return square_root(at_least(x, ZERO))


@inline
def cubic(x: Real, c0: Real, c1: Real, c2: Real, c3: Real) -> Real:
    return multiply_add(multiply_add(multiply_add(c3, x, c2), x, c1), x, c0)


@inline
def negative_log(x: Real) -> Real:
    shifted = bits_of(x) - _ROOT_HALF_BITS  # so that the mantissa lies round 1
    mantissa = from_bits((shifted & 0x7FFFFF) + _ROOT_HALF_BITS)
    s = (ONE - mantissa) / (ONE + mantissa)
    series = s * cubic(s * s, TWO, f32(2 / 3), f32(2 / 5), f32(2 / 7))
    return multiply_add(as_float(shifted >> 23), -_LN_2, series)


@inline
def cosine_and_sinc(square: Real) -> tuple[Real, Real]:
    """cos(x) and sin(x) / x from x squared, up to a right angle. The coefficients are least-squares fits."""
    cosine = cubic(square, f32(-0.49999937), f32(0.04166409), f32(-0.0013856589), f32(2.320783e-05))
    sinc = cubic(square, f32(-0.16666661), f32(0.008333097), f32(-0.00019811724), f32(2.610175e-06))
    return multiply_add(cosine, square, ONE), multiply_add(sinc, square, ONE)


@inline
def on_circle(turns: Real) -> tuple[Real, Real]:
    """Cosine and sine of (turns - 1/2) x 360 degrees, for turns from 0 to 1, by way of half that angle."""
    half = (turns - HALF) * f32(math.pi)
    cosine, sinc = cosine_and_sinc(half * half)
    sine = half * sinc
    twice = sine + sine
    return multiply_add(-twice, sine, ONE), twice * cosine
