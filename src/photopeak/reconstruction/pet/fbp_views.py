"""FBP's kernels: from a grid that turns with the view onto the image, and back.

Each point of either holds a row of numbers, its spectrum along z, whose length is a multiple of `LANES`. The turning
grid is [bin, place, row]. A place is a share of the way from a line's middle to its end, within +- `most_share`.
"""

import math
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32 as f32
from numpy import int32 as i32
from numpy import uint64 as u64

from photopeak._core.arrays import Array
from photopeak._core.jit import inline, kernel

LANES = 8
_STRIP_ROWS = 8  # of the image, which stay in the cache from view to view


class Ring(NamedTuple):
    bin_mm: f32
    radius_mm: f32
    most_share: f32


@intrinsic  # type: ignore[untyped-decorator]
def _add_rows(_: Any, target: Any, at: Any, source: Any, i: Any, j: Any, weights: Any) -> Any:
    """Add the rows `source[i : i + 2, j : j + 2]`, times their four weights, to the row of `target` with that number.

    It is portable LLVM. The same as a loop takes five times as long, since its set-up outweighs so short a row.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector, word = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)
        onto, rows = (context.make_array(signature.args[k])(context, builder, args[k]) for k in (0, 2))
        _, across, length = cgutils.unpack_tuple(builder, rows.shape)

        def row(array: Any, number: Any) -> Any:
            return builder.bitcast(builder.gep(array.data, [builder.mul(number, length)]), vector.as_pointer())

        def in_all_lanes(weight: Any) -> Any:
            first = builder.insert_element(vector(None), weight, word(0))
            return builder.shuffle_vector(first, first, ir.VectorType(word, LANES)(None))

        near = builder.add(builder.mul(args[3], across), args[4])
        far = builder.add(near, across)
        corners = [row(rows, builder.add(number, number.type(k))) for number in (near, far) for k in (0, 1)]
        scales = list(map(in_all_lanes, cgutils.unpack_tuple(builder, args[5])))
        with cgutils.for_range(builder, builder.udiv(length, length.type(LANES))) as loop:
            address = builder.gep(row(onto, args[1]), [loop.index])
            total = builder.load(address, align=4)
            for corner, scale in zip(corners, scales, strict=True):
                values = builder.load(builder.gep(corner, [loop.index]), align=4)
                total = builder.fadd(total, builder.fmul(scale, values))
            builder.store(total, address, align=4)

    return types.none(target, types.int64, source, types.int64, types.int64, types.UniTuple(types.float32, 4)), generate


@inline
def _split(place: f32, size: int) -> tuple[i32, f32]:
    """The lower of two neighbours, and how far the place lies towards the other."""
    place = min(max(place, f32(0)), f32(size - 1))
    low = i32(min(place, f32(size - 2)))
    return low, place - f32(low)


@inline
def _place(along_mm: f32, offset_mm: f32, ring: Ring, places: int) -> f32:
    reach = ring.most_share * f32(math.sqrt(max(ring.radius_mm * ring.radius_mm - offset_mm * offset_mm, f32(1e-6))))
    return (along_mm / reach + f32(1)) * (f32(places - 1) / f32(2))


@inline
def _bilinear(weight: f32, u: f32, v: f32) -> tuple[f32, f32, f32, f32]:
    near, far = weight * (f32(1) - u), weight * u
    return near * (f32(1) - v), near * v, far * (f32(1) - v), far * v


@kernel
def add_views(
    turning: Array, views: Array, ring: Ring, x: Array, y: Array, worker: int, workers: int, image: Array, row: Array
) -> None:
    """Of `image`, the workers take strips in turn. `views` is [view, 3]: cosine, sine and shift of the bins.

    `row` is scratch, [2, y].
    """
    bins, places = turning.shape[1:3]
    rim = f32((bins - 1) // 2) * ring.bin_mm * f32(1 + 1e-6)
    for top in range(worker * _STRIP_ROWS, len(x), workers * _STRIP_ROWS):
        for view in range(len(views)):
            cosine, sine, shift, own = views[view, 0], views[view, 1], views[view, 2], turning[view]
            for i in range(top, min(top + _STRIP_ROWS, len(x))):
                across = x[i]
                for j in range(u64(len(y))):  # apart, so that it vectorises
                    offset = across * cosine + y[j] * sine
                    row[0, j] = (offset - shift) / ring.bin_mm + f32(bins // 2)
                    row[1, j] = _place(y[j] * cosine - across * sine, offset, ring, places)
                for j in range(u64(len(y))):
                    if across * across + y[j] * y[j] <= rim * rim:
                        (b, u), (p, v) = _split(row[0, j], bins), _split(row[1, j], places)
                        _add_rows(image, i * len(y) + i32(j), own, b, p, _bilinear(f32(1), u, v))


@kernel
def project_view(image: Array, view: Array, ring: Ring, turning: Array) -> None:
    """Steps of one bin along each line, shared between the two nearest places. `image` lies on the bins' offsets."""
    bins, places = turning.shape[:2]
    cosine, sine, middle, rim = view[0], view[1], f32(bins // 2), f32((bins - 1) // 2)
    for b in range(bins):
        offset = f32(b) - middle + view[2] / ring.bin_mm
        reach = int(math.sqrt(max(rim * rim - offset * offset, f32(0))))
        for step in range(-reach, reach + 1):
            i, u = _split(middle + offset * cosine - f32(step) * sine, bins)
            j, v = _split(middle + offset * sine + f32(step) * cosine, bins)
            p, w = _split(_place(f32(step) * ring.bin_mm, offset * ring.bin_mm, ring, places), places)
            _add_rows(turning, b * places + p, image, i, j, _bilinear(ring.bin_mm * (f32(1) - w), u, v))
            _add_rows(turning, b * places + p + 1, image, i, j, _bilinear(ring.bin_mm * w, u, v))


@kernel
def copy_known(values: Array, first_view: int, segment: int, onto: Array) -> None:
    """From `values` [plane, view, bin] onto [view, plane, segment, bin], but for those that are NaN."""
    for view in range(len(onto)):
        for plane in range(len(values)):
            given, row = values[plane, first_view + view], onto[view, plane, segment]
            for k in range(u64(len(row))):
                row[k] = given[k] if given[k] == given[k] else row[k]
