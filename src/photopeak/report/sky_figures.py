"""Sky maps, seen along the pole or laid over a panorama."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread

from photopeak._core.arrays import Array
from photopeak._core.errors import InputError, reading
from photopeak.data.scan import angles_of, solid_angles, unit_vectors
from photopeak.data.sky_grid import tangents
from photopeak.report.style import new_figure

_REGIONS = ("error_deg", "-", "68% region"), ("error_95_deg", "--", "95% region")
_MARK = {"marker": "o", "ls": "", "mfc": "none", "mec": "#7fd4ff", "mew": 1.0}


def _draw_map(
    axes: Any, pixels: tuple[Array, Array], image: Array, marks: Sequence[tuple[float, float]], size: float
) -> Any:
    brightness = image / solid_angles(pixels[0])[:, None]
    axes.grid(False)
    mesh = axes.pcolormesh(
        np.radians(pixels[1]),
        pixels[0],
        brightness / (brightness.max() or 1),
        cmap="inferno",
        vmin=0,
        vmax=1,
        rasterized=True,
    )
    for theta, phi in marks:
        axes.plot(np.radians(phi), theta, ms=size, **_MARK)
    axes.set_ylim(0, pixels[0][-1])
    return mesh


def draw_sky(
    pixels: tuple[Array, Array],
    image: Array,
    sources: Sequence[dict[str, float]],
    verdict: str | None = None,
    panorama: Array | None = None,
) -> Figure:
    """Theta is the radius, and phi the angle; or over a `panorama` [theta 0 to 180, phi 0 to 360, colour]."""
    figure = new_figure(5.5, 7.0) if panorama is None else new_figure(5.0, 9.0)
    axes = figure.add_subplot(projection="polar" if panorama is None else None)
    if panorama is None:
        figure.colorbar(_draw_map(axes, pixels, image, [], 0), label="relative brightness", shrink=0.8)
        axes.grid(True, color="white", alpha=0.25, lw=0.5)
        axes.tick_params(axis="y", colors="white", labelsize=8)
    else:
        _draw_over(axes, pixels, image, panorama)
    across = np.radians(1) if panorama is None else 1.0
    for number, source in enumerate(sources, 1):
        at = source["phi_deg"] * across, source["theta_deg"]
        axes.plot(*at, marker="+", color=_MARK["mec"], ms=5)
        axes.annotate(str(number), at, (8, 8), textcoords="offset points", color=_MARK["mec"])
        for name, style, label in _REGIONS:
            if name in source:
                theta, phi = _circle(source["theta_deg"], source["phi_deg"], source[name])
                axes.plot(phi * across, theta, style, color=_MARK["mec"], lw=1, label=label if number == 1 else None)
    if sources:
        figure.legend(loc="outside lower center", ncols=2)
    if verdict:
        axes.set_title(f"Verdict: {verdict}")
    return figure


def _draw_over(axes: Any, pixels: tuple[Array, Array], image: Array, panorama: Array) -> None:
    """The fainter the sky, the more of the picture shows through."""
    brightness = image / solid_angles(pixels[0])[:, None]
    brightness = brightness / (brightness.max() or 1)
    axes.grid(False)
    axes.imshow(panorama, extent=(0, 360, 180, 0), cmap="gray")
    for turn in (-360, 0, 360):  # an arc may pass phi = 0
        axes.pcolormesh(
            pixels[1] + turn, pixels[0], brightness, alpha=0.8 * brightness, cmap="inferno", vmin=0, rasterized=True
        )
    axes.set(xlim=(0, 360), ylim=(180, 0), xlabel="phi (degrees)", ylabel="theta (degrees)")


def _circle(theta_deg: float, phi_deg: float, radius_deg: float) -> tuple[Array, Array]:
    """Its thetas and phis, with a gap where it crosses phi = 0."""
    centre, turns = unit_vectors(np.array(theta_deg), np.array(phi_deg)), np.linspace(0, 2 * np.pi, 181)
    round_it = np.column_stack([np.cos(turns), np.sin(turns)]) @ tangents(centre)
    theta, phi = angles_of(np.cos(np.radians(radius_deg)) * centre + np.sin(np.radians(radius_deg)) * round_it)
    return theta, np.where(np.abs(np.diff(phi, prepend=phi[0])) > 180, np.nan, phi)


def read_panorama(path: Path) -> Array:
    with reading(path, "a .png or .jpg picture"):
        picture = imread(path)
    if abs(picture.shape[1] / picture.shape[0] - 2) > 0.1:
        raise InputError(f"{path} is not twice as wide as high. Give an equirectangular picture of the whole sphere.")
    return picture


def draw_sky_grid(maps: dict[str, Array], pixels: tuple[Array, Array], true: Sequence[tuple[float, float]]) -> Figure:
    """A column for each method, and a row for each source."""
    figure = new_figure(11 / len(maps) * len(true) + 0.5)
    grid = figure.subplots(len(true), len(maps), subplot_kw={"projection": "polar"}, squeeze=False)
    for column, (name, images) in zip(grid.T, maps.items(), strict=True):
        for axes, image, direction in zip(column, images, true, strict=True):
            _draw_map(axes, pixels, image, [direction], 9)
            axes.set(xticks=[], yticks=[])
        column[0].set_title(name.replace(" with ", "\nwith ").replace(", ", ",\n"), fontsize=9)
    return figure
