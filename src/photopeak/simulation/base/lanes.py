"""A Numba type that holds one number for each of several photons, in the processor's vector registers.

Operators and the functions below take lanes and plain numbers alike. So physics that chooses with `where` instead of
`if` is written once, for a CPU's lanes and for a GPU's thread. Every operation is IEEE's, and gives the same bits at
any width. A plain number that meets lanes takes their type.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# What annotations call a value that is either a plain number or lanes of them.
Real: TypeAlias = Any
Whole: TypeAlias = Any
Mask: TypeAlias = Any

FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
WIDTH = 16 if "+avx512f" in FEATURES else 8  # lanes in a register
REGISTERS = 2  # side by side, so that the processor has work while it waits for a result
LANES = WIDTH * REGISTERS

WORD = ir.IntType(32)
_ELEMENTS = {types.float32: ir.FloatType(), types.int32: WORD, types.uint32: WORD, types.boolean: ir.IntType(1)}


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.register = dtype, ir.VectorType(_ELEMENTS[dtype], WIDTH)
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.ArrayType(lanes.register, REGISTERS))


def splat(builder: Any, value: Any) -> Any:
    """A register full of one value."""
    empty = ir.VectorType(value.type, WIDTH)(None)
    return builder.shuffle_vector(
        builder.insert_element(empty, value, WORD(0)), empty, ir.VectorType(WORD, WIDTH)(None)
    )


def split(builder: Any, lanes: Any) -> list[Any]:
    return [builder.extract_value(lanes, k) for k in range(REGISTERS)]


def opaque(builder: Any, register: Any) -> Any:
    """The same register, at no cost, but LLVM cannot see where it came from.

    That stops two rewrites which are slow in AVX2: narrowing masks, and masking a store that keeps some old values.
    """
    if WIDTH != 8 or "+avx2" not in FEATURES:
        return register
    same = builder.asm(ir.FunctionType(register.type, [register.type]), "", "=x,0", [register], side_effect=False)
    same.attributes.add("readnone")
    return same


def _element(*kinds: Any) -> Any:
    """What these are computed in: the lanes' own type, or else the widest float, or else a 32-bit integer."""
    for kind in kinds:
        if isinstance(kind, Lanes):
            return kind.dtype
    floats = [kind for kind in kinds if isinstance(kind, types.Float)]
    return max(floats) if floats else types.boolean if isinstance(kinds[0], types.Boolean) else types.int32


def _lanewise(operation: Callable[..., Any], result: Any, kinds: tuple[Any, ...], elements: list[Any]) -> Any:
    """The signature and the code of an operation on registers, whose plain arguments are first cast to `elements`."""
    has_lanes = any(isinstance(kind, Lanes) for kind in kinds)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = []
        for value, kind, element in zip(values, signature.args, elements, strict=True):
            if isinstance(kind, Lanes):
                operands.append(split(builder, value))
            else:
                plain = context.cast(builder, value, kind, element)
                operands.append([splat(builder, plain)] * REGISTERS if has_lanes else [plain])
        results = [operation(builder, *registers) for registers in zip(*operands, strict=True)]
        return cgutils.pack_array(builder, results) if has_lanes else results[0]

    return (Lanes(result) if has_lanes else result)(*kinds), generate


def _shaped(element: Any, like: Any) -> Any:
    return ir.VectorType(element, WIDTH) if isinstance(like.type, ir.VectorType) else element


def _llvm_function(name: str) -> Callable[..., Any]:
    def call(builder: Any, *values: Any) -> Any:
        kind = values[0].type
        suffix = f"v{WIDTH}f32" if isinstance(kind, ir.VectorType) else kind.intrinsic_name
        signature = ir.FunctionType(kind, [kind] * len(values))
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), values)

    return call


