"""A bare module's resolutions in space, depth, energy and time, from the events of a run's beam."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import photopeak
from photopeak._core.arrays import Array
from photopeak.data.acquisition import Acquisition
from photopeak.data.events import BACKGROUND, Events
from photopeak.data.table import Batch, take
from photopeak.metrics.crystal_identification import crystal_identification
from photopeak.metrics.position_error import LOCAL_AXES, local_errors
from photopeak.positioning.windows import Windows
from photopeak.report.summary import plus_minus
from photopeak.simulation.optics.faces import DETECTED
from photopeak.studies.datasheet.bench import Bench
from photopeak.studies.datasheet.entry import Entry, histogram_fwhm, measured, share_with_error, with_error

SPATIAL, DEPTH = ("spatial_fwhm_mm", "Spatial resolution"), ("depth_fwhm_mm", "Depth resolution")
ENERGY, TIME = ("energy_fwhm_percent", "Energy resolution"), ("ctr_fwhm_ps", "Time resolution")
_SIGNIFICANCE = 5.0
_FEWEST_IN_A_PEAK = 30  # a gain from the mean of so many events adds under 2% to the peak's width


def without_positions(bench: Bench) -> list[Entry]:
    width, length = np.ptp(bench.detector.solid.local_bounds, axis=0)[:2]
    return [
        Entry(*SPATIAL, f"One sensor tells no position. The crystal is {width:.4g} by {length:.4g} mm."),
        Entry(*DEPTH, "One sensor tells no depth."),
    ]


def position_entries(bench: Bench, positions: Batch) -> list[Entry]:
    """Of the events whose estimated energy lies in the window."""
    is_located = np.isfinite(positions["position"] + positions["first_position"]).all(axis=1)
    rows = take(positions, is_located & bench.in_window(positions["energy_kev"]) & _is_from_the_beam(positions))
    solid = bench.detector.solid
    places, errors = local_errors(solid, rows["position"], rows["first_position"])
    entries = [
        _width(f"{name}_fwhm_mm", f"Spatial resolution, {name}", places[:, axis], errors[:, axis])
        for axis, name in enumerate(LOCAL_AXES[:2])
    ]
    if solid.lattice and len(bench.detector.readout.panels) == 1:
        entries.append(Entry(*DEPTH, "Each pixel keeps its light and is read at one end, which tells no depth."))
    else:
        entries.append(_width(*DEPTH, places[:, 2], errors[:, 2]))
    if bench.is_pixelated(0) or bench.is_pixelated(1):
        shares = crystal_identification(solid, rows["position"], rows["first_position"])
        for name in ("crystal", "layer"):
            if name in shares:
                found = share_with_error(shares[name] * len(errors), len(errors))
                how = f"Events that are put into the {name} of their first interaction."
                entries.append(measured(f"right_{name}_percent", f"In the right {name}", how, found, "%", 100))
    return entries


def _is_from_the_beam(rows: Batch) -> Array:
    return np.broadcast_to(rows.get("origin", 0) & BACKGROUND == 0, len(rows["deposit_kev"]))


def _width(key: str, quantity: str, places: Array, errors: Array) -> Entry:
    """Beside it stands the best constant answer: a beam that dies away with depth makes even that one look narrow."""
    size, guessed = np.abs(errors), np.abs(places - np.median(places))
    gain = guessed - size
    if gain.mean() < _SIGNIFICANCE * gain.std() / np.sqrt(len(gain)):
        return Entry(key, quantity, f"The light tells nothing of it: a guess does as well, at {guessed.mean():.2f} mm.")
    mean = plus_minus(size.mean(), size.std() / np.sqrt(len(size)))
    how = f"FWHM of the error. Its mean size is {mean} mm, against {guessed.mean():.3g} mm for a constant guess."
    return measured(key, quantity, how, with_error(histogram_fwhm, errors), "mm")


def energy_entry(bench: Bench, events: Events, positions: Batch | None, picture: Path) -> Entry:
    """With the corrections that a laboratory makes. `positions` are of the same events, and the fit is drawn."""
    rows = events.read(slice(None), ["deposit_kev", "fates", "origin"])
    lights = (batch["light"] for batch in events.batches(["light"]))
    charge = np.concatenate([light.reshape(len(light), -1).sum(axis=1, dtype=float) for light in lights])
    charge -= Windows(bench.bare).pedestal * bench.detector.channels
    is_kept = _is_from_the_beam(rows)
    is_whole = is_kept & (np.abs(rows["deposit_kev"] - bench.line_kev) < 1)
    if is_whole.sum() < _FEWEST_IN_A_PEAK:
        photopeak.measure("spectrum", events, output=picture, force=True)
        return Entry(*ENERGY, f"Only {is_whole.sum()} events leave all of their {bench.line_kev:.4g} keV.")
    how, slope, sensor = f"FWHM at {bench.line_kev:.4g} keV", 1.0, bench.detector.description.sensor
    if sensor.noise and sensor.kind == "sipm":
        # Saturation bends the scale, and so narrows a peak. A laboratory straightens it with several lines.
        photons = rows["fates"][is_whole, DETECTED].astype(float)
        slope = np.polyfit(photons, charge[is_whole], 1)[0] * photons.mean() / charge[is_whole].mean()
        how += ", corrected for saturation"

    def width(column: str, signals: Array, output: Path | None, least_share: float = 0) -> tuple[float, float] | None:
        """In percent, with its error, of the peak that lies where the whole deposits do and holds that share."""
        spectrum = Events({column: signals[is_kept]}, acquisition=Acquisition(phantom=events.acquisition.phantom))
        low, high = np.nanquantile(signals[is_whole], [0.1, 0.9])
        for peak in photopeak.measure("spectrum", spectrum, output=output, force=True)["peaks"]:
            if low < peak["centre"] < high and peak["counts"] >= least_share * is_whole.sum():
                return 100 * peak["fwhm"] / slope, 100 * peak["fwhm_error"] / slope
        return None

    if positions is None:
        found = width("light", charge[:, None], picture)
    elif bench.is_pixelated(0) and bench.is_pixelated(1):  # a slab's light also changes along it
        gains = _crystal_gains(bench, charge, positions["position"], is_whole)
        found, how = width("light", (charge / gains)[:, None], picture), f"{how}, with a gain for each crystal"
    else:
        found = width("energy_kev", positions["energy_kev"], picture)
        plain = width("light", charge[:, None], None, least_share=0.5)
        how += ", with the network's gain for each position. The summed light has "
        how += f"{plus_minus(*plain)} %" if plain else "no clear peak"
    if found is None:
        return Entry(*ENERGY, f"There is no clear peak at {bench.line_kev:.4g} keV. See the spectrum below.")
    return measured(*ENERGY, f"{how}.", found, "%")


def _crystal_gains(bench: Bench, charge: Array, estimated: Array, is_whole: Array) -> Array:
    """For each event, the photopeak of the crystal that it is put into, over that of them all."""
    pieces = bench.detector.solid.piece_numbers(np.nan_to_num(estimated))
    crystal = np.unique(pieces, axis=0, return_inverse=True)[1].ravel()
    counts, sums = np.bincount(crystal, is_whole), np.bincount(crystal, charge * is_whole)
    gains = sums / np.maximum(counts, 1) * counts.sum() / sums.sum()
    return np.where(counts >= _FEWEST_IN_A_PEAK, gains, 1)[crystal]


def time_entry(section: Mapping[str, Any] | None, why_not: str) -> Entry:
    """From the report's section on timing, by its best estimator. A briefly trained network need not be that."""
    if section is None:
        return Entry(*TIME, why_not)
    row = min(next(iter(section["tables"].values())), key=lambda row: row["FWHM (ps)"] or np.inf)
    how = f"FWHM in coincidence with another such module, by the {row['Estimator'].lower()}."
    return measured(*TIME, how, (row["FWHM (ps)"], row["Standard error (ps)"]), "ps")
