"""The datasheet of the imager's study. Its scans trace no light, so its resolutions in energy and depth are inputs."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from photopeak._core.arrays import Array
from photopeak.simulation.imager.exposure import exposure, main_line_kev, resolution_at_662
from photopeak.simulation.imager.unit import depth_bins
from photopeak.simulation.optics.electron_response import REFERENCE_KEV
from photopeak.studies.datasheet.bench import Bench
from photopeak.studies.datasheet.counting import Counter
from photopeak.studies.datasheet.entry import Entry, measured, with_error
from photopeak.studies.datasheet.resolutions import DEPTH, ENERGY, SPATIAL, TIME
from photopeak.studies.datasheet.sheet import write_datasheet
from photopeak.studies.datasheet.system import ANGULAR

_COUNTED_EVENTS = 100_000
_HALF_THE_SKY_DEG = 180.0


def measure_imager_datasheet(
    bench: Bench, fwhm_deg: Mapping[str, Array], iterations: int, seed: int, threads: int, output: Path
) -> None:
    """`fwhm_deg` has each isotope's widths of the test sources' images, after so many `iterations`."""
    detector, lattice = bench.detector, bench.detector.solid.lattice
    assert lattice is not None
    entries = [Entry(*SPATIAL, "An event counts in a pixel, and this is their pitch.", lattice.pitch, None, "mm")]
    if depth_bins(detector) > 1:
        depth_mm = detector.description.scan.depth_fwhm_mm
        entries.append(Entry(*DEPTH, "FWHM along a bar: scan.depth_fwhm_mm.", depth_mm, None, "mm"))
    else:
        entries.append(Entry(*DEPTH, "Each pixel is one bin, which tells no depth."))
    origin = "scan.energy_resolution" if detector.description.scan.energy_resolution else "the light's statistics"
    for isotope, widths in fwhm_deg.items():
        line_kev = main_line_kev(isotope)
        energy_fwhm = resolution_at_662(detector, isotope) * np.sqrt(REFERENCE_KEV / line_kev)
        how = f"Mean FWHM over the test directions, after {iterations:,} MLEM iterations. More narrow it."
        angular = measured(*ANGULAR, how, with_error(np.mean, widths[np.isfinite(widths)]), "degrees")
        if (angular.value or 0) > _HALF_THE_SKY_DEG:
            angular = Entry(*ANGULAR, f"After {iterations:,} MLEM iterations, a source's image fills the sky.")
        own = [
            angular,
            Entry(*ENERGY, f"FWHM at {line_kev:.4g} keV, from {origin}.", 100 * energy_fwhm, None, "%"),
        ]
        at_this_line = bench.at_line(line_kev, exposure(detector, isotope).window_kev)
        own += Counter(at_this_line, energy_fwhm, _COUNTED_EVENTS, seed, threads).entries(far=True)
        entries += [entry.of(isotope) for entry in own]
    entries.append(Entry(*TIME, "It counts single photons, and takes no time stamps."))
    said = "No light is traced: an event's energy and depth get Gaussian errors. The scans have no dead time."
    write_datasheet(output, bench, entries, [said], False)
