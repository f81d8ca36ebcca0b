"""A decay's emissions as the arrays that kernels read, and the activity of a crystal's own lutetium."""

import math

import numpy as np
import periodictable

from photopeak._core.arrays import Array
from photopeak.detector.formula import mass_fractions
from photopeak.detector.isotopes import ELECTRON, LU_176, POSITRON, Emission
from photopeak.detector.schema import Material
from photopeak.simulation.base.constants import ELECTRON_KEV, FINE_STRUCTURE

QUANTILES = 129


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
    return grams / lutetium.mass * _AVOGADRO * lutetium[176].abundance / 100 * math.log(2) / LU_176.half_life_s
