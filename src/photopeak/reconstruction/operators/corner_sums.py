"""The projector's two inner loops, with a step's four voxels in one vector, which LLVM does not arrange by itself.

They are for lines whose voxels come in two pairs that are neighbours in memory, `apart` floats from each other.
The code is portable LLVM. `places[k]` is the lowest voxel of step k, and `weights[4 k : 4 k + 4]` are its weights.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD = ir.IntType(32)
_PAIR, _FOUR = (ir.VectorType(ir.FloatType(), lanes) for lanes in (2, 4))


def _lanes(builder: Any, first: Any, second: Any, numbers: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_WORD, len(numbers))(numbers))


@contextmanager
def _each_step(context: Any, builder: Any, signature: Any, args: Any) -> Iterator[tuple[Any, Any, list[Any]]]:
    """A loop. It gives the four voxels, their weights, and the addresses of the two pairs."""
    voxels, places, weights = (context.make_array(signature.args[k])(context, builder, args[k]).data for k in range(3))
    first, last, apart = args[3:6]
    with cgutils.for_range(builder, last, start=first) as loop:
        place = builder.zext(builder.load(builder.gep(places, [loop.index])), apart.type)
        near = builder.gep(voxels, [place])
        pairs = [builder.bitcast(address, _PAIR.as_pointer()) for address in (near, builder.gep(near, [apart]))]
        low, high = (builder.load(pair, align=4) for pair in pairs)
        own = builder.gep(builder.bitcast(weights, _FOUR.as_pointer()), [loop.index])
        yield _lanes(builder, low, high, [0, 1, 2, 3]), builder.load(own, align=4), pairs


@intrinsic  # type: ignore[untyped-decorator]
def sum_pairs(_: Any, voxels: Any, places: Any, weights: Any, first: Any, last: Any, apart: Any) -> Any:
    """The sum of voxel times weight, over the steps from `first` up to `last`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = cgutils.alloca_once_value(builder, _FOUR(None))
        with _each_step(context, builder, signature, args) as (values, own, _):
            builder.store(builder.fadd(builder.load(total), builder.fmul(values, own)), total)
        parts = [builder.extract_element(builder.load(total), _WORD(lane)) for lane in range(4)]
        return builder.fadd(builder.fadd(*parts[:2]), builder.fadd(*parts[2:]))

    return types.float32(voxels, places, weights, types.uint64, types.uint64, types.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_to_pairs(_: Any, voxels: Any, places: Any, weights: Any, first: Any, last: Any, apart: Any, scale: Any) -> Any:
    """Add `scale` times its weight to each voxel of those steps."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        scale = builder.insert_element(_FOUR(None), args[6], _WORD(0))
        scales = _lanes(builder, scale, scale, [0, 0, 0, 0])
        with _each_step(context, builder, signature, args) as (values, own, pairs):
            sums = builder.fadd(values, builder.fmul(scales, own))
            builder.store(_lanes(builder, sums, sums, [0, 1]), pairs[0], align=4)
            builder.store(_lanes(builder, sums, sums, [2, 3]), pairs[1], align=4)

    return types.none(voxels, places, weights, types.uint64, types.uint64, types.uint64, types.float32), generate