def _define(function: Any, operands: int, instruction: Callable[[Any], Any], result: Any = None) -> None:
    """Teach Numba an operator. `instruction` gives the operation for an element's type."""

    def resolve(*kinds: Any) -> Any:
        element = _element(*kinds)
        return _lanewise(instruction(element), result or element, kinds, [element] * operands)

    def result_type(*kinds: Any) -> Any:
        elements = {kind.dtype for kind in kinds if isinstance(kind, Lanes)}
        return resolve(*kinds)[0].return_type if len(elements) == 1 else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return resolve(*signature.args)[1](context, builder, signature, values)

    type_callable(function)(lambda _: (lambda a: result_type(a)) if operands == 1 else lambda a, b: result_type(a, b))
    pairs = [(Lanes, Lanes), *(p for plain in (types.Number, types.Boolean) for p in ((Lanes, plain), (plain, Lanes)))]
    for kinds in [(Lanes,)] if operands == 1 else pairs:
        lower_builtin(function, *kinds)(generate)


def _by_type(for_floats: str, signed: str, unsigned: str = "") -> Callable[[Any], Any]:
    names = {types.float32: for_floats, types.uint32: unsigned or signed}
    return lambda element: getattr(ir.IRBuilder, names.get(element, signed))


def _logic(name: str) -> Callable[[Any], Any]:
    instruction, words = getattr(ir.IRBuilder, name), ir.VectorType(WORD, WIDTH)

    def on_masks(builder: Any, *masks: Any) -> Any:
        combined = instruction(builder, *(opaque(builder, builder.sext(mask, words)) for mask in masks))
        return builder.icmp_signed("<", combined, words(None))

    return lambda element: on_masks if element == types.boolean else instruction


def _comparison(sign: str) -> Callable[[Any], Any]:
    compare = _by_type("fcmp_ordered", "icmp_signed", "icmp_unsigned")
    return lambda element: lambda builder, a, b: compare(element)(builder, sign, a, b)


for _name, _instructions in {
    "add": ("fadd", "add"),
    "sub": ("fsub", "sub"),
    "mul": ("fmul", "mul"),
    "truediv": ("fdiv", ""),
    "lshift": ("", "shl"),
    "rshift": ("", "ashr", "lshr"),
}.items():
    _define(getattr(operator, f"__{_name}__"), 2, _by_type(*_instructions))
    _define(getattr(operator, f"__i{_name}__"), 2, _by_type(*_instructions))
for _name, _instruction in {"and": "and_", "or": "or_", "xor": "xor"}.items():
    _define(getattr(operator, f"__{_name}__"), 2, _logic(_instruction))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define(getattr(operator, _name), 2, _comparison(_sign), types.boolean)
_define(operator.neg, 1, _by_type("fneg", "neg"))
_define(abs, 1, lambda _: _llvm_function("fabs"))


def typed_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's `intrinsic`, in a form that the type checker can follow."""
    return intrinsic(definition)


@typed_intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    element = _element(chosen, otherwise)
    return _lanewise(ir.IRBuilder.select, element, (mask, chosen, otherwise), [types.boolean, element, element])


@typed_intrinsic
def spread(_: Any, value: Any, like: Any) -> Any:
    """A plain value, in as many lanes as `like` has."""
    element = _element(value)
    return _lanewise(lambda builder, a, b: a, element, (value, like), [element, _element(like)])


@typed_intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c, rounded once. A compiler left to fuse the two would do so differently for each processor."""
    element = _element(a, b, c)
    return _lanewise(_llvm_function("fma"), element, (a, b, c), [element] * 3)


@typed_intrinsic
def square_root(_: Any, x: Any) -> Any:
    return _lanewise(_llvm_function("sqrt"), types.float32, (x,), [types.float32])


@typed_intrinsic
def floor(_: Any, x: Any) -> Any:
    return _lanewise(_llvm_function("floor"), types.float32, (x,), [types.float32])


def _conversion(instruction: str, source: Any, target: Any) -> Callable[..., Any]:
    def convert(builder: Any, value: Any) -> Any:
        return getattr(builder, instruction)(value, _shaped(_ELEMENTS[target], value))

    return typed_intrinsic(lambda _, x: _lanewise(convert, target, (x,), [source]))


as_float = _conversion("sitofp", types.int32, types.float32)
as_int = _conversion("fptosi", types.float32, types.int32)  # towards zero
bits_of = _conversion("bitcast", types.float32, types.int32)
from_bits = _conversion("bitcast", types.int32, types.float32)
word = _conversion("bitcast", types.uint32, types.uint32)  # the low 32 bits, since Numba widens a plain sum to 64
