"""A real scintillator's light: not proportional to an electron's energy, and spread more widely than Poisson's.

The yield at each point of a track follows the stopping power there (Payne et al., IEEE TNS 61 (2014) 2771). Each
deposit is an electron of its own, so Compton events, K escape and the dip at the K edge follow from the transport.
A track's light varies because its delta rays, drawn from Moller's cross section, have another yield than it has.
"""

import math
from typing import NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel
from photopeak.data.events import SCATTERED
from photopeak.detector.formula import mass_fractions
from photopeak.detector.schema import Material, Nonproportionality
from photopeak.simulation.base.constants import ELECTRON_KEV, FWHM_PER_SIGMA
from photopeak.simulation.base.random import draw_normal, start_stream
from photopeak.simulation.gamma.cross_sections import atoms_per_barn_mm, l_binding_kev

REFERENCE_KEV = 662.0  # at which data sheets state the yield and the resolution
_LOWEST_KEV, _LOG_STEP, _STEPS = 0.05, 0.03, 380  # to over 4 MeV
_KEV = _LOWEST_KEV * np.exp(_LOG_STEP * np.arange(_STEPS))
_ONSAGER_MEV_CM = 36.4  # Payne's, for all materials
_LANDAU_MEV_CM = 2.5496  # 2 pi r^2 m c^2 times one electron per barn and mm
_SOFT_ELECTRONS = 0.85  # Joy and Luo's term, which keeps Bethe's logarithm positive below the excitation energy
_DELTA_SHARES = (np.arange(400) + 0.5) / 800  # of the parent's energy, up to a half


class ElectronResponse(NamedTuple):
    """Light is in keV: the energy that would give it at the yield of a 662 keV electron."""

    relative_yield: Array  # at each of _KEV
    variance_per_kev: Array
    cascade_kev: float  # of an absorption, which goes into the atom's Auger electrons

    def fwhm(self, kev: float) -> float:
        """The relative width of the light of electrons of this energy."""
        variance, relative = (np.interp(kev, _KEV, x) for x in (self.variance_per_kev, self.relative_yield))
        return float(FWHM_PER_SIGMA * math.sqrt(variance / kev) / relative)


def electron_response(material: Material) -> ElectronResponse:
    stopping, landau, excitation_kev = _stopping_mev_cm(material)
    if model := material.nonproportionality:
        light = _mean_light(model, stopping)
        variance = _light_variance(light, landau / stopping, excitation_kev)
    else:
        light, variance = _KEV, 0 * _KEV
    if material.intrinsic_resolution is not None:
        # Delta rays give the trend with energy. They explain only part of a measured width, which sets the size.
        variance = variance if variance[-1] > 1e-6 else _KEV
        wanted = (material.intrinsic_resolution * REFERENCE_KEV / FWHM_PER_SIGMA) ** 2
        variance = variance * wanted / np.interp(REFERENCE_KEV, _KEV, variance)
    fractions = mass_fractions(material.formula)
    absorber = max(fractions, key=lambda z: fractions[z] * z**3)  # photoelectric absorption per gram goes as Z cubed
    return ElectronResponse(light / _KEV, variance / _KEV, l_binding_kev(absorber))


def as_light(response: ElectronResponse, deposits: Array, seed: int, purpose: int) -> Array:
    """A copy of the deposits, whose `kev` is the light that each gives."""
    lit = deposits.copy()
    _draw_light(response, seed, purpose, np.zeros(2, np.uint32), lit)
    return lit


def _stopping_mev_cm(material: Material) -> tuple[Array, Array, float]:
    """At each of _KEV, Bethe's stopping power and Landau's factor in front of it; and the mean excitation in keV."""
    z, atoms = np.array(list(atoms_per_barn_mm(material).items())).T
    excitation_kev = math.exp(np.average(np.log((9.76 * z + 58.5 * z**-0.19) / 1000), weights=z * atoms))
    tau = _KEV / ELECTRON_KEV
    beta2 = tau * (tau + 2) / (tau + 1) ** 2
    landau = _LANDAU_MEV_CM * (z @ atoms) / beta2
    moller = 1 - beta2 + (tau**2 / 8 - (2 * tau + 1) * math.log(2)) / (tau + 1) ** 2
    logarithms = 2 * np.log(_KEV / excitation_kev + _SOFT_ELECTRONS) + np.log1p(tau / 2)
    return landau * (logarithms + moller), landau, excitation_kev


def _along_track(per_kev: Array) -> Array:
    """The integral from rest up to each of _KEV."""
    return np.cumsum(np.diff(_KEV, prepend=0) * (per_kev + np.append(per_kev[0], per_kev[:-1])) / 2)


def _mean_light(model: Nonproportionality, stopping: Array) -> Array:
    unpaired = model.free_carriers * np.exp(-stopping / _ONSAGER_MEV_CM * np.exp(-model.trap_mev_cm / stopping))
    light = _along_track((1 - unpaired) / (1 + stopping / model.birks_mev_cm))
    return light * REFERENCE_KEV / np.interp(REFERENCE_KEV, _KEV, light)


def _light_variance(light: Array, landau_per_stopping: Array, excitation_kev: float) -> Array:
    """Each delta ray changes the light that is still to come, and the squares of those changes add up."""
    x, parent = _DELTA_SHARES, _KEV[:, None]
    delta, rest = (np.interp(parent * share, np.append(0, _KEV), np.append(0, light)) for share in (x, 1 - x))
    moller = (1 / x**2 + 1 / (1 - x) ** 2 - 1 / (x * (1 - x))) * (parent * x > excitation_kev)
    squares = np.mean((delta + rest - light[:, None]) ** 2 * moller, axis=1) / 2
    return _along_track(landau_per_stopping * squares / _KEV)


@kernel
def _draw_light(response: ElectronResponse, seed: int, purpose: int, state: Array, deposits: Array) -> None:
    def look_up(table: Array, kev: float) -> float:
        place = min(math.log(max(kev, _LOWEST_KEV) / _LOWEST_KEV) / _LOG_STEP, _STEPS - 1.001)
        k = int(place)
        return kev * (table[k] + (place - k) * (table[k + 1] - table[k]))

    cascade = response.cascade_kev
    cascade_light = look_up(response.relative_yield, cascade)
    cascade_variance = look_up(response.variance_per_kev, cascade)
    for d in range(len(deposits)):
        deposit = deposits[d]
        if d == 0 or deposit.primary != deposits[d - 1].primary:
            start_stream(state, seed, purpose, deposit.primary)
        # With or without a K X-ray, an absorption leaves a hole in the L shell.
        has_hole = deposit.kind != SCATTERED and deposit.kev > cascade
        kev = deposit.kev - has_hole * cascade
        mean = look_up(response.relative_yield, kev) + has_hole * cascade_light
        variance = look_up(response.variance_per_kev, kev) + has_hole * cascade_variance
        deposit.kev = max(mean + math.sqrt(variance) * draw_normal(state), 0.0)
