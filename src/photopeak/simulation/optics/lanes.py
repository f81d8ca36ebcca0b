"""Packing the chosen lanes of a vector together, the one step that LLVM does not vectorise by itself.

The code is portable LLVM; on x86 a pack becomes a single permute.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from photopeak._core.arrays import Array
from photopeak._core.jit import inline

LANES = 8

_WORD = ir.IntType(32)
_VECTOR = ir.VectorType(_WORD, LANES)
# For each bit mask, the numbers of its lanes, four bits apiece.
_ORDERS = np.array(
    [
        sum(lane << 4 * k for k, lane in enumerate(lane for lane in range(LANES) if mask >> lane & 1))
        for mask in range(2**LANES)
    ],
    np.uint32,
)
_PLACES = np.arange(2**15, dtype=np.uint32)  # more than any module's channels


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


def _splat(builder: Any, word: Any) -> Any:
    zeros = _VECTOR(None)
    return builder.shuffle_vector(builder.insert_element(zeros, word, _WORD(0)), zeros, zeros)


@intrinsic  # type: ignore[untyped-decorator]
def _mask_between(_: Any, values: Any, start: Any, low: Any, high: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.load(_address(context, builder, values, args[0], args[1]), align=4)
        above = builder.icmp_signed(">=", vector, _splat(builder, args[2]))
        below = builder.icmp_signed("<=", vector, _splat(builder, args[3]))
        mask = builder.zext(builder.bitcast(builder.and_(above, below), ir.IntType(LANES)), ir.IntType(64))
        return context.make_tuple(builder, signature.return_type, [mask, builder.ctpop(mask)])

    return types.UniTuple(types.uint64, 2)(values, types.uint64, types.int32, types.int32), generate


@inline
def lanes_between(values: Array, start: int, low: int, high: int) -> tuple[np.uint32, np.uint64]:
    """Which of the int32 `values[start : start + LANES]` lie in low..high, and how many."""
    mask, count = _mask_between(values, start, low, high)
    return _ORDERS[mask], count


@intrinsic  # type: ignore[untyped-decorator]
def pack(_: Any, target: Any, at: Any, source: Any, start: Any, lanes: Any) -> Any:
    """Copy these `lanes` of `source[start : start + LANES]` to `target[at:]`. Both hold 4-byte values.

    A whole vector is written, so what follows the chosen lanes is spoiled.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        order = builder.lshr(_splat(builder, args[4]), _VECTOR([4 * k for k in range(LANES)]))
        order = builder.and_(order, _VECTOR([LANES - 1] * LANES))
        vector = builder.load(_address(context, builder, source, args[2], args[3]), align=4)
        packed = _VECTOR(None)
        for lane in map(_WORD, range(LANES)):
            value = builder.extract_element(vector, builder.extract_element(order, lane))
            packed = builder.insert_element(packed, value, lane)
        builder.store(packed, _address(context, builder, target, args[0], args[1]), align=4)

    return types.none(target, types.uint64, source, types.uint64, types.uint32), generate


@inline
def pack_places(target: Array, at: np.uint64, start: int, lanes: np.uint32) -> None:
    """Like `pack`, but of the lanes' own indices."""
    pack(target, at, _PLACES, start, lanes)
