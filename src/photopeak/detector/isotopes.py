"""Radionuclides. Half-lives, energies and branching ratios are ENSDF's; lines under 2% are left out.

Those of C-11 to Rb-82 were checked against Geant4's RadioactiveDecay 6.1.2 data set.
"""

import re
from typing import NamedTuple

from photopeak.detector.laboratory_sources import LABORATORY_SOURCES

# GAMMA_OR_ELECTRON is a transition that leaves its energy on the spot whenever it gives no gamma ray.
GAMMA, PAIR, POSITRON, ELECTRON, GAMMA_OR_ELECTRON = range(5)
_MINUTE, _HOUR, _YEAR = 60.0, 3600.0, 3.15576e7


class Emission(NamedTuple):
    """The emissions of one decay are drawn independently."""

    kind: int
    kev: float  # a beta spectrum's endpoint
    chance: float
    daughter_z: int = 0


class Isotope(NamedTuple):
    half_life_s: float
    emissions: list[Emission]

    @property
    def positron(self) -> Emission | None:
        return next((emission for emission in self.emissions if emission.kind == POSITRON), None)


ISOTOPES = {
    "F-18": Isotope(1.8288 * _HOUR, [Emission(POSITRON, 633.9, 0.9673, 8)]),
    "Ga-68": Isotope(1.1285 * _HOUR, [Emission(POSITRON, 1899.1, 0.8891, 30), Emission(GAMMA, 1077.4, 0.032)]),
    "Na-22": Isotope(2.6018 * _YEAR, [Emission(POSITRON, 546.8, 0.8996, 10), Emission(GAMMA, 1274.5, 0.9994)]),
    "C-11": Isotope(20.364 * _MINUTE, [Emission(POSITRON, 960.4, 0.9977, 5)]),
    "N-13": Isotope(9.965 * _MINUTE, [Emission(POSITRON, 1198.5, 0.9980, 6)]),
    "O-15": Isotope(122.24, [Emission(POSITRON, 1732.0, 0.9990, 7)]),
    "Cu-64": Isotope(12.7006 * _HOUR, [Emission(POSITRON, 652.6, 0.1749, 28)]),
    # Its 909 keV line comes from Y-89m, seconds later. It is in no true coincidence, and is left out.
    "Zr-89": Isotope(78.41 * _HOUR, [Emission(POSITRON, 902.0, 0.2274, 39)]),
    # These two have two strong positron branches each. One stands for both, with their mean endpoint.
    "I-124": Isotope(
        100.224 * _HOUR,
        [
            Emission(POSITRON, 1823.0, 0.227, 52),
            Emission(GAMMA, 602.7, 0.629),
            Emission(GAMMA, 722.8, 0.1036),
            Emission(GAMMA, 1691.0, 0.1115),
            Emission(GAMMA, 1509.4, 0.0325),
        ],
    ),
    "Rb-82": Isotope(1.2575 * _MINUTE, [Emission(POSITRON, 3271.0, 0.954, 36), Emission(GAMMA, 776.5, 0.151)]),
    "Tc-99m": Isotope(6.0072 * _HOUR, [Emission(GAMMA, 140.5, 0.89)]),
    "Cs-137": Isotope(30.08 * _YEAR, [Emission(GAMMA, 661.7, 0.851), Emission(GAMMA, 32.1, 0.056)]),
    "Co-57": Isotope(
        0.744 * _YEAR, [Emission(GAMMA, 122.06, 0.856), Emission(GAMMA, 136.47, 0.1068), Emission(GAMMA, 14.41, 0.0916)]
    ),
    "Co-60": Isotope(5.271 * _YEAR, [Emission(GAMMA, 1173.2, 0.9985), Emission(GAMMA, 1332.5, 0.9998)]),
    "Am-241": Isotope(432.6 * _YEAR, [Emission(GAMMA, 59.54, 0.359), Emission(GAMMA, 26.34, 0.024)]),
}
ISOTOPES |= {
    name: Isotope(24 * _HOUR * days, [Emission(GAMMA, kev, chance) for kev, chance in lines])
    for name, (days, lines) in LABORATORY_SOURCES.items()
}
POSITRONS = {name: isotope.positron for name, isotope in ISOTOPES.items() if isotope.positron}
LU_176 = Isotope(  # in every lutetium crystal
    1.1866e18,
    [
        Emission(ELECTRON, 597.3, 1.0, 72),
        Emission(GAMMA_OR_ELECTRON, 306.8, 0.936),
        Emission(GAMMA_OR_ELECTRON, 201.8, 0.78),
        Emission(GAMMA_OR_ELECTRON, 88.3, 0.145),
    ],
)


def find_isotope(name: str) -> Isotope | None:
    """However it is spelt."""
    return next((isotope for known, isotope in ISOTOPES.items() if is_same_isotope(name, known)), None)


def is_same_isotope(first: str, second: str) -> bool:
    """True of Tc-99m, 99mTc and tc99m."""

    def key(name: str) -> list[str]:
        return re.findall(r"\d", name) + sorted(re.findall(r"[a-z]", name.lower()))

    return key(first) == key(second)
