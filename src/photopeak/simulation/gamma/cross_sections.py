"""Gamma-ray tables for any material, from the atomic data that scripts/make_atomic_data.py collects."""

import inspect
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import periodictable

from photopeak._core.arrays import Array
from photopeak._core.jit import inline
from photopeak.detector.fields import HIGHEST_KEV
from photopeak.detector.formula import mass_fractions
from photopeak.detector.schema import Material

PHOTOELECTRIC, COMPTON, RAYLEIGH, PAIR = range(4)
PROCESSES = 4
CUT_KEV = 5.0  # softer photons are absorbed where they arise
# A float32's bits rise with its logarithm, so their top ones make bins, 0.1 to 0.2% wide, at no cost.
_BIN_SHIFT = 14
_FIRST_BIN, _LAST_BIN = (int(np.float32(kev).view(np.int32)) >> _BIN_SHIFT for kev in (CUT_KEV, HIGHEST_KEV))
_BINS = _LAST_BIN - _FIRST_BIN + 1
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
    return (int(np.float32(kev).view(np.int32)) >> _BIN_SHIFT) - _FIRST_BIN


# For Python, where a call of the above would start the compiler in every run.
plain_energy_bin = inspect.unwrap(energy_bin)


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


def atoms_per_barn_mm(material: Material) -> dict[int, float]:
    """By atomic number. Times a cross section in barn, it gives an attenuation per mm."""
    return {
        z: material.density_g_cm3 * fraction * _AVOGADRO_PER_BARN / periodictable.elements[z].mass / 10
        for z, fraction in mass_fractions(material.formula).items()
    }


def l_binding_kev(z: int) -> float:
    """The K edge less the strongest K line; 0 for elements lighter than calcium."""
    edge, line = _atomic_data()["k_shell"][z - 1, :2]
    return float(edge - line)


def gamma_tables(materials: Sequence[Material]) -> GammaTables:
    data = _atomic_data()
    kev = ((2 * (_FIRST_BIN + np.arange(_BINS, dtype=np.int32)) + 1) << _BIN_SHIFT - 1).view(np.float32).astype(float)
    squared = np.concatenate([[0.0], data["momentum_transfer"] ** 2])
    compositions = [mass_fractions(material.formula) for material in materials]
    shape = len(materials), max(map(len, compositions))
    partial = np.zeros((shape[0], _BINS, shape[1], PROCESSES))
    k_shell = np.zeros((*shape, 7))
    rayleigh, binding = np.zeros((2, *shape, len(squared)))
    for m in range(len(materials)):
        for e, (z, atoms) in enumerate(atoms_per_barn_mm(materials[m]).items()):
            partial[m, :, e] = atoms * _cross_sections(z, kev)
            k_shell[m, e] = data["k_shell"][z - 1]
            form = np.concatenate([[z], data["form_factor"][z - 1]]) ** 2
            rayleigh[m, e, 1:] = np.cumsum((form[1:] + form[:-1]) / 2 * np.diff(squared))
            binding[m, e, 1:] = data["scattering_function"][z - 1] / z
    cumulative = partial.reshape(shape[0], _BINS, -1).cumsum(axis=-1)
    total = cumulative[..., -1:]
    mean_z = np.array([sum(z * fraction for z, fraction in c.items()) for c in compositions])
    return GammaTables(total[..., 0].T.copy(), cumulative / total, k_shell, squared, rayleigh, binding, mean_z)
