"""How electrons and positrons slow down and scatter, in steps that each lose a fixed share of the energy.

The stopping power is Bethe's and the scattering is screened Rutherford. Both particles share the positron's
values, which differ from the electron's by a few percent.
"""

import math
from collections.abc import Sequence

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import inline
from photopeak.detector.schema import Material
from photopeak.simulation.base.constants import ELECTRON_KEV, FINE_STRUCTURE
from photopeak.simulation.gamma.cross_sections import atoms_per_barn_mm

STEPS = 31  # down to 19 keV, from which 8 micrometres of water remain
_TOP_KEV, _LOG_STEP = 2000.0, 0.15
_BARN = 2 * math.pi * 0.0794079  # 2 pi times the squared classical electron radius


@inline
def step_at(kev: float) -> float:
    return math.log(_TOP_KEV / max(kev, 1.0)) / _LOG_STEP


@inline
def kev_at(step: float) -> float:
    return _TOP_KEV * math.exp(-_LOG_STEP * step)


def slowing_steps(materials: Sequence[Material]) -> Array:
    """[material, step]: a whole step's length in mm, and its length in transport mean free paths."""
    kev = _TOP_KEV * np.exp(-_LOG_STEP * (np.arange(STEPS) + 0.5))
    tau = kev / ELECTRON_KEV
    beta2, y = tau * (tau + 2) / (tau + 1) ** 2, 1 / (tau + 2)
    bhabha = 2 * math.log(2) - beta2 / 12 * (23 + y * (14 + y * (10 + 4 * y)))
    steps = np.zeros((len(materials), STEPS, 2))
    for m, material in enumerate(materials):
        stopping, scattering = np.zeros((2, STEPS))
        for z, atoms in atoms_per_barn_mm(material).items():
            excitation_kev = (19.0 if z == 1 else 11.2 + 11.7 * z if z <= 13 else 52.8 + 8.71 * z) / 1000
            stopping += atoms * z * (2 * np.log(kev / excitation_kev) + np.log1p(tau / 2) + bhabha)
            screening = 1.7e-5 * z ** (2 / 3) * (1.13 + 3.76 * (FINE_STRUCTURE * z) ** 2 / beta2) / (tau * (tau + 2))
            scattering += atoms * z * (z + 1) * (np.log1p(1 / screening) - 1 / (1 + screening))
        length = kev * _LOG_STEP / (_BARN * ELECTRON_KEV / beta2 * stopping)
        steps[m] = np.column_stack([length, length * _BARN * (1 - beta2) / beta2**2 * scattering])
    return steps


def straight_reach(steps: Array) -> Array:
    """[material, step]: the mean distance from the start of that step to where the particle stops."""
    length, turned = steps[..., 0], steps[..., 1]
    middle = turned.cumsum(axis=1) - turned / 2
    # Two stretches of path point the same way, on average, by exp(-transport mean free paths between them).
    products = length[:, :, None] * length[:, None] * np.exp(-np.abs(middle[:, :, None] - middle[:, None]))
    products[:, range(STEPS), range(STEPS)] *= 2 * (turned + np.expm1(-turned)) / turned**2
    mean_over_rms = math.sqrt(8 / (3 * math.pi))  # of a diffusing particle
    return mean_over_rms * np.sqrt(
        np.transpose([products[:, k:, k:].sum(axis=(1, 2)) for k in range(STEPS)] + [0 * length[:, 0]])
    )
