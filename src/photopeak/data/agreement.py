"""Whether two of an imager's scans, matrices or measurements belong together."""

import math

import numpy as np

from photopeak._core.errors import InputError
from photopeak.data.acquisition import Acquisition
from photopeak.data.scan import shape_text
from photopeak.detector.isotopes import is_same_isotope

CONDITIONS = ("isotope", "window_kev", "activity_bq", "distance_mm")


def same_bins(bins: tuple[int, ...], others: tuple[int, ...]) -> bool:
    """One of them may be flattened. MATLAB drops axes of length 1."""
    bins, others = (tuple(n for n in shape if n > 1) for shape in (bins, others))
    return bins == others or (math.prod(bins) == math.prod(others) and 1 in (len(bins), len(others)))


def check_bins(origin: str, bins: tuple[int, ...], other_origin: str, others: tuple[int, ...]) -> None:
    if not same_bins(bins, others):
        raise InputError(
            f"{origin} has {shape_text(bins)} bins, and {other_origin} has {shape_text(others)}. Give files of one "
            "design of imager, with the bins in the same order."
        )


def check_conditions(origin: str, own: Acquisition, other_origin: str, other: Acquisition) -> None:
    """The response depends on the energy, so a mismatch would give a plausible but wrong answer."""

    def refusal(name: str, mine: object, theirs: object) -> InputError:
        return InputError(
            f"{origin} has {name} {mine}, and {other_origin} has {theirs}. Give files of the same isotope and energy "
            "window."
        )

    if own.window_kev and other.window_kev and not np.allclose(own.window_kev, other.window_kev, rtol=0.01):
        raise refusal("window_kev", list(own.window_kev), list(other.window_kev))
    if own.isotope and other.isotope and not is_same_isotope(own.isotope, other.isotope):
        raise refusal("isotope", own.isotope, other.isotope)


def conditions_of(acquisition: Acquisition) -> Acquisition:
    """What a matrix or a denoiser takes over from its scan."""
    return Acquisition(**{name: getattr(acquisition, name) for name in CONDITIONS})
