"""Simulated detectors beside measured ones: the figures of docs/physics.md.

python benchmarks/measured.py probe | blocks [MATERIAL ...]
python benchmarks/measured.py csi FOLDER     # tests/data of github.com/ckuethe/radiacode-tools
"""

import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from scipy.optimize import curve_fit

import photopeak

EXAMPLES = Path(__file__).parents[1] / "examples"
# keV: full-energy counts per gamma ray at 250 mm, and FWHM. The Gamma-1S of LSRM and NPC Aspect.
PROBE = {
    59.5: (2.77e-3, 0.16),
    121.8: (3.07e-3, 0.105),
    356.0: (2.16e-3, None),
    511.0: (None, 0.072),
    661.7: (1.222e-3, 0.064),
    898.0: (0.906e-3, None),
    1332.5: (0.620e-3, 0.049),
}
# A 10 mm cube on one SiPM. Only the crystal is published.
CSI = {
    "crystal": {"shape": "box", "material": "CsI", "width_mm": 10, "thickness_mm": 10, "length_mm": 10},
    "faces": dict.fromkeys(("front", "left", "right", "top", "bottom"), "teflon") | {"back": "sensor"},
    "sensor": {"part": "MicroFJ-60035", "gate_ns": 4000, "dead_area_reflectivity": 0.8},
}
CSI_PEAKS = [("Eu152_b", 121.8), ("data_am241", 59.5), ("Ba133_a", 81.0), ("Eu152_b", 344.3), ("Cs137_b", 661.7)]


def fitted_width(x, counts, centre, sigma, reach=2.0):
    """The relative FWHM of a Gaussian on a straight line, and its standard error."""

    def peak(x, height, centre, sigma, level, slope):
        return height * np.exp(-0.5 * ((x - centre) / sigma) ** 2) + level + slope * (x - centre)

    near = np.abs(x - centre) < reach * sigma
    start = counts[near].max(), centre, sigma, 0, 0
    found, covariance = curve_fit(peak, x[near], counts[near], start, np.sqrt(counts[near] + 1), True)
    return 2.3548 * abs(found[2]) / found[1], 2.3548 * covariance[2, 2] ** 0.5 / found[1]


def simulated_width(detector, kev, events, **changes):
    """The relative FWHM of the summed charge of full-energy events, from its quartiles."""
    found = photopeak.simulate(detector, {"kind": "flood", "energy_kev": kev, "distance_mm": 250}, events, set=changes)
    low, middle, high = np.percentile(found["light"].sum(axis=1)[found["deposit_kev"] > kev - 0.1], [25, 50, 75])
    sensor = found.acquisition.detector.description.sensor
    pedestal = found["light"].shape[1] * sensor.dark_counts_per_ns * sensor.gate_ns
    return 2.3548 * (high - low) / 1.349 / (middle - pedestal / (1 - sensor.crosstalk - sensor.afterpulse))


def probe():
    for kev, (efficiency, fwhm) in PROBE.items():
        line = f"{kev:7.1f} keV"
        if efficiency:
            source = {"kind": "points", "points_mm": [[0, -250, 0]], "energy_kev": kev}
            events = photopeak.simulate(EXAMPLES / "nai-probe.toml", source, 40_000, optics="none")
            # A measured peak also holds rays that lost less than its half-width in the housing.
            for name, lost_kev in (("whole energy", 0.1), ("in the peak", 0.064 / 2 * np.sqrt(662 * kev))):
                ours = np.sum(events["deposit_kev"] > kev - lost_kev) / events.info["primaries"]
                line += f"  {name} {ours:.3e} ({ours / efficiency - 1:+.1%})"
        if fwhm:
            ours = simulated_width(EXAMPLES / "nai-probe.toml", kev, 8000)
            line += f"  FWHM {ours:.1%} ({ours / fwhm - 1:+.0%})"
        print(line, flush=True)


def blocks(*materials):
    for material in materials or ("LYSO", "BGO", "NaI", "LaBr3"):
        print(f"{material}: {simulated_width('block', 511.0, 6000, **{'crystal.material': material}):.1%}", flush=True)


def csi(folder):
    """The probe's optics are not published, so the light yield is set to give the first peak its measured width."""
    measured = {}
    for name, kev in CSI_PEAKS:
        spectrum = ElementTree.parse(Path(folder) / f"{name}.xml").find(".//EnergySpectrum")
        counts = np.array([float(point.text) for point in spectrum.iter("DataPoint")])
        coefficients = [float(c.text) for c in spectrum.iter("Coefficient")]
        x = np.polynomial.polynomial.polyval(np.arange(len(counts)), coefficients)
        measured[kev] = fitted_width(x, counts, kev, 0.036 * kev * (662 / kev) ** 0.4, 2.5)

    def width(kev, per_mev):
        return simulated_width(CSI, kev, int(3000 * max(1, kev / 100)), **{"materials.CsI.photons_per_mev": per_mev})

    first, yields = CSI_PEAKS[0][1], np.geomspace(50_000, 10_000, 5)
    per_mev = float(np.exp(np.interp(measured[first][0], [width(first, float(y)) for y in yields], np.log(yields))))
    print(f"{per_mev:,.0f} photons per MeV")
    for kev, (theirs, error) in measured.items():
        ours = width(kev, per_mev)
        print(f"{kev:7.1f} keV  measured {theirs:.1%} +- {error:.1%}  simulated {ours:.1%} ({ours / theirs - 1:+.0%})")


if __name__ == "__main__":
    {"probe": probe, "blocks": blocks, "csi": csi}[sys.argv[1]](*sys.argv[2:])
