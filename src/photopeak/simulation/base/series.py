"""Elementary functions to float32 precision, as series that vectorise where the maths library does not."""

import math

from numpy import float32 as f32
from numpy import int32 as i32

from photopeak._core.jit import inline

ZERO, HALF, ONE, TWO = f32(0), f32(0.5), f32(1), f32(2)
_LN_2 = f32(math.log(2))


@inline
def root(x: f32) -> f32:
    return f32(math.sqrt(x if x > ZERO else ZERO))


@inline
def negative_log(x: f32) -> f32:
    shifted = i32(f32(x).view(i32) - i32(0x3F3504F3))  # so that the mantissa lies round 1
    mantissa = i32(i32(shifted & i32(0x7FFFFF)) + i32(0x3F3504F3)).view(f32)
    s = (mantissa - ONE) / (mantissa + ONE)
    q = s * s
    series = s * (TWO + q * (f32(2 / 3) + q * (f32(2 / 5) + q * f32(2 / 7))))
    return -(f32(i32(shifted >> i32(23))) * _LN_2 + series)


@inline
def on_circle(turns: f32) -> tuple[f32, f32]:
    """Cosine and sine of (turns - 1/2) x 360 degrees, for turns from 0 to 1, by way of half that angle."""
    h = (turns - HALF) * f32(math.pi)
    q = h * h
    tail = f32(-1 / 5040) + q * (f32(1 / 362880) + q * f32(-1 / 39916800))
    s = h * (ONE + q * (f32(-1 / 6) + q * (f32(1 / 120) + q * tail)))
    tail = f32(-1 / 720) + q * (f32(1 / 40320) + q * (f32(-1 / 3628800) + q * f32(1 / 479001600)))
    c = ONE + q * (f32(-1 / 2) + q * (f32(1 / 24) + q * tail))
    return c * c - s * s, TWO * s * c
