"""Random streams.

Threefry2x32-13 (Salmon et al., 2011) turns a key and a history's number into a starting state, so a history
is the same however the work is divided. Within a history, xoroshiro64** (Blackman and Vigna, 2018) steps
that state. Neither needs a 64-bit product, which vector units are slow at.
"""

import math

import numpy as np
from numpy import float32 as f32
from numpy import uint32 as u32

from photopeak.arrays import Array
from photopeak.jit import inline, subroutine

# What a stream is for. Training has its own, so equal seeds never test a model on its training events.
EVENTS, TRAINING = 0, 2
LIGHT = 1  # added to a purpose: gamma rays take the same paths with or without optics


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
def unit_interval(bits: u32) -> f32:
    """A float32 that is neither 0 nor 1."""
    return f32(np.int32(u32(bits >> u32(8)) | u32(1))) * f32(2.0**-24)


# Scalar code keeps its state in an array of two words.


@inline
def start_stream(state: Array, seed: int, purpose: int, history: int) -> None:
    words = threefry(u32(history), u32(history >> 32 | purpose << 28), u32(seed), u32(seed >> 32))
    state[0], state[1] = words[0] | u32(1), words[1]  # the all-zero state never leaves itself


@inline
def draw_bits(state: Array) -> u32:
    bits, state[0], state[1] = advance(state[0], state[1])
    return bits


@inline
def draw_uniform(state: Array) -> float:
    return (float(draw_bits(state)) + 0.5) * 2.0**-32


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
def draw_direction(state: Array) -> tuple[float, float, float]:
    z, angle = 2 * draw_uniform(state) - 1, 2 * math.pi * draw_uniform(state)
    across = math.sqrt(1 - z * z)
    return across * math.cos(angle), across * math.sin(angle), z
