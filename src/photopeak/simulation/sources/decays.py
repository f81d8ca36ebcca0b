"""What radionuclides emit. Energies and branching ratios are ENSDF's; lines under 2% are left out."""

import math
from typing import NamedTuple

import numpy as np
import periodictable

from photopeak._core.arrays import Array
from photopeak.detector.formula import mass_fractions
from photopeak.detector.schema import Material
from photopeak.simulation.gamma.interactions import ELECTRON_KEV, FINE_STRUCTURE

# GAMMA_OR_ELECTRON is a transition that leaves its energy on the spot whenever it gives no gamma ray.
GAMMA, PAIR, POSITRON, ELECTRON, GAMMA_OR_ELECTRON = range(5)
QUANTILES = 129


class Emission(NamedTuple):
    """The emissions of one decay are drawn independently."""

    kind: int
    kev: float  # a beta spectrum's endpoint
    chance: float
    daughter_z: int = 0


ISOTOPES = {
    "F-18": [Emission(POSITRON, 633.9, 0.9673, 8)],
    "Ga-68": [Emission(POSITRON, 1899.1, 0.8891, 30), Emission(GAMMA, 1077.4, 0.032)],
    "Na-22": [Emission(POSITRON, 546.8, 0.8996, 10), Emission(GAMMA, 1274.5, 0.9994)],
    "Tc-99m": [Emission(GAMMA, 140.5, 0.89)],
    "Cs-137": [Emission(GAMMA, 661.7, 0.851), Emission(GAMMA, 32.1, 0.056)],
    "Co-57": [Emission(GAMMA, 122.06, 0.856), Emission(GAMMA, 136.47, 0.1068), Emission(GAMMA, 14.41, 0.0916)],
    "Co-60": [Emission(GAMMA, 1173.2, 0.9985), Emission(GAMMA, 1332.5, 0.9998)],
    "Am-241": [Emission(GAMMA, 59.54, 0.359), Emission(GAMMA, 26.34, 0.024)],
}
LU_176 = [
    Emission(ELECTRON, 597.3, 1.0, 72),
    Emission(GAMMA_OR_ELECTRON, 306.8, 0.936),
    Emission(GAMMA_OR_ELECTRON, 201.8, 0.78),
    Emission(GAMMA_OR_ELECTRON, 88.3, 0.145),
]
_LU_176_HALF_LIFE_S = 1.1866e18
_AVOGADRO = 6.02214076e23

EMISSION = np.dtype([("kind", "i8"), ("kev", "f8"), ("chance", "f8"), ("spectrum", "f8", QUANTILES)])


def compile_emissions(emissions: list[Emission]) -> Array:
    records = np.zeros(len(emissions), EMISSION)
    for k, emission in enumerate(emissions):
        is_beta = emission.kind in (POSITRON, ELECTRON)
        records[k] = emission.kind, emission.kev, emission.chance, _beta_quantiles(emission) if is_beta else 0
    return records


def _beta_quantiles(beta: Emission) -> Array:
    """An allowed spectrum, with Fermi's function for a point nucleus."""
    edges = np.linspace(0, beta.kev, 2001)
    kev = (edges[1:] + edges[:-1]) / 2
    total = 1 + kev / ELECTRON_KEV
    momentum, charge = np.sqrt(total**2 - 1), FINE_STRUCTURE * beta.daughter_z
    x = 2 * np.pi * charge * total / momentum * (1 if beta.kind == ELECTRON else -1)
    relativistic = (total**2 * (1 + 4 * charge**2) - 1) ** (math.sqrt(1 - charge**2) - 1)  # Bethe and Bacher
    density = x / -np.expm1(-x) * relativistic * momentum * total * (beta.kev - kev) ** 2
    cumulative = np.concatenate([[0], density.cumsum() / density.sum()])
    return np.interp(np.linspace(0, 1, QUANTILES), cumulative, edges)


def lutetium_bq_per_mm3(material: Material) -> float:
    lutetium = periodictable.elements[71]
    grams = mass_fractions(material.formula).get(71, 0.0) * material.density_g_cm3 / 1000
    return grams / lutetium.mass * _AVOGADRO * lutetium[176].abundance / 100 * math.log(2) / _LU_176_HALF_LIFE_S
