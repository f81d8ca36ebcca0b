"""The resolution of the whole instrument: a PET scanner's lines, a collimator's image, a coded mask's sky."""

import numpy as np

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError
from photopeak.detector.parts import Mask, Part, Pinhole
from photopeak.metrics.peaks import profile_peak
from photopeak.report.part_holes import in_hole
from photopeak.studies.chain import Chain
from photopeak.studies.datasheet.bench import DISTANCE_MM, Bench
from photopeak.studies.datasheet.entry import Entry, histogram_fwhm, measured, with_error

ANGULAR = "angular_fwhm_deg", "Angular resolution"
_SYSTEM = "system_fwhm_mm", "System resolution"
_SHARE_OF_TEST_EVENTS = 0.2
_SHIFTS = np.linspace(-4, 4, 81)  # of a mask, in its pitch


def line_entry(misses_mm: Array) -> Entry:
    how = "Median distance of the lines from their point source. An image's FWHM also depends on its reconstruction."
    return measured("line_miss_mm", "Error of a line", how, with_error(np.median, misses_mm), "mm")


def collimated_entry(bench: Bench, chain: Chain) -> Entry:
    part = bench.collimators[0]
    if bench.has_one_sensor:
        return Entry(*_SYSTEM, "One sensor forms no image behind a collimator.")
    if len(bench.collimators) > 1 or any(part.rotate_deg):
        return Entry(*_SYSTEM, "It is measured only behind one collimator that looks along the module's axis.")
    try:
        return _through_a_mask(bench, chain, part) if isinstance(part.holes, Mask) else _of_a_point(bench, chain, part)
    except InputError as error:
        return Entry(*_SYSTEM, f"It could not be measured. {error}")


def _seen(bench: Bench, chain: Chain, source: dict[str, object]) -> Array:
    """[event, 3]: where the network puts the window's events. They are spread over their pixels, as in a picture."""
    events = chain.simulate(
        source | {"energy_kev": bench.line_kev},
        int(_SHARE_OF_TEST_EVENTS * chain.scale.test_events),
        detector=bench.counting(),
    )
    found = chain.position(chain.model("network", "beam"), events, pairs=False)
    places = found["position"][bench.in_window(found["energy_kev"]) & np.isfinite(found["position"][:, 0])]
    if not len(places):
        raise InputError("No event lies in the energy window.")
    solid, random = bench.detector.solid, np.random.default_rng(chain.seed)
    for axis in filter(bench.is_pixelated, (0, 1)):
        middles, direction = solid.spans[axis].mean(axis=1), solid.frames[0, axis]
        pitch, along = middles[1] - middles[0], (places - solid.centre) @ direction
        spread = middles[np.abs(along[:, None] - middles).argmin(axis=1)] + pitch * (random.random(len(along)) - 0.5)
        places = places + np.outer(spread - along, direction)
    return places


def _of_a_point(bench: Bench, chain: Chain, part: Part) -> Entry:
    point = bench.point_in_front()
    source = {"kind": "points", "points_mm": [point.tolist()], "pairs": False, "forced_detection": True}
    places = _seen(bench, chain, source)
    how, scale = f"FWHM of the line spread function, {DISTANCE_MM:g} mm from the collimator", 1.0
    if isinstance(part.holes, Pinhole):
        pinhole_y = np.mean(part.drilled_mm)
        scale = (pinhole_y - point[1]) / (places[:, 1].mean() - pinhole_y)
        how += f", at the source. The image is {1 / scale:.2f} times as large"
    return measured(*_SYSTEM, f"{how}.", with_error(histogram_fwhm, places[:, 0]), "mm", scale)


def _through_a_mask(bench: Bench, chain: Chain, part: Part) -> Entry:
    """The shadow of a far source on the axis, correlated with the mask at each shift along x."""
    assert isinstance(part.holes, Mask)
    places, mask_y = _seen(bench, chain, {"kind": "parallel"}), float(np.mean(part.drilled_mm)) + part.shift_mm[1]
    distance, pitch = places[:, 1].mean() - mask_y, part.holes.pitch_mm
    places[:, 1] = mask_y
    is_open = np.column_stack([in_hole(part, places + np.array([shift * pitch, 0, 0])) for shift in _SHIFTS])
    step_deg = np.degrees(pitch * (_SHIFTS[1] - _SHIFTS[0]) / distance)
    how = "FWHM of a far source on the axis, decoded by correlation with the mask."
    return measured(*ANGULAR, how, with_error(_peak_width, is_open), "degrees", step_deg)


def _peak_width(is_open: Array) -> float:
    """In steps of the shift, above the side lobes' level."""
    correlation = is_open.mean(axis=0)
    return profile_peak(correlation - np.median(correlation), len(_SHIFTS) // 2)[1]
