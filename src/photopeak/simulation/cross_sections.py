"""Gamma-ray tables for any material, from the atomic data that scripts/make_atomic_data.py collects."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import periodictable

from photopeak.arrays import Array
from photopeak.detector.formula import mass_fractions
from photopeak.detector.schema import HIGHEST_KEV, Material
from photopeak.jit import inline

PHOTOELECTRIC, COMPTON, RAYLEIGH, PAIR = range(4)
PROCESSES = 4
CUT_KEV = 5.0  # softer photons are absorbed where they arise
_BINS = 4096  # 0.14% apart, so the nearest one serves
_BINS_PER_LOG = (_BINS - 1) / math.log(HIGHEST_KEV / CUT_KEV)
_AVOGADRO_PER_BARN = 0.602214076


class GammaTables(NamedTuple):
    """Elements are numbered within their material."""

    attenuation: Array  # [energy bin, material], per mm
    cumulative: Array  # [material, energy bin, element x process]: rises to 1
    k_shell: Array  # [material, element]: the edge, three lines' keV, and their photons per absorption
    momentum_squared: Array  # (sin(theta / 2) / wavelength)^2 in 1 / angstrom^2, the axis of the next two
    rayleigh: Array  # [material, element, :]: integral of the squared form factor
    binding: Array  # [material, element, :]: the incoherent scattering function over Z
    mean_z: Array  # [material], by mass


@inline
def energy_bin(kev: float) -> int:
    return int(math.log(kev / CUT_KEV) * _BINS_PER_LOG + 0.5)


@cache
def _atomic_data() -> dict[str, Array]:
    with np.load(Path(__file__).with_name("atomic_data.npz")) as file:
        return dict(file)


def _cross_sections(z: int, kev: Array) -> Array:
    """[energy, process] in barn per atom."""
    table = _atomic_data()["cross_sections"]
    _, known, *processes = table[table[:, 0] == z].T
    columns = [np.exp(np.interp(np.log(kev), np.log(known), np.log(p))) for p in processes[:PAIR]]
    # Pair production rises from its threshold as a cube.
    return np.column_stack([*columns, np.interp(kev, known, np.cbrt(processes[PAIR])) ** 3])


def gamma_tables(materials: Sequence[Material]) -> GammaTables:
    data = _atomic_data()
    kev = np.geomspace(CUT_KEV, HIGHEST_KEV, _BINS)
    squared = np.concatenate([[0.0], data["momentum_transfer"] ** 2])
    compositions = [mass_fractions(material.formula) for material in materials]
    shape = len(materials), max(map(len, compositions))
    partial = np.zeros((shape[0], _BINS, shape[1], PROCESSES))
    k_shell = np.zeros((*shape, 7))
    rayleigh, binding = np.zeros((2, *shape, len(squared)))
    for m, composition in enumerate(compositions):
        for e, (z, fraction) in enumerate(composition.items()):
            atoms = materials[m].density_g_cm3 * fraction * _AVOGADRO_PER_BARN / periodictable.elements[z].mass
            partial[m, :, e] = atoms * _cross_sections(z, kev) / 10
            k_shell[m, e] = data["k_shell"][z - 1]
            form = np.concatenate([[z], data["form_factor"][z - 1]]) ** 2
            rayleigh[m, e, 1:] = np.cumsum((form[1:] + form[:-1]) / 2 * np.diff(squared))
            binding[m, e, 1:] = data["scattering_function"][z - 1] / z
    cumulative = partial.reshape(shape[0], _BINS, -1).cumsum(axis=-1)
    total = cumulative[..., -1:]
    mean_z = np.array([sum(z * fraction for z, fraction in c.items()) for c in compositions])
    return GammaTables(total[..., 0].T.copy(), cumulative / total, k_shell, squared, rayleigh, binding, mean_z)
