"""The simultaneous algebraic reconstruction technique (Andersen and Kak) in 2D, with scikit-image's settings.

Within one view, a row of pixels projects as a shifted copy of itself. Rounding the shifts to an eighth of a pixel
turns both projections into sums of whole rows, which vectorise.
"""

import math

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as u64

from photopeak._core.arrays import Array
from photopeak._core.jit import inline, kernel, subroutine
from photopeak._core.parallel import ordered_map
from photopeak._core.progress import progress

# scikit-image relaxes by 0.15, and divides by the squares of a ray's bilinear weights: 2/9 for each pixel of length.
_RELAXATION = 0.15 * 9 / 2
_PHASES = 8
_TILE = 16
_FOOTPRINT_STEPS = 32  # to a bin
# A Hamming window along each ray favours its middle. This is it, as a polynomial in the squared place from -1 to 1.
_PLACES = np.linspace(0, 1, 50)
_WINDOW = tuple(map(f32, np.polyfit(_PLACES**2, 0.53836 + 0.46164 * np.cos(np.pi * _PLACES), 3)))


def sart(planes: Array, angles_rad: Array, iterations: int, threads: int | None, shifts: Array | float = 0.0) -> Array:
    """[x, y, plane] from [plane, view, bin]. Pixels lie as the bins do, and a pixel's length counts as 1.

    `shifts` says how far each view's bins are moved, in bins.
    """
    size = planes.shape[2]
    views = np.column_stack(np.broadcast_arrays(angles_rad, shifts)).astype(float)
    order = np.tile(_golden_order(views[:, 0]), iterations)

    footprints = _footprints(views[:, 0])

    def solve(sinogram: Array) -> Array:
        images, shifted = np.zeros((2, size, size), f32), np.empty((2, _PHASES, 2 * size + 4), f32)
        if sinogram.any():
            _sweep(
                np.ascontiguousarray(sinogram, f32), views, footprints, order, images, shifted, np.empty(size + 2, f32)
            )
        return images[0]

    image = np.empty((size, size, len(planes)), f32)
    with progress("Reconstructing", len(planes)) as done:
        for k, plane in enumerate(ordered_map(solve, planes, threads)):
            image[..., k] = plane
            done(k + 1)
    return image


def _footprints(angles: Array) -> Array:
    """[view, place within the nearest bin, 3]: a bilinear pixel's weights in that bin and its two neighbours."""
    a, b = (np.maximum(np.abs(part(angles)), 0.02)[:, None, None] for part in (np.cos, np.sin))
    apart = ((np.arange(_FOOTPRINT_STEPS) + 0.5) / _FOOTPRINT_STEPS - 0.5)[:, None] - [-1, 0, 1]
    # Two triangles convolved: second differences of a cube.
    terms = [
        (3 * abs(i) - 2) * (3 * abs(j) - 2) * np.maximum(apart + i * a + j * b, 0) ** 3
        for i in (-1, 0, 1)
        for j in (-1, 0, 1)
    ]
    return (np.sum(terms, axis=0) / (6 * a**2 * b**2)).astype(f32)


def _golden_order(angles: Array) -> Array:
    """Each view lies as near as remains to the golden section after the one before."""
    order, penalty = [], np.zeros(len(angles))
    for aim in angles[0] + np.pi * (3 - math.sqrt(5)) / 2 * np.arange(len(angles)):
        order.append(int(np.argmin(penalty + np.abs((angles - aim + np.pi / 2) % np.pi - np.pi / 2))))
        penalty[order[-1]] = np.inf
    return np.array(order)


@kernel
def _sweep(
    sinogram: Array, views: Array, footprints: Array, order: Array, images: Array, shifted: Array, errors: Array
) -> None:
    """The image is `images[0]`, or its transpose `images[1]`, whichever has its rows across the view's rays."""
    current = 0
    for view in order:
        cosine, sine = math.cos(views[view, 0]), math.sin(views[view, 0])
        wanted = int(abs(cosine) > abs(sine))
        if wanted != current:
            _transpose(images[current], images[wanted])
            current = wanted
        down, along = (sine, cosine) if wanted else (cosine, sine)
        _update(
            sinogram[view],
            down,
            along,
            views[view, 1],
            footprints[view],
            images[current],
            shifted[0],
            shifted[1],
            errors,
        )
    if current:
        _transpose(images[1], images[0])


