"""Between lanes and memory: loading, storing, looking up, and packing chosen lanes together.

Arrays have one dimension and 4-byte values. Nothing checks an index, and whole lanes are always read and written, so an
array needs room to spare.
"""

from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from photopeak._core.arrays import Array
from photopeak._core.jit import inline
from photopeak.simulation.base.lanes import (
    FEATURES,
    LANES,
    REGISTERS,
    WIDTH,
    WORD,
    Lanes,
    Real,
    opaque,
    splat,
    split,
    typed_intrinsic,
)

# Where a loop's lanes start. (None,) stands for one plain number, as in a GPU's thread.
Places: TypeAlias = range | tuple[None]

_LINE = 64  # bytes
_INDEX, _WORDS = ir.IntType(64), ir.VectorType(WORD, WIDTH)
# For each mask of eight lanes, the numbers of those lanes, a byte apiece.
_ORDERS = [sum(lane << 8 * k for k, lane in enumerate(n for n in range(8) if mask >> n & 1)) for mask in range(256)]


def padded(table: Array) -> Array:
    """With its last axis in whole registers, as `look_up` needs it."""
    return np.pad(table, [(0, 0)] * (table.ndim - 1) + [(0, -table.shape[-1] % WIDTH)])


def aligned_records(count: int, dtype: np.dtype[Any]) -> Array:
    """Zeros, in which no register straddles two lines of the cache if the fields' sizes are multiples of one."""
    memory = np.zeros(count * dtype.itemsize + _LINE, np.uint8)
    return memory[-memory.ctypes.data % _LINE :][: count * dtype.itemsize].view(dtype)


def _data(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    return context.make_array(kind)(context, builder, array).data


def _register_at(context: Any, builder: Any, kind: Any, array: Any, *offsets: Any) -> Any:
    pointer = _data(context, builder, kind, array)
    for offset in offsets:
        pointer = builder.gep(pointer, [offset])
    return builder.bitcast(pointer, Lanes(kind.dtype).register.as_pointer())


def _permuted(builder: Any, register: Any, order: Any) -> Any:
    """Lane k gets the register's lane order[k] % WIDTH. LLVM has no portable name for this instruction."""
    if "+avx2" in FEATURES:
        name = "llvm.x86.avx512.permvar.si.512" if WIDTH == 16 else "llvm.x86.avx2.permd"
        permute = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_WORDS, [_WORDS] * 2), name)
        return builder.bitcast(builder.call(permute, [builder.bitcast(register, _WORDS), order]), register.type)
    order, result = builder.and_(order, _WORDS([WIDTH - 1] * WIDTH)), register.type(None)
    for lane in map(WORD, range(WIDTH)):
        value = builder.extract_element(register, builder.extract_element(order, lane))
        result = builder.insert_element(result, value, lane)
    return result


def _mask_bits(builder: Any, mask: Any) -> list[Any]:
    return [builder.zext(builder.bitcast(part, ir.IntType(WIDTH)), _INDEX) for part in split(builder, mask)]


def _packing_order(builder: Any, bits: Any) -> Any:
    """The numbers of a register's chosen lanes, and then anything."""
    table = builder.module.globals.get("lane_orders") or cgutils.global_constant(
        builder, "lane_orders", ir.ArrayType(_INDEX, 256)(_ORDERS)
    )
    wide = ir.IntType(8 * WIDTH)
    order, filled = wide(0), _INDEX(0)
    for first in range(0, WIDTH, 8):
        eight = builder.and_(builder.lshr(bits, _INDEX(first)), _INDEX(255))
        numbers = builder.load(builder.gep(table, [_INDEX(0), eight]))
        numbers = builder.zext(builder.add(numbers, _INDEX(first * 0x0101010101010101)), wide)
        order = builder.or_(order, builder.shl(numbers, builder.zext(builder.mul(filled, _INDEX(8)), wide)))
        filled = builder.add(filled, builder.ctpop(eight))
    return builder.zext(builder.bitcast(order, ir.VectorType(ir.IntType(8), WIDTH)), _WORDS)


