"""Calibrate one real module, step by step. The caller brings the simulator and the positioning method."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.data.table import Batch, concatenate, rows_in, take
from photopeak.positioning.estimator import MIRRORED_SHARE, Estimator
from photopeak.positioning.lab import corrections
from photopeak.positioning.lab.calibrated import Calibrated, Calibration, Corrections
from photopeak.positioning.lab.channel_calibration import PEAK_BAND, Neighbourhood, ring_shares
from photopeak.positioning.lab.drift import gains_in_time
from photopeak.positioning.lab.flood import equalise, imitate, survey_flood, twin_scale
from photopeak.positioning.lab.light_model import can_model
from photopeak.positioning.lab.linearity import bend_of
from photopeak.positioning.lab.pieces import flood_image, piece_cells, pieces_across, voxel_pieces
from photopeak.positioning.lab.response import Response
from photopeak.positioning.lab.spectrum import find_photopeak
from photopeak.positioning.lab.stage import FEWEST_BEAMS, fit_stage, hold_out, light_centres, number_beams
from photopeak.positioning.lab.twin import Comparison, Trace, Twin, fit_twin, with_noise
from photopeak.positioning.lab.voxels import Voxels

# Trains on batches until a deadline: with this share of the run mirrored, and from this estimator if there is one.
Fit = Callable[[Iterable[Batch], float, float, Estimator | None], Estimator]

_BATCH_ROWS = 8192
_MOST_FOR_GAINS = 50_000
_LEARNING, _REDRAWING = 0.4, 0.12  # of the time for training, at most: for the light response, and for its events
_FEWEST_REDRAWN, _MOST_REDRAWN_CELLS, _MOST_COMPARED = 50_000, 2**26, 20_000
_MEASURED_SHARE, _MOST_REPEATS = 0.15, 30  # of the examples in fine-tuning
_GOOD_MATCH = 0.1  # a mismatch that leaves too little to learn
_WORTH_KEEPING = 0.99  # the error after fine-tuning over that before
_ROUGH_ERROR_MM = {"twin": 0.75, "light": 2.5}
_SPECTRUM_BINS = np.linspace(0, 1.5, 151)  # in photopeaks


class TwinEvents(NamedTuple):
    twin: Twin
    flood: Batch
    training: list[Batch]


@dataclass(frozen=True)
class Setup:
    """What the modules of one calibration share."""

    channels: Neighbourhood
    fit: Fit
    kev: float
    window_kev: tuple[float, float]
    beam_mm: float
    stage_offset_mm: Array | None
    seed: int
    device: str
    threads: int | None
    multiplex: Callable[[Array], Array] = np.asarray  # a readout's patterns, from the sensors' light


class Adaptation:
    """Making one conditions the flood. `info` and `record` gather what each step finds."""

    def __init__(self, setup: Setup, readings: Array, origin: str, moments: Array | None) -> None:
        """The `readings` are a flood's, with `moments` that rise with their time; or for want of one a scan's."""
        self._setup, self._readings, self._is_flood = setup, readings, moments is not None
        self._solid, self._sample = setup.channels.windows.detector.solid, readings[:_MOST_FOR_GAINS]
        detector = setup.channels.windows.detector
        self._can_learn = self._is_flood and can_model(detector) and not detector.description.layout_only
        self._is_multiplexed = detector.readout.matrix is not None
        # Only the light response can confirm a curve.
        survey = survey_flood(
            setup.channels, self._sample, setup.kev, origin, may_bend=self._can_learn, is_scan=not self._is_flood
        )
        self._conditioning = self._surveyed = survey.conditioning
        self._corrections = Corrections.none()
        self._twin_flood: Batch | None = None
        self._redrawn: list[Batch] | None = None  # the twin's events with the flood's own light response
        self._needs_offset = np.ones(3, bool)  # along each axis; where it does not, an estimate would be only noise
        self.info: dict[str, Any] = {"dead_channels": survey.dead.tolist(), "hot_channels": survey.hot.tolist()}
        if (ceiling := survey.conditioning.ceiling) is not None:
            self.info["clipped_channels"] = np.flatnonzero(np.isfinite(ceiling)).tolist()
        if (brightest := survey.conditioning.brightest) is not None:
            self.info["brightest_channels_kept"] = int(brightest[0])
        self.record = {"correlation": survey.correlation, "hot": np.isin(np.arange(readings.shape[1]), survey.hot)}
        self.estimator: Estimator
        if moments is not None:
            self._steady(moments)

    def _steady(self, moments: Array) -> None:
        """Takes any drift of the gain out of the flood."""
        conditioning = self._conditioning
        gains = gains_in_time(*self._setup.channels.spots(conditioning(self._readings)), moments)
        if gains is not None:
            self._readings = conditioning.rescaled(self._readings, 1 / gains)
            self._sample, self.info["gain_drift"] = self._readings[:_MOST_FOR_GAINS], float(np.ptp(gains))

    def fit_twin(self, trace: Trace, seconds: float) -> Twin:
        twin, self._conditioning = fit_twin(
            self._conditioning, self._sample, self._setup.kev, trace, seconds, is_scan=not self._is_flood
        )
        return twin

    def train_on_twin(self, events: TwinEvents, deadline: float, start: Estimator | None) -> None:
        setup, twin = self._setup, events.twin
        self._events, light = events, with_noise(setup.multiplex(events.flood["light"]), twin.noise_pe, 0)
        compared = light[: 2 * _MOST_FOR_GAINS]
        self._conditioning = equalise(
            self._conditioning, self._sample, setup.kev, compared, 6, is_fitted=True, is_scan=not self._is_flood
        )
        self._scale = np.float32(twin_scale(self._conditioning, light, setup.kev))
        self._twin_flood = events.flood | {"light": self._conditioning.censored(light * self._scale)}
        comparison = Comparison(self._conditioning, self._sample[:_MOST_COMPARED], setup.kev)
        self.info["twin"] = twin.settings | {"electronic_noise_pe": twin.noise_pe}
        self.info["mismatch"] = {
            "described": comparison.mismatch(twin.described),
            "twin": comparison.mismatch(light[:_MOST_COMPARED]),
        }
        # Only the light response can confirm a curve, or find the gains of sensors that are summed.
        needs_response = self._is_multiplexed or self._surveyed.curvature is not None
        if self._can_learn and (needs_response or self.info["mismatch"]["twin"] > _GOOD_MATCH):
            seconds = deadline - time.monotonic()
            on_sensors = events.flood["light"] if self._is_multiplexed else light
            self._learn_response(events.flood | {"light": on_sensors * self._scale}, seconds)
            deadline = max(deadline, time.monotonic() + seconds / 2)
        self.info["light_response"] = "twin" if self._redrawn is None else "flood"
        self._record_patterns(twin)
        self.estimator = setup.fit(self._twin_batches(), deadline, 0.0, start)
        self._follow_flood()

    def _learn_response(self, flood: Batch, seconds: float) -> None:
        """It replaces the twin's optics if it matches the flood better. It takes a part of these `seconds`."""
        setup, mismatch = self._setup, self.info["mismatch"]
        response = Response(setup.channels.windows.detector, setup.kev, setup.seed, setup.multiplex)
        # Gains and pedestals that were fitted with a wrong twin have been bent to make up for it.
        if not response.fit(self._surveyed, self._sample, flood, float(self._scale), _LEARNING * seconds):
            return
        conditioning, flood = response.conditioning, take(flood, slice(2 * _MOST_COMPARED))
        light = response.light(flood)
        mismatch["learnt"] = Comparison(conditioning, self._sample[:_MOST_COMPARED], setup.kev).mismatch(light)
        # A twin can match the few shapes that sums of sensors have, and yet put them in the wrong places.
        if mismatch["learnt"] >= max(mismatch["twin"], _GOOD_MATCH * self._is_multiplexed):
            return
        self._conditioning, self._twin_flood = conditioning, flood | {"light": conditioning.censored(light)}
        self._needs_offset[corrections.face_axes(self._solid)] = ~response.follows_crystal
        self._redrawn, until = [], time.monotonic() + _REDRAWING * seconds
        for batch in self._events.training:
            self._redrawn.append(batch | {"light": conditioning.censored(response.light(batch))})
            rows = sum(map(rows_in, self._redrawn))
            if rows * light.shape[1] > _MOST_REDRAWN_CELLS or (rows > _FEWEST_REDRAWN and time.monotonic() > until):
                break

    def _twin_batches(self) -> Iterator[Batch]:
        if self._redrawn is not None:
            yield from self._redrawn
            return
        for k, batch in enumerate(self._events.training):
            light = with_noise(self._setup.multiplex(batch["light"]), self._events.twin.noise_pe, k) * self._scale
            yield batch | {"light": self._conditioning.censored(light)}

    def _record_patterns(self, twin: Twin) -> None:
        """Under the name of the twin stands the light that is trained on, which may be the learnt response's."""
        assert self._twin_flood is not None
        conditioning, kev, channels = self._conditioning, self._setup.kev, self._setup.channels
        patterns = {
            "measured": conditioning(self._sample),
            "twin": self._twin_flood["light"][:_MOST_COMPARED],
            "described": imitate(conditioning, twin.described, kev),
        }
        # The busiest anchors inside and on the rim.
        counts = np.bincount(channels.spots(patterns["measured"])[0], minlength=len(channels.is_rim))
        shown = [np.argmax(counts * (channels.from_rim == k)) for k in (channels.from_rim.max(), 0)]
        for name, values in patterns.items():
            anchors, totals, shares = ring_shares(channels, values)
            in_peak = (totals > PEAK_BAND[0] * kev) & (totals < PEAK_BAND[1] * kev)
            chosen = [values[in_peak & (anchors == anchor)] for anchor in shown]
            self.record[f"{name}_patterns"] = np.array([part.sum(axis=0) / max(len(part), 1) for part in chosen])
            self.record[f"{name}_rings"] = shares[in_peak].sum(axis=0) / max(in_peak.sum(), 1)
            self.record[f"{name}_spectrum"] = np.histogram(totals / kev, _SPECTRUM_BINS)[0]

    def _follow_flood(self) -> None:
        """The corrections that the twin and the flood give for the present estimator."""
        assert self._twin_flood is not None
        self._corrections = Corrections.none()
        self._twin_flood |= (found := self._estimate(self._twin_flood["light"]))
        curve = corrections.energy_curve(found["energy_kev"], self._twin_flood["deposit_kev"], self._setup.kev)
        missed = np.abs(found["position"] - self._twin_flood["first_position"])[self._in_window(found["energy_kev"])]
        self.info["expected_mae_mm"] = dict(zip("xyz", np.nanmean(missed, axis=0).tolist(), strict=True))
        offset = np.zeros(3)
        if self._is_flood:
            both = self._estimate(self._conditioning(self._readings)), found
            offset = corrections.sensor_offset(
                self._solid, *(b["position"][self._in_window(b["energy_kev"])] for b in both)
            )
            offset[~self._needs_offset] = 0
            self.info["sensor_offset_mm"] = offset.tolist()
        self._corrections = self._corrections._replace(shift=offset.reshape(1, 1, 1, 3), energy_curve=curve)

    def _estimate(self, light: Array) -> Batch:
        model = Calibrated({0: Calibration(self._conditioning, self.estimator, self._corrections, {})}, {})
        with model.running(self._setup.device):
            parts = (light[start : start + _BATCH_ROWS] for start in range(0, len(light), _BATCH_ROWS))
            return concatenate([model.estimate(part, model.anchors(part)) for part in parts])

    def _in_window(self, energies: Array) -> Array:
        return (energies >= self._setup.window_kev[0]) & (energies <= self._setup.window_kev[1])

    def learn_from_scan(self, scan: Batch, origin: str, deadline: float) -> tuple[Array, Array] | None:
        """Train on labelled events, or fine-tune on them. Gives estimates and labels of those held out."""
        light, labels, beams = self._usable(scan, origin)
        held = hold_out(labels, beams, self._setup.seed)
        if beams is not None:
            self.info["scan"] |= {"positions": len(np.unique(beams)), "held_out": len(np.unique(beams[held]))}
        examples = {"light": light, "first_position": labels, "repeats": (~held).astype(np.uint8)}
        if self._twin_flood is not None:
            return self._fine_tune(examples, beams is not None, deadline)
        if not held.any():
            raise InputError(f"{origin} has under {FEWEST_BEAMS} beam positions. Add more, or a --flood.")
        self.estimator = self._setup.fit(_in_batches(examples), deadline, MIRRORED_SHARE, None)
        local = self._setup.channels.windows.to_local(labels[:100_000], self.estimator.anchors(light[:100_000]))
        self._corrections = self._corrections._replace(learned=np.isfinite(local).sum(axis=0) > 0)
        return self._estimate(light[held])["position"], labels[held]

    def _usable(self, scan: Batch, origin: str) -> tuple[Array, Array, Array | None]:
        """Light, labels in the module's frame and beam numbers, of the events in the window and on the crystal."""
        setup, solid = self._setup, self._solid
        light, labels = self._conditioning(scan["light"]), scan["first_position"]
        in_window, known = self._in_window(setup.channels.spots(light)[1]), np.isfinite(labels).any(axis=1)
        counts: dict[str, Any] = {
            "events": len(light),
            "without_label": np.sum(~known),
            "outside_window": np.sum(known & ~in_window),
        }
        light, labels = light[in_window & known], labels[in_window & known]
        if not len(light):
            raise InputError(
                f"{origin}: no labelled event lies in the energy window. Check --window-kev and the labels."
            )
        beams, offset, stage = number_beams(labels), setup.stage_offset_mm, {}
        if offset is None and beams is not None:
            by = "light" if self._twin_flood is None else "twin"
            rough = light_centres(setup.channels, light) if by == "light" else self._estimate(light)["position"]
            found = fit_stage(solid, labels, beams, np.nan_to_num(rough), _ROUGH_ERROR_MM[by], setup.beam_mm, origin)
            offset, stage = found.offset, {"stage_offset_from": found.basis}
            self.record |= {f"stage_{name}": profile for name, profile in found.profiles.items()}
        offset = np.zeros(3) if offset is None else offset
        labels = (labels - offset).astype(np.float32)
        on_crystal = ~np.any(
            (labels < solid.hull.min(axis=0) - 0.01) | (labels > solid.hull.max(axis=0) + 0.01), axis=1
        )
        if on_crystal.mean() < 0.5:
            raise InputError(
                f"{origin}: {np.sum(~on_crystal):,} of {len(labels):,} labels lie outside the crystal. Give them in mm "
                "in the module's frame, which `photopeak show` draws, or give --stage-offset-mm."
            )
        counts["beside_crystal"] = np.sum(~on_crystal)
        self.info["scan"] = {name: int(n) for name, n in counts.items()} | {"stage_offset_mm": offset.tolist()} | stage
        return light[on_crystal], labels[on_crystal], None if beams is None else beams[on_crystal]

    def _fine_tune(self, examples: Batch, is_scan: bool, deadline: float) -> tuple[Array, Array] | None:
        """Beams first correct the twin's answers smoothly, which cannot learn their grid. Then they join the twin's
        events in training, and the result stays only if it is better at the positions that were held out."""
        labels, held = examples["first_position"], examples["repeats"] == 0
        found = self._estimate(examples["light"])["position"]
        shift = self._beam_shift(found[~held], labels[~held], is_scan)
        if not held.any():
            self._corrections = self._corrections._replace(shift=shift)
            return None
        voxels, on_twin, by_flood = Voxels(self._solid), self.estimator, self._corrections.shift

        def shifted(points: Array, by: Array) -> Array:
            return points + Voxels.look_up(by, voxels.cells(points))

        found = shifted(found, shift - by_flood)
        before = float(np.nanmean(np.abs(found - labels)[held]))
        simulated = sum(map(rows_in, self._redrawn or self._events.training))
        repeats = int(np.clip(_MEASURED_SHARE * simulated / len(labels), 1, _MOST_REPEATS))
        measured = examples | {
            "first_position": labels + shifted(found, -shift) - found,
            "repeats": np.uint8(repeats) * ~held,
        }
        once = (batch | {"repeats": np.ones(rows_in(batch), np.uint8)} for batch in self._twin_batches())
        batches = itertools.chain(_in_batches(measured), once)
        self.estimator = self._setup.fit(batches, deadline, 0.0, on_twin)
        tuned = shifted(self._estimate(examples["light"][held])["position"], shift - by_flood)
        after = float(np.nanmean(np.abs(tuned - labels[held])))
        is_kept = after < _WORTH_KEEPING * before
        self.info["fine_tuning"] = {"mae_before_mm": before, "mae_after_mm": after, "kept": is_kept}
        if is_kept:  # it has learned to go with this shift
            self._corrections = self._corrections._replace(shift=shift)
            return tuned, labels[held]
        self.estimator = on_twin
        everywhere = self._beam_shift(self._estimate(examples["light"])["position"], labels, is_scan)
        self._corrections = self._corrections._replace(shift=everywhere)
        return found[held], labels[held]

    def _beam_shift(self, found: Array, labels: Array, is_scan: bool) -> Array:
        assert self._twin_flood is not None
        if self._solid.is_ring or not is_scan:
            return self._corrections.shift
        usable = self._in_window(self._twin_flood["energy_kev"]) & np.isfinite(self._twin_flood["first_position"][:, 0])
        twin = take({name: self._twin_flood[name] for name in ("position", "first_position")}, usable)
        return self._corrections.shift + corrections.beam_shifts(self._solid, found, labels, twin)

    def finish(self) -> Calibration:
        """Calibrates the energy by position."""
        setup, conditioning, curve = self._setup, self._conditioning, self._corrections.energy_curve
        self._corrections = self._corrections._replace(energy_curve=Corrections.none().energy_curve)
        light, voxels = conditioning(self._readings), Voxels(self._solid)
        found = self._estimate(light)
        positions, energies = (found[name][found["energy_kev"] > 0] for name in ("position", "energy_kev"))
        detector = setup.channels.windows.detector
        has_pieces = pieces_across(detector).prod() > 1
        pieces = voxel_pieces(detector, voxels) if has_pieces else None
        factors = corrections.energy_factors(voxels, positions, energies, setup.kev, pieces)
        self._corrections = self._corrections._replace(energy_factor=factors, energy_curve=curve)
        calibrated = energies * Voxels.look_up(factors, voxels.cells(positions))
        calibrated += np.interp(calibrated, curve[0], curve[1] - curve[0])
        above_pedestal = conditioning.above_pedestal(self._readings) * (self._readings != 0)
        raw = setup.channels.spots(above_pedestal * conditioning.live)[1]
        spectra = {"raw": raw, "equalised": setup.channels.spots(light)[1], "calibrated": calibrated}
        peaks = {name: find_photopeak(values) for name, values in spectra.items()}
        self.record |= {
            f"{name}_spectrum": np.histogram(values / peaks[name].centre, _SPECTRUM_BINS)[0]
            for name, values in spectra.items()
        }
        cells = np.ravel_multi_index(voxels.cells(positions[self._in_window(calibrated)]).T, voxels.shape)
        if has_pieces:
            shown = np.flatnonzero(self._in_window(found["energy_kev"]))[:_MOST_COMPARED]
            self.record["flood_image"] = flood_image(detector, light[shown])
            self.record["flood_pieces"] = piece_cells(detector, found["position"][shown])
        self.record["events"] = np.bincount(cells, minlength=factors.size).reshape(factors.shape).astype(np.int32)
        gains = conditioning.gain[conditioning.live]
        self.info |= {
            "photopeak_in_readings": peaks["raw"].centre,
            "gain_spread": float(gains.std() / gains.mean()),
            "energy_resolution": {name: peak.resolution for name, peak in peaks.items()},
            "share_in_window": float(self._in_window(calibrated).sum() / len(light)),
        }
        if conditioning.curvature is not None:
            self.info["charge_compression"] = float(np.exp(bend_of(conditioning, self._sample)))
        if not self._corrections.learned.all():
            self.info["not_learned"] = np.array(["tangential", "axial", "depth"])[~self._corrections.learned].tolist()
        return Calibration(conditioning, self.estimator, self._corrections, self.record)


def _in_batches(events: Batch) -> Iterator[Batch]:
    return (take(events, slice(start, start + _BATCH_ROWS)) for start in range(0, rows_in(events), _BATCH_ROWS))
