"""What happens when a gamma ray meets an atom. Directions are unit vectors, energies are in keV."""

import math

from photopeak._core.arrays import Array
from photopeak._core.jit import inline
from photopeak.simulation.base.constants import ELECTRON_KEV
from photopeak.simulation.base.random import draw_uniform
from photopeak.simulation.gamma.cross_sections import CUT_KEV

_HC_KEV_ANGSTROM = 12.398420
_KRAMERS_PER_KEV = 1e-6  # a stopping electron radiates this times Z times its energy, as a share of it


@inline
def _interpolate(x: float, xs: Array, ys: Array) -> float:
    low, high = 0, len(xs) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if xs[middle] < x else (low, middle)
    return ys[low] + (ys[high] - ys[low]) * (x - xs[low]) / (xs[high] - xs[low])


@inline
def _momentum_squared(kev: float, cosine: float) -> float:
    return (kev / _HC_KEV_ANGSTROM) ** 2 * (1 - cosine) / 2


@inline
def sample_compton(state: Array, kev: float, axis: Array, binding: Array) -> tuple[float, float]:
    """The scattered energy and cosine: Klein-Nishina, less the small angles that binding suppresses."""
    k = kev / ELECTRON_KEV
    log_range = math.log1p(2 * k)
    while True:
        kept = math.exp(-log_range * draw_uniform(state))  # of the energy; density 1 / kept
        cosine = 1 - (1 - kept) / (kept * k)
        chance = (1 + kept * kept - kept * (1 - cosine * cosine)) / 2
        threshold = draw_uniform(state)
        if threshold < chance and threshold < chance * _interpolate(_momentum_squared(kev, cosine), axis, binding):
            return kev * kept, cosine


@inline
def sample_rayleigh(state: Array, kev: float, axis: Array, integral: Array) -> float:
    """The cosine: Thomson's distribution times the squared form factor."""
    backwards = _momentum_squared(kev, -1.0)
    whole = _interpolate(backwards, axis, integral)
    while True:
        cosine = 1 - 2 * _interpolate(whole * draw_uniform(state), integral, axis) / backwards
        if 2 * draw_uniform(state) < 1 + cosine * cosine:
            return cosine


@inline
def sample_fluorescence(state: Array, kev: float, k_shell: Array) -> float:
    """The K X-ray that follows an absorption, or 0."""
    if kev > k_shell[0]:
        chance = draw_uniform(state)
        for line in range(3):
            chance -= k_shell[4 + line]
            if chance < 0:
                return k_shell[1 + line] if k_shell[1 + line] > CUT_KEV else 0.0
    return 0.0


@inline
def sample_bremsstrahlung(state: Array, electron_kev: float, z: float) -> float:
    """A photon from an electron that stops in a thick target (Kramers' law), or 0.

    Few electrons radiate more than one photon that travels, so at most one is drawn.
    """
    if electron_kev <= 2 * CUT_KEV:
        return 0.0
    chance = draw_uniform(state) / (2 * _KRAMERS_PER_KEV * z * electron_kev)
    if chance > 6:  # beyond any range below, so most electrons need no logarithm
        return 0.0
    log_range = math.log(electron_kev / (2 * CUT_KEV))
    if chance > log_range:
        return 0.0
    share = math.exp(-log_range * draw_uniform(state))
    return electron_kev * share if draw_uniform(state) > share else 0.0