@subroutine
def _transpose(image: Array, onto: Array) -> None:
    size = u64(len(image))
    for top in range(u64(0), size, u64(_TILE)):
        for j in range(size):
            for i in range(top, min(top + u64(_TILE), size)):
                onto[j, i] = image[i, j]


@inline
def _row(size: int, i: int, shear: float) -> tuple[u64, u64, u64, u64]:
    """Row i's first pixel in the circle and their number; and where they land: the phase, and the first place."""
    middle = size // 2
    half = int(math.sqrt((middle - 1) ** 2 - (i - middle) ** 2))
    shift = math.floor((i - middle) * shear * _PHASES + 0.5)
    return u64(middle - half), u64(2 * half + 1), u64(shift % _PHASES), u64(size + 1 - half + shift // _PHASES)


@inline
def _landing(place: f32, size: int) -> tuple[u64, u64]:
    """The nearest bin, and the step of the footprint within it."""
    steps = u64(np.int32((min(max(place, f32(0)), f32(size - 1)) + f32(0.5)) * f32(_FOOTPRINT_STEPS)))
    return steps // u64(_FOOTPRINT_STEPS), steps % u64(_FOOTPRINT_STEPS)


@subroutine
def _update(
    measured: Array,
    down: float,
    along: float,
    shift: float,
    footprint: Array,
    image: Array,
    shifted: Array,
    per_square: Array,
    errors: Array,
) -> None:
    """A pixel's offset from the middle is `down` times its row plus `along` times its column."""
    size, middle = len(image), len(image) // 2
    radius, reach = middle - 1, int((middle - 1) / abs(along)) + 2
    places = u64(size + 1 - reach), u64(size + 1 + reach)
    for phase in range(_PHASES):
        for k in range(places[0], places[1]):
            shifted[phase, k] = 0
    for i in range(1, 2 * middle):
        first, count, landing, start = _row(size, i, down / along)
        row, sums = image[i], shifted[landing]
        for k in range(count):
            sums[start + k] += row[first + k]

    errors[0] = errors[size + 1] = 0  # bin b is at b + 1
    for b in range(size):
        errors[b + 1] = measured[b]
    for phase in range(_PHASES):
        origin = f32(middle - shift + along * (phase / _PHASES - size - 1))
        for k in range(places[0], places[1]):
            nearest, step = _landing(origin + f32(along) * f32(k), size)
            for tap in range(u64(3)):
                errors[nearest + tap] -= shifted[phase, k] * footprint[step, tap]
    for b in range(size + 2):
        square = radius**2 - (b - 1 - middle) ** 2
        errors[b] *= _RELAXATION / (2 * math.sqrt(square)) if square > 0 else 0.0
    for phase in range(_PHASES):
        origin = f32(middle - shift + along * (phase / _PHASES - size - 1))
        for k in range(places[0], places[1]):
            place, change = origin + f32(along) * f32(k), f32(0)
            nearest, step = _landing(place, size)
            for tap in range(u64(3)):
                change += errors[nearest + tap] * footprint[step, tap]
            shifted[phase, k] = change
            per_square[phase, k] = f32(1) / max(f32(radius**2) - (place - f32(middle)) ** 2, f32(1))

    for i in range(1, 2 * middle):
        first, count, landing, start = _row(size, i, down / along)
        row, changes, scales = image[i], shifted[landing], per_square[landing]
        begin, stride = f32((i - middle) * along - (np.int64(first) - middle) * down), f32(-down)
        for k in range(count):
            q = min((begin + stride * f32(np.int32(k))) ** 2 * scales[start + k], f32(1))
            row[first + k] += changes[start + k] * (((_WINDOW[0] * q + _WINDOW[1]) * q + _WINDOW[2]) * q + _WINDOW[3])