@typed_intrinsic
def lane_numbers(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.pack_array(builder, [_WORDS(list(range(k, k + WIDTH))) for k in range(0, LANES, WIDTH)])

    return Lanes(types.int32)(), generate


@typed_intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """The lanes from `start` on; or, if that is None, the first value as a plain number."""

    def generate_plain(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_data(context, builder, array, values[0]))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = [_register_at(context, builder, array, *values, _INDEX(k)) for k in range(0, LANES, WIDTH)]
        return cgutils.pack_array(builder, [builder.load(place, align=4) for place in places])

    if start == types.none:
        return array.dtype(array, start), generate_plain
    return Lanes(array.dtype)(array, types.int64), generate


@typed_intrinsic
def store(_: Any, array: Any, start: Any, value: Any) -> Any:
    def generate_plain(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _data(context, builder, array, values[0]))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for k, register in enumerate(split(builder, values[2])):
            place = _register_at(context, builder, array, *values[:2], _INDEX(k * WIDTH))
            builder.store(opaque(builder, register), place, align=4)

    if start == types.none:
        return types.none(array, start, array.dtype), generate_plain
    return types.none(array, types.int64, value), generate


@typed_intrinsic
def gather(_: Any, array: Any, indices: Any, start: Any) -> Any:
    """As `load`, of `array[indices]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data, listed = _data(context, builder, array, values[0]), _data(context, builder, indices, values[1])
        if start == types.none:
            return builder.load(builder.gep(data, [builder.load(listed)]))
        registers = [Lanes(array.dtype).register(None)] * REGISTERS
        for k in range(LANES):
            index = builder.load(builder.gep(listed, [builder.add(values[2], _INDEX(k))]))
            value = builder.load(builder.gep(data, [index]))
            registers[k // WIDTH] = builder.insert_element(registers[k // WIDTH], value, WORD(k % WIDTH))
        return cgutils.pack_array(builder, registers)

    if start == types.none:
        return array.dtype(array, indices, start), generate
    return Lanes(array.dtype)(array, indices, types.int64), generate


@typed_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the line of the cache that holds a value of any size, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(
            builder.gep(_data(context, builder, array, values[0]), [values[1]]), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, WORD, WORD, WORD])
        to_read, into_second_level, as_data = WORD(0), WORD(2), WORD(1)
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, to_read, into_second_level, as_data])

    return types.none(array, types.int64), generate


@inline
def gather_vector(columns: Array, indices: Array, start: int | None) -> tuple[Real, Real, Real]:
    return gather(columns[0], indices, start), gather(columns[1], indices, start), gather(columns[2], indices, start)


@inline
def load_vector(columns: Array, start: int | None) -> tuple[Real, Real, Real]:
    return load(columns[0], start), load(columns[1], start), load(columns[2], start)


@inline
def store_vector(columns: Array, start: int | None, vector: tuple[Real, Real, Real]) -> None:
    store(columns[0], start, vector[0])
    store(columns[1], start, vector[1])
    store(columns[2], start, vector[2])


@typed_intrinsic
def pack(_: Any, array: Any, start: Any, lanes: Any, mask: Any) -> Any:
    """Store the chosen lanes one after the other. What follows them is spoiled."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        at = values[1]
        for register, bits in zip(split(builder, values[2]), _mask_bits(builder, values[3]), strict=True):
            packed = _permuted(builder, register, _packing_order(builder, bits))
            builder.store(packed, _register_at(context, builder, array, values[0], at), align=4)
            at = builder.add(at, builder.ctpop(bits))

    return types.none(array, types.int64, lanes, mask), generate


@typed_intrinsic
def count_true(_: Any, mask: Any) -> Any:
    """Of lanes, or of one plain truth value."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if not isinstance(mask, Lanes):
            return builder.zext(values[0], _INDEX)
        total = _INDEX(0)
        for bits in _mask_bits(builder, values[0]):
            total = builder.add(total, builder.ctpop(bits))
        return total

    return types.int64(mask), generate


@typed_intrinsic
def look_up(_: Any, table: Any, index: Any) -> Any:
    """`table[index]`, for a short `padded` table. Lanes pick from its registers, which is quicker than gathering.

    A negative index gives any entry.
    """

    def generate_plain(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = builder.select(builder.icmp_signed("<", values[1], _INDEX(0)), _INDEX(0), values[1])
        return builder.load(builder.gep(_data(context, builder, table, values[0]), [place]))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        indices = split(builder, values[1])

        def picked(start: Any) -> list[Any]:
            entries = builder.load(_register_at(context, builder, table, values[0], start), align=4)
            return [_permuted(builder, entries, order) for order in indices]

        found = [cgutils.alloca_once_value(builder, register) for register in picked(_INDEX(0))]
        length = context.make_array(table)(context, builder, values[0]).nitems
        with cgutils.for_range_slice(builder, _INDEX(WIDTH), length, _INDEX(WIDTH)) as (start, _):
            before = splat(builder, builder.trunc(builder.sub(start, _INDEX(1)), WORD))
            for place, order, register in zip(found, indices, picked(start), strict=True):
                is_here = builder.icmp_signed(">", order, before)
                builder.store(builder.select(is_here, register, builder.load(place)), place)
        return cgutils.pack_array(builder, [builder.load(place) for place in found])

    if isinstance(index, Lanes):
        return Lanes(table.dtype)(table, index), generate
    return table.dtype(table, types.int64), generate_plain
