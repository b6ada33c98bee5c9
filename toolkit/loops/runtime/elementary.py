"""Elementary functions on tiles: an instruction where there is one, a polynomial for exp and log, or the C library."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from toolkit.loops.runtime.values import INT, Arithmetic, Ramp, Value, filled, is_vector, shaped

INSTRUCTIONS = {"sqrt", "floor", "ceil", "trunc", "rint", "pow", "copysign"}
LIBRARY = {"exp", "log", "exp2", "log2", "log10", "expm1", "log1p", "erf", "erfc", "hypot", "atan2"}
LIBRARY |= {"sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"}
LN2_HIGH, LN2_LOW = 0.693359375, -2.121944400546905827679e-4  # the first has few bits, so its multiples are exact
FORMATS = {"float32": (32, 23, 127), "float64": (64, 52, 1023)}  # bits, bits of the fraction, exponent bias


def elementary(on: Arithmetic, name: str, arguments: Sequence[Value]) -> Value:
    first = arguments[0]
    kind = first.kind
    if name == "abs" and not kind.startswith("float"):
        return on.select(on.compare("<", first, on.cast(Ramp([0]), kind)), on.negate(first), first)
    if name == "abs" or name in INSTRUCTIONS:
        instruction = "fabs" if name == "abs" else name
        return on.each(kind, lambda *cells: on.intrinsic(instruction, *cells, flags=on.flags), *arguments)
    if name in ("exp", "log") and not on.exact:
        return on.each(kind, lambda x: (vector_exp if name == "exp" else vector_log)(on, x, kind), first)
    return on.each(kind, lambda *cells: lane_by_lane(on, name + "f" * (kind == "float32"), cells), *arguments)


def lane_by_lane(on: Arithmetic, symbol: str, cells: Sequence[Any]) -> Any:
    result = cells[0]
    if not is_vector(result):
        return on.call(symbol, result.type, *cells)
    for lane in map(INT, range(result.type.count)):
        scalars = [on.builder.extract_element(cell, lane) for cell in cells]
        result = on.builder.insert_element(result, on.call(symbol, scalars[0].type, *scalars), lane)
    return result


def polynomial(on: Arithmetic, x: Any, coefficients: Sequence[float]) -> Any:
    total = filled(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = on.intrinsic("fmuladd", total, x, filled(x, coefficient))
    return total


def vector_exp(on: Arithmetic, x: Any, kind: str) -> Any:
    """exp(x) = 2^n exp(r) with |r| <= ln(2)/2, within 4 units in the last place."""
    b, (bits, fraction, bias) = on.builder, FORMATS[kind]
    for op, limit in ((">", (bias + 2) * math.log(2)), ("<", -(bias + fraction + 2) * math.log(2))):
        x = b.select(b.fcmp_ordered(op, x, filled(x, limit)), filled(x, limit), x)
    shift = filled(x, 1.5 * 2**fraction)  # adding it rounds to an integer, which then sits in the low bits
    shifted = on.intrinsic("fmuladd", x, filled(x, 1 / math.log(2)), shift)
    rounded = b.fsub(shifted, shift)
    for part in (LN2_HIGH, LN2_LOW):
        x = on.intrinsic("fmuladd", rounded, filled(x, -part), x)
    result = polynomial(on, x, [1 / math.factorial(n) for n in range(8 if bits == 32 else 14)])
    integers = shaped(ir.IntType(bits), x)
    n = b.sub(b.bitcast(shifted, integers), b.bitcast(shift, integers))
    half = b.ashr(n, filled(n, 1))
    for power in (half, b.sub(n, half)):  # two factors, so that results overflow and underflow as they should
        result = b.fmul(result, b.bitcast(b.shl(b.add(power, filled(n, bias)), filled(n, fraction)), x.type))
    return result


def vector_log(on: Arithmetic, x: Any, kind: str) -> Any:
    """log(2^n m) = n ln(2) + 2 atanh((m - 1) / (m + 1)) with m near 1, within 4 units in the last place."""
    b, (bits, fraction, bias) = on.builder, FORMATS[kind]
    integers = shaped(ir.IntType(bits), x)
    subnormal = b.fcmp_ordered("<", x, filled(x, 2.0 ** (1 - bias)))
    pattern = b.bitcast(b.select(subnormal, b.fmul(x, filled(x, 2.0**fraction)), x), integers)
    n = b.ashr(b.sub(pattern, b.bitcast(filled(x, math.sqrt(0.5)), integers)), filled(pattern, fraction))
    m = b.bitcast(b.sub(pattern, b.shl(n, filled(n, fraction))), x.type)
    exponent = b.fsub(b.sitofp(n, x.type), b.select(subnormal, filled(x, float(fraction)), filled(x, 0.0)))
    s = b.fdiv(b.fsub(m, filled(x, 1.0)), b.fadd(m, filled(x, 1.0)))
    result = b.fmul(s, polynomial(on, b.fmul(s, s), [2 / (2 * k + 1) for k in range(5 if bits == 32 else 11)]))
    for part in (LN2_LOW, LN2_HIGH):
        result = on.intrinsic("fmuladd", exponent, filled(x, part), result)
    for op, at, special in (("==", math.inf, math.inf), ("==", 0.0, -math.inf), ("<", 0.0, math.nan)):
        result = b.select(b.fcmp_unordered(op, x, filled(x, at)), filled(x, special), result)
    return result
