"""Of the photons that interact, the share that becomes a line's end, fitted to the gamma transport.

It falls near a module's sides. A photon that scatters there may leave too little to pass the threshold, or light a
second module too, which spoils the coincidence. Images show such a change of 1% as rings of several percent.
"""

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.jit import kernel
from photopeak.detector.model import Detector, load_detector
from photopeak.detector.sources import Cylinder
from photopeak.simulation.base.random import EVENTS
from photopeak.simulation.gamma.crystal_paths import TERMS, Crystals, describe_path
from photopeak.simulation.gamma.pair_flight import Births
from photopeak.simulation.gamma.transport import find_deposits, prepare_transport
from photopeak.simulation.sources.compiling import compile_source

_PHOTONS = 400_000  # which leave an error of about 0.3%
_DECAYS_AT_ONCE, _MOST_DECAYS = 1 << 16, 1 << 23
_SEED = 511


def fit_counted_share(detector: Detector, crystals: Crystals, threshold_kev: float) -> Array:
    """The factors of `describe_path`'s terms, by least squares, for pairs from all over the field of view."""
    detector = load_detector(detector, {"acquisition.background": False})
    source = compile_source(detector, Cylinder(kind="cylinder"), {})
    transport, modules = prepare_transport(detector, source.emitters, source.matter), np.arange(detector.modules)
    # One photon's worth of "all count, whatever the terms" decides what the photons leave open.
    squares, products, photons = np.eye(TERMS), np.eye(TERMS)[0], 0
    for first in range(0, _MOST_DECAYS, _DECAYS_AT_ONCE):
        deposits = find_deposits(transport, _SEED, EVENTS, range(first, first + _DECAYS_AT_ONCE))
        struck, is_counted = _outcomes(deposits, threshold_kev, detector.modules, 1 / crystals.per_mm.max())
        points, headings = Births.of(source, _SEED, struck["primary"])
        terms = np.zeros((len(struck), TERMS))
        _describe_pairs(crystals, modules, points, np.where(struck["is_partner"][:, None], -headings, headings), terms)
        squares, products = squares + terms.T @ terms, products + terms.T @ is_counted
        if (photons := photons + int(np.count_nonzero(terms[:, 0]))) >= _PHOTONS:
            break
    return np.linalg.solve(squares, products)


def _outcomes(deposits: Array, threshold_kev: float, modules: int, near_mm: float) -> tuple[Array, Array]:
    """Each photon's first deposit; and whether just one module passed the threshold, no further away than `near_mm`."""
    photon = 2 * deposits["primary"] + deposits["is_partner"]
    _, firsts, photon = np.unique(photon, return_index=True, return_inverse=True)
    _, entries, hit = np.unique(photon * modules + deposits["module"], return_index=True, return_inverse=True)
    entries = entries[np.bincount(hit, deposits["kev"]) >= threshold_kev]
    owners, path_mm = photon[entries], deposits["path_mm"]
    is_near = path_mm[entries] - path_mm[firsts[owners]] < near_mm
    passed, near = (np.bincount(rows, minlength=len(firsts)) for rows in (owners, owners[is_near]))
    return deposits[firsts], (passed == 1) & (near == 1)


@kernel
def _describe_pairs(crystals: Crystals, modules: Array, points: Array, headings: Array, terms: Array) -> None:
    """A photon keeps no terms unless its partner meets a crystal too."""
    for k in range(len(points)):
        point, (x, y, z) = (points[k, 0], points[k, 1], points[k, 2]), headings[k]
        if describe_path(crystals, modules, point, (-x, -y, -z), terms[k]) > 0:
            terms[k] = 0
            describe_path(crystals, modules, point, (x, y, z), terms[k])
