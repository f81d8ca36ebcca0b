"""Random streams.

Threefry2x32-13 (Salmon et al., 2011) turns a key and a history's number into a starting state, so a history
is the same however the work is divided. Within a history, xoroshiro64** (Blackman and Vigna, 2018) steps
that state. Light needs far more numbers. Each photon, and each pattern of channels, reads on from a random place in
one sequence of 2^32 words: a counter with an odd stride, through MurmurHash3's finaliser, as in SplitMix. That is a
third quicker. None of the three needs a 64-bit product, which vector units are slow at.
"""

import math

import numpy as np
from numpy import float32 as f32
from numpy import uint32 as u32

from photopeak._core.arrays import Array
from photopeak._core.jit import inline, subroutine
from photopeak.simulation.base.lanes import Real, Whole, as_float, multiply_add, word
from photopeak.simulation.base.vectors import Vector

# What a stream is for. Training has its own, so equal seeds never test a model on its training events.
EVENTS, TRAINING = 0, 4
LIGHT, SENSORS, TIMING = 1, 2, 3  # added to a purpose: gamma rays take the same paths whatever follows
ELECTRONS = 8  # the same

_GOLDEN_STRIDE = u32(0x9E3779B9)
_LN_2 = math.log(2)
_LOG_MANTISSA = np.log(1 + (np.arange(4096) + 0.5) / 4096).astype(f32)


@inline
def _rotate(x: u32, n: int) -> u32:
    return u32(u32(x << u32(n)) | u32(x >> u32(32 - n)))


@inline
def _mix(a: u32, b: u32, rotations: tuple[int, ...]) -> tuple[u32, u32]:
    for n in rotations:
        a = u32(a + b)
        b = u32(_rotate(b, n) ^ a)
    return a, b


@inline
def threefry(counter0: u32, counter1: u32, key0: u32, key1: u32) -> tuple[u32, u32]:
    key2 = u32(key0 ^ key1 ^ u32(0x1BD11BDA))
    a, b = _mix(u32(counter0 + key0), u32(counter1 + key1), (13, 15, 26, 6))
    a, b = _mix(u32(a + key1), u32(b + key2 + u32(1)), (17, 29, 16, 24))
    a, b = _mix(u32(a + key2), u32(b + key0 + u32(2)), (13, 15, 26, 6))
    return _mix(u32(a + key0), u32(b + key1 + u32(3)), (17,))


@inline
def advance(s0: u32, s1: u32) -> tuple[u32, u32, u32]:
    """32 random bits, and the next state."""
    bits = u32(_rotate(u32(s0 * u32(0x9E3779BB)), 5) * u32(5))
    s1 = u32(s1 ^ s0)
    return bits, u32(_rotate(s0, 26) ^ s1 ^ u32(s1 << u32(9))), _rotate(s1, 13)


@inline
def place_ahead(place: Whole, draws: Whole) -> Whole:
    return word(place + word(draws) * _GOLDEN_STRIDE)


@inline
def bits_at(place: Whole) -> Whole:
    """The 32 random bits at a place in the SplitMix sequence."""
    x = word(word(place ^ place >> u32(16)) * u32(0x85EBCA6B))
    x = word(word(x ^ x >> u32(13)) * u32(0xC2B2AE35))
    return word(x ^ x >> u32(16))


@inline
def keyed_words(key0: u32, key1: u32, index: Whole) -> tuple[Whole, Whole]:
    """64 random bits for each number, under a key that is itself random."""
    first = bits_at(place_ahead(key0, index))
    return first, bits_at(place_ahead(word(first ^ key1), index))


@inline
def unit_interval(bits: Whole) -> Real:
    """A float32 that is neither 0 nor 1."""
    return as_float(word(bits >> u32(8)) | u32(1)) * f32(2.0**-24)


@inline
def half_intervals(bits: Whole) -> tuple[Real, Real]:
    """Two coarser ones, of 16 bits each."""
    high, low, step = as_float(bits >> u32(16)), as_float(bits & u32(0xFFFF)), f32(2.0**-16)
    return multiply_add(high, step, f32(2.0**-17)), multiply_add(low, step, f32(2.0**-17))


