"""Simulated detectors beside measured ones: the figures of docs/physics.md.

python benchmarks/measured.py probe | blocks [MATERIAL ...] | apd-block [PDE] | apd-network | slabs
python benchmarks/measured.py csi FOLDER [PICTURE]     # tests/data of github.com/ckuethe/radiacode-tools
"""

import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

import photopeak
from photopeak.metrics.crystal_identification import crystal_identification
from photopeak.metrics.error_shape import error_widths
from photopeak.metrics.peaks import profile_peak
from photopeak.metrics.spectrum import Spectrum
from photopeak.report.style import BLUE, ORANGE, new_figure
from photopeak.workflows.spectrum import measure_spectrum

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
# The files of each isotope, and its lines that stand alone in them. The first sets the light yield.
CSI_PEAKS = [("Eu152_b", 121.8), ("data_am241", 59.5), ("Ba133_a", 81.0), ("Eu152_b", 344.3), ("Cs137_b", 661.7)]
CSI_ISOTOPES = {"data_am241": "Am-241", "Ba133_a": "Ba-133", "Eu152_b": "Eu-152", "Cs137_b": "Cs-137"}
APD_WINDOW = {"acquisition.energy_window_kev": [250, 1000]}  # assumed
ONE_THREAD = {"threads": 1}
TRAINING = {"minutes": 1000, "steps": 3000, **ONE_THREAD}  # it ends by its steps, however busy the machine is


def full_energy_peak(events):
    """Of a source with one line, as `measure spectrum` fits it."""
    return measure_spectrum(events)["peaks"][-1]


def probe():
    for kev, (efficiency, fwhm) in PROBE.items():
        source = {"kind": "points", "points_mm": [[0, -250, 0]], "energy_kev": kev, "forced_detection": True}
        line = f"{kev:7.1f} keV"
        if efficiency:
            events = photopeak.simulate(EXAMPLES / "nai-probe.toml", source, 100_000, optics="none", **ONE_THREAD)
            # A measured peak also holds rays that lost less than its half-width in the housing.
            for name, lost_kev in (("whole energy", 0.1), ("in the peak", 0.064 / 2 * np.sqrt(662 * kev))):
                ours = np.sum(events["deposit_kev"] > kev - lost_kev) / events.info["primaries"]
                line += f"  {name} {ours:.3e} ({ours / efficiency - 1:+.1%})"
        if fwhm:
            peak = full_energy_peak(photopeak.simulate(EXAMPLES / "nai-probe.toml", source, 6000, **ONE_THREAD))
            line += f"  FWHM {peak['fwhm']:.1%} +- {peak['fwhm_error']:.1%} ({peak['fwhm'] / fwhm - 1:+.0%})"
        print(line, flush=True)


def blocks(*materials):
    for material in materials or ("LYSO", "BGO", "NaI", "LaBr3"):
        events = photopeak.simulate("block", "flood", 12_000, set={"crystal.material": material}, **ONE_THREAD)
        peak = full_energy_peak(events)
        print(f"{material}: {peak['fwhm']:.1%} +- {peak['fwhm_error']:.1%}", flush=True)


def read_radiacode(path, rng):
    """Each count's keV, spread evenly over its channel."""
    spectrum = ElementTree.parse(path).find(".//EnergySpectrum")
    counts = [int(point.text) for point in spectrum.iter("DataPoint")][:-1]  # the last channel holds the overflow
    channels = np.repeat(np.arange(len(counts)), counts) + rng.uniform(-0.5, 0.5, sum(counts))
    return np.polynomial.polynomial.polyval(channels, [float(c.text) for c in spectrum.iter("Coefficient")])


def csi(folder, picture=None):
    """The probe's optics are not published, so the light yield is set to give the first peak its measured width."""
    rng = np.random.default_rng(0)
    measured = {name: read_radiacode(Path(folder) / f"{name}.xml", rng) for name in CSI_ISOTOPES}

    def simulated(name, per_mev, events):
        """In keV. Like the instrument, it is calibrated on each line, which hides the yield's change with energy."""
        source = {"kind": "flood", "isotope": CSI_ISOTOPES[name], "distance_mm": 100}
        found = photopeak.simulate(CSI, source, events, set={"materials.CsI.photons_per_mev": per_mev}, **ONE_THREAD)
        charge, kev = found["light"][:, 0].astype(float), found["deposit_kev"]
        groups = np.array_split(np.argsort(kev), 200)
        knots = np.array([(np.median(charge[rows]), np.median(kev[rows])) for rows in groups])
        return np.polynomial.Polynomial.fit(*knots.T, 2 if kev.max() > 100 else 1)(charge)

    def peak_near(signals, kev):
        return min(Spectrum(signals).peaks(), key=lambda peak: abs(peak.centre - kev))

    (first, first_kev), yields = CSI_PEAKS[0], np.geomspace(50_000, 15_000, 3)
    widths = [peak_near(simulated(first, float(y), 15_000), first_kev).fwhm for y in yields]
    # A width's square is linear in one over the yield.
    per_mev = 1 / np.polyval(
        np.polyfit(np.square(widths), 1 / yields, 1), peak_near(measured[first], first_kev).fwhm ** 2
    )
    print(f"{per_mev:,.0f} photons per MeV")
    ours = {name: simulated(name, float(per_mev), 20_000 if "am241" in name else 40_000) for name in CSI_ISOTOPES}
    for name, kev in CSI_PEAKS:
        peaks = peak_near(measured[name], kev), peak_near(ours[name], kev)
        words = [f"{peak.fwhm:.1%} +- {peak.fwhm * peak.sigma_error / peak.sigma:.1%}" for peak in peaks]
        print(f"{kev:7.1f} keV  measured {words[0]}  simulated {words[1]} ({peaks[1].fwhm / peaks[0].fwhm - 1:+.0%})")
    if picture:
        draw_csi(measured, ours, picture)


