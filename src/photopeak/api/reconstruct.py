"""The `reconstruct` command."""

from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from photopeak._core.errors import InputError
from photopeak.data.image import Image
from photopeak.detector.model import DetectorLike, Settings
from photopeak.options.reconstruct import PetOptions
from photopeak.workflows.files import IMAGES, SINOGRAM, PathLike, TableLike, output_path, save

if TYPE_CHECKING:
    from photopeak.workflows.sources import SourceLike


def reconstruct(
    lines: Any,
    detector: DetectorLike | None = None,
    *,
    method: str = "mlem",
    voxel_mm: float | None = None,
    field_mm: Sequence[float] | None = None,
    iterations: int | None = None,
    subsets: int | None = None,
    bin_mm: float | None = None,
    max_angle_deg: float | None = None,
    plane: str | None = None,
    mu_map: "Image | SourceLike | None" = None,
    normalisation: Image | TableLike | None = None,
    normalisation_source: "SourceLike | None" = None,
    seconds: float | None = None,
    frames: int | Sequence[float] | None = None,
    isotope: str | None = None,
    threshold_kev: float | None = None,
    uncertainty: bool = True,
    scatter: bool = True,
    matrix: Any = None,
    background: Any = None,
    output: PathLike | None = None,
    set: Settings = None,
    threads: int | None = None,
    device: str = "auto",
    force: bool = False,
) -> Any:
    """An `Image` from lines of response or from a sinogram; or, for `method="sinogram"`, the lines' `Sinogram`.

    Lines from `position` carry their detector and duration and, if simulated, their isotope and phantom. Each option
    replaces what they carry, and "none" turns `mu_map` or `isotope` off. Without any detector a cylinder is assumed.
    `field_mm` is (x from, x to, y from, y to, z from, z to). docs/imaging.md explains the rest.

    With a gamma imager's `matrix`, the input is counts and the result a `SkyMap`.
    """
    if method == "mlem" and str(output).lower().endswith(SINOGRAM):
        method = "sinogram"
    arguments = locals()
    options = PetOptions(**{option.name: arguments[option.name] for option in fields(PetOptions)})
    if matrix is not None:
        from photopeak.reconstruction.sky.imaging import reconstruct_sky

        if unfit := [name for name in options.given if name not in ("iterations", "threads", "device")]:
            raise InputError(f"{unfit[0]} is for lines of response, not for counts with a --matrix. Leave it out.")
        return reconstruct_sky(
            lines, matrix, background=background, iterations=iterations, output=output, threads=threads, force=force
        )
    if background is not None:
        raise InputError("background is for a gamma imager's counts. Give its --matrix too, or leave it out.")
    options.check()
    path = output_path(output, force, SINOGRAM if method == "sinogram" else IMAGES, lines, mu_map, normalisation)

    from photopeak.workflows.pet.corrections import reconstruct_pet  # loads Numba

    made = reconstruct_pet(lines, options)
    if path is not None:
        save(made, path, force)
    return made