# Scalar code keeps its state in an array of two words.


@inline
def start_stream(state: Array, seed: int, purpose: int, history: int) -> None:
    words = threefry(u32(history), u32(history >> 32 | purpose << 28), u32(seed), u32(seed >> 32))
    state[0], state[1] = words[0] | u32(1), words[1]  # the all-zero state never leaves itself


@inline
def start_event_stream(state: Array, seed: int, purpose: int, primary: int, trigger: int) -> None:
    """For one of the events that a primary caused."""
    start_stream(state, seed, purpose, primary)
    words = threefry(u32(trigger), u32(0), state[0], state[1])
    state[0], state[1] = words[0] | u32(1), words[1]


@inline
def draw_bits(state: Array) -> u32:
    bits, state[0], state[1] = advance(state[0], state[1])
    return bits


@inline
def draw_uniform(state: Array) -> float:
    return (float(draw_bits(state)) + 0.5) * 2.0**-32


@inline
def draw_exponential(state: Array) -> float:
    """To 0.0001, from the exponent and the top of the mantissa. Gamma transport waits on this more than on anything."""
    bits = int(f32(np.int32(draw_bits(state) >> u32(1) | u32(1))).view(np.int32))
    return (127 + 31 - (bits >> 23)) * _LN_2 - _LOG_MANTISSA[u32(bits >> 11 & 4095)] if bits < 0x4F000000 else 0.0


@subroutine
def draw_normal(state: Array) -> float:
    return math.sqrt(-2 * math.log(draw_uniform(state))) * math.cos(2 * math.pi * draw_uniform(state))


@subroutine
def draw_poisson(state: Array, mean: float) -> int:
    """For small means: the time taken grows with the mean."""
    count, product, floor = 0, draw_uniform(state), math.exp(-mean)
    while product > floor:
        count += 1
        product *= draw_uniform(state)
    return count


@subroutine
def draw_binomial(state: Array, trials: int, p: float) -> int:
    variance = trials * p * (1 - p)
    if variance > 50:
        return min(max(int(trials * p + math.sqrt(variance) * draw_normal(state) + 0.5), 0), trials)
    rare, count, used = min(p, 1 - p), -1, 0.0
    while used <= trials:  # skip from one rare outcome to the next
        count += 1
        used += math.floor(math.log(draw_uniform(state)) / math.log1p(-rare)) + 1 if rare > 0 else math.inf
    return count if p <= 0.5 else trials - count


@inline
def fill_bits(state: Array, bits: Array) -> None:
    """Random words, in a loop that vectorises."""
    place = draw_bits(state)
    for k in range(np.uint64(len(bits))):
        bits[k] = bits_at(place_ahead(place, k))


@inline
def draw_on_circle(state: Array) -> tuple[float, float]:
    while True:  # twice the angle of a point in a disc, which needs no sine
        a, b = 2 * draw_uniform(state) - 1, 2 * draw_uniform(state) - 1
        squared = a * a + b * b
        if squared < 1:
            return (a * a - b * b) / squared, 2 * a * b / squared


@inline
def draw_direction(state: Array) -> tuple[float, float, float]:
    z, (cos, sin) = 2 * draw_uniform(state) - 1, draw_on_circle(state)
    across = math.sqrt(1 - z * z)
    return across * cos, across * sin, z


@subroutine
def deflect(state: Array, direction: Vector, cosine: float) -> Vector:
    """Turn by the angle with this cosine, towards a random azimuth."""
    x, y, z = direction
    sign = math.copysign(1.0, z)
    k = -1 / (sign + z)  # with this, the two perpendiculars below have no singular direction
    sine, (cos, sin) = math.sqrt(max(1 - cosine * cosine, 0.0)), draw_on_circle(state)
    a, b = sine * cos, sine * sin
    return (
        cosine * x + a * (1 + sign * x * x * k) + b * x * y * k,
        cosine * y + a * sign * x * y * k + b * (sign + y * y * k),
        cosine * z - a * sign * x - b * y,
    )
