"""The `reconstruct` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from photopeak._core.errors import InputError, check_choice
from photopeak.api.command import command
from photopeak.data.image import Image
from photopeak.data.lines import Lines
from photopeak.data.scan import Measurement, Record, RecordLike, SkyMap, SystemMatrix
from photopeak.data.sinogram import Sinogram
from photopeak.data.table import TableLike
from photopeak.detector.isotopes import POSITRONS
from photopeak.detector.model import DetectorLike
from photopeak.formats.registry import output_path, suffixes_for
from photopeak.options.reconstruct import ReconstructOptions
from photopeak.workflows.files import deliver, obtain, obtain_record

if TYPE_CHECKING:
    from photopeak.reconstruction.pet.problem import PetProblem

_NOT_FOR_PROBLEMS = {"method", "iterations", "subsets", "frames", "matrix", "output"}


@command(ReconstructOptions)
def reconstruct(options: ReconstructOptions) -> Any:
    """An `Image` from lines of response or from a sinogram; or, for `method="sinogram"`, the lines' `Sinogram`.

    Images are in Bq/ml where the data allow it; `info["units"]` says. Lines from `position` carry their detector,
    duration and energy window and, if simulated, their isotope and phantom. Each option replaces what they carry.
    Without any detector a cylinder is assumed. docs/imaging.md explains the rest.

    With a gamma imager's `matrix`, the input is counts and the result a `SkyMap`.
    """
    return _pet(options) if options.matrix is None else _sky(options, options.matrix)


def pet_problem(lines: TableLike, detector: DetectorLike | None = None, **options: Any) -> "PetProblem":
    """The operator, the additive term and the sensitivity with which `reconstruct` would fit an image to the lines.

    The options are those of `reconstruct` that describe the scan or the grid. docs/imaging.md has an example.
    """
    from photopeak.workflows.pet.corrections import problem_from_lines

    if unfit := _NOT_FOR_PROBLEMS.intersection(options):
        raise InputError(f"{min(unfit)} is for reconstruct, not for pet_problem. Leave it out.")
    chosen = ReconstructOptions(lines, detector, **options)
    check_choice("isotope", chosen.isotope or "none", [*POSITRONS, "none"])
    return problem_from_lines(obtain(lines, Lines), chosen)


def _pet(options: ReconstructOptions) -> Image | Sinogram:
    check_choice("isotope", options.isotope or "none", [*POSITRONS, "none"])
    path = output_path(options.output, options.force, Sinogram if options.pet_method == "sinogram" else Image)
    given = options.lines
    origin = str(given) if isinstance(given, str | Path) else "the input"
    made: Image | Sinogram
    if isinstance(given, Sinogram) or origin.lower().endswith(tuple(suffixes_for(Sinogram))):
        from photopeak.reconstruction.pet.sinogram_input import from_sinogram  # each kind loads only its own kernels

        options.check_for_sinogram(origin)
        made = from_sinogram(obtain(given, Sinogram), options, origin)
    else:
        from photopeak.workflows.pet.corrections import reconstruct_pet

        made = reconstruct_pet(obtain(given, Lines), options, origin)
    if isinstance(made, Image) and not made.values.max() > 0:
        raise InputError(f"{origin}: the image would be blank. Check the units and the frame, and any --field-mm.")
    return deliver(made, path)


def _sky(options: ReconstructOptions, matrix: RecordLike) -> SkyMap:
    from photopeak.reconstruction.sky.imaging import reconstruct_sky

    path = output_path(options.output, options.force, Record)
    measurement, system = obtain_record(options.lines, Measurement), obtain_record(matrix, SystemMatrix)
    background = None if options.background is None else obtain_record(options.background, Measurement)
    sky = reconstruct_sky(measurement, system, background, options.iterations, options.threads, options.false_alarm)
    return deliver(sky, path)