def draw_csi(measured, ours, picture):
    """Each simulated curve is scaled to the measured counts within 10% of its highest fitted line."""
    figure, highest = new_figure(5.6, 9.0), {name: kev for name, kev in sorted(CSI_PEAKS, key=lambda peak: peak[1])}
    for axes, (name, isotope), top in zip(
        figure.subplots(2, 2).flat, CSI_ISOTOPES.items(), (100, 480, 480, 820), strict=True
    ):
        edges = np.linspace(15, top, 121)
        theirs, mine = (np.histogram(signals[name], edges)[0] for signals in (measured, ours))
        near = np.abs(edges[1:] / highest[name] - 1) < 0.1
        axes.stairs(theirs, edges, color=BLUE, label="measured")
        axes.stairs(mine * theirs[near].sum() / mine[near].sum(), edges, color=ORANGE, label="simulated")
        axes.set(
            title=isotope, xlabel="keV", ylabel="counts", yscale="log", ylim=(theirs.max() / 2000, 2 * theirs.max())
        )
    axes.legend(frameon=False)
    figure.savefig(picture, dpi=100)


def apd_block(pde=0.75):
    """A 0.9 mm beam steps along the block's length, through its middle. Errors include the beam's width, as theirs do.

    Their estimate is the beam position that is commonest among the 200 reference patterns nearest to an event's.
    """
    detector, places, references, tests = EXAMPLES / "apd-block.toml", np.arange(-9.75, 9.8, 0.25), 1500, 150
    events, changes = [], APD_WINDOW | {"sensor.pde": float(pde)}
    for k, x in enumerate(places):
        beam = {"kind": "pencil", "centre_mm": [x, -6, 0], "direction": [0, 1, 0], "diameter_mm": 0.9}
        found = photopeak.simulate(
            detector, beam, references + tests, optics="table", set=changes, seed=k, **ONE_THREAD
        )
        events.append(found["light"])
    light = np.array(events)
    shares = light / light.sum(axis=2, keepdims=True)
    library, tried = (part.reshape(-1, light.shape[2]) for part in np.split(shares, [references], axis=1))
    sizes, found = np.sum(library**2, axis=1) / 2, []
    for part in np.array_split(tried, len(tried) // 100):
        nearest = np.argpartition(sizes - part @ library.T, 200, axis=1)[:, :200] // references
        found += [np.bincount(row).argmax() for row in nearest]
    steps = np.array(found) - np.repeat(np.arange(len(places)), tests)
    counts = np.bincount(steps + len(places), minlength=2 * len(places)).astype(float)
    fwhm, fwtm = (0.25 * profile_peak(counts, int(counts.argmax()), level)[1] for level in (0.5, 0.1))
    print(
        f"200 nearest neighbours: FWHM {fwhm:.2f} mm ({fwhm / 1.66 - 1:+.0%}), FWTM {fwtm:.2f} ({fwtm / 4.5 - 1:+.0%})"
    )


def apd_network():
    """The same block and beam, with the default network."""
    detector, rng = EXAMPLES / "apd-block.toml", np.random.default_rng(0)
    model = photopeak.train(detector, source="beam", examples=100_000, optics="table", **TRAINING | {"steps": 1500})
    beam = {"kind": "beam", "centre_mm": [0, -6, 0], "size_mm": [19.5, 0, 0.8], "direction": [0, 1, 0]}
    events = photopeak.simulate(detector, beam, 30_000, optics="table", set=APD_WINDOW, **ONE_THREAD)
    # A round beam's axis lies this far from each of its rays.
    axes = events["first_position"][:, 0] + 0.45 * (2 * rng.beta(1.5, 1.5, len(events)) - 1)
    errors = photopeak.position(model, events, **ONE_THREAD)["position"][:, 0] - axes
    print("The default network: FWHM {:.2f} mm, FWTM {:.2f}".format(*error_widths(errors[np.isfinite(errors)])))


def slabs():
    """Mueller et al., arXiv:2203.02535: 1.44 mm along the slabs, 2.12 mm in depth and 11.3%, from 300 to 700 keV."""
    detector = EXAMPLES / "slabs.toml"
    model = photopeak.train(detector, source="beam", examples=60_000, optics="trace", **TRAINING)
    events = photopeak.simulate(detector, "beam", 20_000, seed=1, **ONE_THREAD)
    found = photopeak.position(model, events, **ONE_THREAD)
    kept = (found["energy_kev"] > 300) & (found["energy_kev"] < 700) & np.isfinite(events["first_position"][:, 0])
    estimated, true = found["position"][kept], events["first_position"][kept]
    errors = np.abs(estimated - true).mean(axis=0)
    print(f"Mean errors: {errors[2]:.2f} mm along the slabs (measured 1.44), {errors[1]:.2f} mm in depth (2.12)")
    print(crystal_identification(events.acquisition.detector.solid, estimated, true))
    for name, table in (("summed light", events), ("estimated energy", found)):
        peak = measure_spectrum(table)["peaks"][-1]
        print(f"FWHM of the {name}: {peak['fwhm']:.1%} +- {peak['fwhm_error']:.1%} (11.3%)")


if __name__ == "__main__":
    cases = {
        function.__name__.replace("_", "-"): function
        for function in (probe, blocks, csi, apd_block, apd_network, slabs)
    }
    cases[sys.argv[1]](*sys.argv[2:])
