"""The `measure` command."""

from pathlib import Path
from typing import Any

from photopeak._core.errors import InputError
from photopeak.api.command import variadic_command
from photopeak.data.events import Events
from photopeak.data.scan import Scan, SkyMap, SystemMatrix
from photopeak.detector.model import load_detector
from photopeak.metrics.error_shape import regions
from photopeak.metrics.positions import position_errors
from photopeak.options.measure import MeasureOptions
from photopeak.report.saving import picture_path, save_figure
from photopeak.workflows.files import obtain, obtain_record


@variadic_command(MeasureOptions)
def measure(options: MeasureOptions) -> dict[str, Any]:
    """Figures of merit, from files or from what they hold. Their names end in their units.

    `measure("position", positions, truth)` gives the errors of events whose true deposit, where known, reaches
    `threshold_kev`. `measure("fwhm", image)` gives the places and widths of point sources. docs/imaging.md explains
    the kinds for images, and docs/imager.md those for sky maps and matrices. `measure("timing", events)` gives the
    coincidence time resolution; see docs/timing.md.
    """
    picture = picture_path(options.output, options.force)
    if options.kind == "position":
        return _position(options, picture)
    if options.kind == "spectrum":
        from photopeak.workflows.spectrum import measure_spectrum  # SciPy is slow to import

        events = obtain(options.files[0], Events)
        return measure_spectrum(events, options.isotope, options.activity_bq, options.seconds, picture)
    if options.kind == "timing":
        from photopeak.workflows.timing_measurement import measure_timing  # SciPy is slow to import

        return measure_timing(options, picture)
    if options.kind in ("sky", "ssim"):
        return _imager(options)
    from photopeak.workflows.measure_images import measure_pet  # SciPy is slow to import

    return measure_pet(options, picture)


def _position(options: MeasureOptions, picture: Path | None) -> dict[str, Any]:
    estimates = obtain(options.files[0], Events)
    truth = obtain(options.files[1], Events) if len(options.files) > 1 else estimates
    detector = load_detector(options.detector) if options.detector else None
    detector = detector or estimates.acquisition.detector or truth.acquisition.detector
    found = position_errors(estimates, truth, detector, options.threshold_kev, options.beam_mm)
    if picture is not None:
        if detector is None:
            raise InputError(
                f"{estimates.origin} does not say which detector saw it, and the maps need that. Give --detector."
            )
        from photopeak.report.error_figures import draw_error_detail  # loads Matplotlib

        depths = list(regions(detector.solid, found.places)["depths"].items())
        save_figure(draw_error_detail(detector.solid, found.places, found.errors, found.axes, depths), picture)
    return found.summary


def _imager(options: MeasureOptions) -> dict[str, Any]:
    from photopeak.metrics.imager import measure_sky, measure_ssim  # SciPy is slow to import

    first, *others = options.files
    if options.kind == "ssim":
        return measure_ssim(obtain_record(first, SystemMatrix), obtain_record(others[0], SystemMatrix), options.seconds)
    return measure_sky(obtain_record(first, SkyMap), obtain_record(others[0], Scan) if others else None, options.at)
