"""The `measure` command."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from photopeak._core.errors import InputError, check_choice, check_not_negative, check_positive
from photopeak._core.files import replacing
from photopeak.data.events import THRESHOLD_KEV, Events
from photopeak.detector.model import DetectorLike
from photopeak.metrics.positions import position_errors
from photopeak.workflows.files import PathLike, obtain, output_path


@dataclass(frozen=True)
class Request:
    files: tuple[Any, ...]
    detector: DetectorLike | None
    threshold_kev: float
    beam_mm: float | None
    source: Any
    seconds: float | None
    activity_bq: float | None
    isotope: str | None
    at: Sequence[float] | None
    output: Path | None

    def save(self, figure: Any) -> None:
        assert self.output is not None
        with replacing(self.output) as scratch:
            figure.savefig(scratch)


class _Kind(NamedTuple):
    measure: Callable[[Request], dict[str, Any]]
    files: tuple[int, int]  # the fewest and the most
    wanted: str
    options: tuple[str, ...] = ()


def _position(request: Request) -> dict[str, Any]:
    estimates = obtain(request.files[0], Events)
    truth = obtain(request.files[1], Events) if len(request.files) > 1 else estimates
    return position_errors(estimates, truth, request.detector, request.threshold_kev, request.beam_mm, request.output)


def _sky(request: Request) -> dict[str, Any]:
    from photopeak.metrics.imager import measure_sky

    return measure_sky(request.files[0], request.files[1] if len(request.files) > 1 else None, request.at)


def _ssim(request: Request) -> dict[str, Any]:
    from photopeak.metrics.imager import measure_ssim

    return measure_ssim(request.files[0], request.files[1], request.seconds)


def _pet(name: str) -> Callable[[Request], dict[str, Any]]:
    """SciPy is slow to import, so that waits for the call."""
    return lambda request: getattr(import_module("photopeak.workflows.measure_images"), name)(request)


_KINDS = {
    "position": _Kind(_position, (1, 2), "the positions, then the truth unless they carry it", ("beam_mm", "output")),
    "fwhm": _Kind(_pet("fwhm"), (1, 1), "one image"),
    "nu4-resolution": _Kind(_pet("nu4_resolution"), (1, 1000), "images of point sources", ("source",)),
    "nu4-sensitivity": _Kind(
        _pet("nu4_sensitivity"), (1, 1000), "the lines of each source position", ("seconds", "activity_bq", "isotope")
    ),
    "nu4-quality": _Kind(_pet("nu4_quality"), (1, 1), "one image", ("output",)),
    "intrinsic": _Kind(_pet("intrinsic"), (2, 2), "an image, then the same from true positions", ("source",)),
    "line-fwhm": _Kind(_pet("line_fwhm"), (1, 1), "one image", ("source",)),
    "spheres": _Kind(_pet("spheres"), (1, 1), "one image", ("source",)),
    "rods": _Kind(_pet("rods"), (1, 1), "one image", ("source",)),
    "activity": _Kind(_pet("activity"), (1, 2), "an image, then any image of labels", ("source", "output")),
    "sky": _Kind(_sky, (1, 2), "a sky map, then any scan that it came from", ("at",)),
    "ssim": _Kind(_ssim, (2, 2), "a system matrix, then the reference", ("seconds",)),
}


def measure(
    kind: str,
    *files: Any,
    detector: DetectorLike | None = None,
    threshold_kev: float = THRESHOLD_KEV,
    beam_mm: float | None = None,
    source: Any = None,
    seconds: float | None = None,
    activity_bq: float | None = None,
    isotope: str | None = None,
    at: Sequence[float] | None = None,
    output: PathLike | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Figures of merit, from files or from what they hold.

    `measure("position", positions, truth)` gives the errors of events whose true deposit, where known,
    reaches `threshold_kev`. `measure("fwhm", image)` gives the places and widths of point sources. `source` is the
    phantom in an image that does not carry it, and `output` a picture. docs/imaging.md explains the kinds for images.
    """
    check_choice("kind", kind, _KINDS)
    check_not_negative("threshold_kev", threshold_kev)
    chosen, arguments = _KINDS[kind], locals()
    if not chosen.files[0] <= len(files) <= chosen.files[1]:
        raise InputError(f"measure {kind} got {len(files)} files. Give {chosen.wanted}.")
    for name in sorted({name for other in _KINDS.values() for name in other.options}):
        if arguments[name] is not None and name not in chosen.options:
            raise InputError(f"{name} is not for measure {kind}. Leave it out.")
        if arguments[name] is not None and name in ("seconds", "activity_bq"):
            check_positive(name, arguments[name])
    picture = output_path(output, force, (".png", ".pdf", ".svg"))
    return chosen.measure(
        Request(files, detector, threshold_kev, beam_mm, source, seconds, activity_bq, isotope, at, picture)
    )
