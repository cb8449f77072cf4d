"""Probes of conversions and float arithmetic: kernels/arithmetic.cl.

A Probe has a topic, a name, the section of the specification that it tests, and its experiment.
Element counts are arbitrary multiples of 48, which every vector width divides.
"""

import re
from functools import partial

import numpy as np

from suite.adapters.rules import rules_for
from suite.backend.interface import Backend
from suite.errors import UnsupportedError
from suite.harness.judge import differs
from suite.harness.probes.experiment import Experiment, Probe, at_every_width, shuffled_and_repeated
from suite.reference.arithmetic import rounded
from suite.reference.layer import Band
from suite.reference.tolerance import flushed, fused, point
from suite.tensor.types import SCALAR_TYPES, Array, code_range

_INTEGERS = ("char", "uchar", "short", "ushort", "int", "uint")
_SHIFT_TYPES = ("char", "ushort", "int", "uint")  # narrow and wide, signed and unsigned
_MODES = {"": np.trunc, "_rte": np.rint, "_rtz": np.trunc, "_rtp": np.ceil, "_rtn": np.floor}
_COUNT = 48 * 256
_experiment = partial(at_every_width, "arithmetic.cl")


def _require(is_offered: bool, what: str) -> None:
    """An embedded-profile device may lack what every other one must have."""
    if not is_offered:
        raise UnsupportedError(f"the device does not promise {what}")


def _around_integers(context: Backend) -> Array:
    """Whole numbers, halves and their neighbours, from tiny (1e-30) to huge (2^126)."""
    # Integer types end at 2^7 to 2^64, and float32 loses its fractions between 2^22 and 2^24.
    centres = [0, 2, 4, 100, *(2.0**bits for bits in (7, 8, 15, 16, 22, 23, 24, 31, 32, 64, 126))]
    x = np.add.outer(centres, np.arange(-2, 2.5, 0.5)).ravel().astype(np.float32)
    above, below = np.nextafter(x, np.float32(np.inf)), np.nextafter(x, np.float32(-np.inf))
    extremes = np.array([1e-30, np.inf] if context.info.has_inf_nan else [1e-30], np.float32)
    x = np.append(flushed(np.concatenate([x, above, below])), extremes)
    return shuffled_and_repeated(np.concatenate([x, -x]))


def _conversions(c_type: str, x_with_sat: Array, x_without_sat: Array) -> dict[str, Array]:
    dtype, results = np.dtype(SCALAR_TYPES[c_type]), {}
    for sat, x in (("_sat", x_with_sat), ("", x_without_sat)):
        for mode, to_integer in _MODES.items():
            clipped = np.clip(np.nan_to_num(to_integer(x).astype(np.float64)), *code_range(dtype))
            results[f"convert_{c_type}{sat}{mode}"] = clipped.astype(dtype)
    return results


def _convert(c_type: str, context: Backend) -> Experiment:
    x, (low, high) = _around_integers(context), code_range(np.dtype(SCALAR_TYPES[c_type]))
    wide = x.astype(np.float64)
    # Without _sat, a value out of range has no specified result, so 1.5 takes its place.
    in_range = np.where((wide >= low) & (wide <= high), x, np.float32(1.5))
    return _experiment("CONVERSIONS", [x, in_range], _conversions(c_type, x, in_range))


def _from_nan(c_type: str, context: Backend) -> Experiment:
    _require(context.info.has_inf_nan, "NaN")
    nans = shuffled_and_repeated(np.array([np.nan, -np.nan], np.float32))
    ones = np.ones_like(nans)  # for conversions without _sat, which leave NaN undefined
    version = tuple(map(int, re.findall(r"\d+", context.info.opencl_version)[:2]))
    results = _conversions(c_type, nans, ones)
    # The mask has the axes of the results: [function, width, element].
    is_saturating = np.array(["_sat" in function for function in results])[:, None, None]
    # OpenCL before 3.1 only recommends that NaN becomes 0, so this band lets _sat give anything.
    any_result = Band("NaN converts to another value than 0", -np.inf, np.inf, is_saturating)

    def describe(returned: Array) -> str:
        values = ", ".join(map(str, np.unique(returned[is_saturating.ravel()])))
        return f"convert_{c_type}_sat turns NaN into {values}"

    permitted = [any_result] if version < (3, 1) else []
    return _experiment("CONVERSIONS", [nans, ones], results, permitted=permitted, describe=describe)


def _rounding(context: Backend) -> Experiment:
    x = _around_integers(context)
    results = {"rint": np.rint(x), "round": rounded(x, "half_away").astype(np.float32)}
    return _experiment("ROUNDING", [x], results)


def _normal_floats(rows: int) -> list[Array]:
    """Rows of random floats of either sign, far from overflow and from the subnormals."""
    rng = np.random.default_rng(rows)
    signs = rng.choice([-1, 1], (rows, _COUNT))
    return list((signs * 2 ** rng.uniform(-20, 20, (rows, _COUNT))).astype(np.float32))


def _division(context: Backend, correctly_rounded: bool = False) -> Experiment:
    _require(context.info.rounds_to_nearest, "rounding to nearest")
    if correctly_rounded and not context.info.exact_divide:
        raise UnsupportedError("the device does not offer correctly rounded division")
    a, b = _normal_floats(2)
    exact = a.astype(np.float64) / b
    ulp = np.ldexp(1.0, np.frexp(exact)[1] - 24)  # float32 has 24 significant bits
    limit = (3 if context.info.embedded_profile else 2.5) * ulp  # the specification's bounds

    def describe(returned: Array) -> str:
        worst, share = np.max(np.abs(returned - exact) / ulp), differs(returned, a / b).mean()
        what = "with the option, x / y" if correctly_rounded else "x / y"
        return f"{what} is inexact for {share:.1%} of operands; worst error {worst:.2f} ulp"

    experiment = partial(_experiment, "DIVISION", [a, b], {"x / y": a / b}, describe=describe)
    if correctly_rounded:
        return experiment("-cl-fp32-correctly-rounded-divide-sqrt")
    return experiment(permitted=[Band("inexact division", exact - limit, exact + limit)])


def _cancelling(context: Backend) -> list[Array]:
    """Operands for a * b + c. In half of them c is -a * b, which shows whether a * b is rounded."""
    _require(context.info.rounds_to_nearest, "rounding to nearest")
    a, b, c = _normal_floats(3)
    return [a, b, np.where(np.arange(_COUNT) % 2, c, -a * b)]


def _fma(context: Backend) -> Experiment:
    a, b, c = _cancelling(context)
    return _experiment("FUSED", [a, b, c], {"fma": fused(a, b, c)})


def _contraction(context: Backend, allowed: bool) -> Experiment:
    a, b, c = _cancelling(context)

    def describe(returned: Array) -> str:
        state = "fused" if differs(returned, a * b + c).any() else "not fused"
        return f"a * b + c is {state} {'by default' if allowed else 'under FP_CONTRACT OFF'}"

    kernel_part = "CONTRACTION" if allowed else "CONTRACTION_OFF"
    permitted = [point("fused multiply-add", fused(a, b, c))] if allowed else []
    results = {"a * b + c": a * b + c}
    return _experiment(kernel_part, [a, b, c], results, permitted=permitted, describe=describe)


def _subnormals(context: Backend) -> Experiment:
    """Every result is exact, so only flushing can change it. A `point` is a band of one value."""
    rng, count = np.random.default_rng(0), 48 * 8
    # a and c lie around 2^-126, below which floats are subnormal. b is a normal power of two.
    a = np.ldexp(rng.integers(1, 64, count), rng.integers(-140, -124, count)).astype(np.float32)
    b = np.ldexp(1.0, rng.integers(-6, 4, count)).astype(np.float32)
    c = np.ldexp(rng.integers(-63, 64, count), -134).astype(np.float32)

    def compute(a: Array, c: Array) -> dict[str, Array]:
        return {"x * y": a * b, "x + y": a + c, "fma": fused(a, b, c)}

    results, permitted = compute(a, c), []
    if rules_for(context.info).flushes_float32:
        for first, second in ((a, c), (flushed(a), c), (a, flushed(c)), (flushed(a), flushed(c))):
            values = np.stack(list(compute(first, second).values()))[:, None]  # for every width
            permitted += [point("flushed subnormals", y) for y in (values, flushed(values))]

    def describe(returned: Array) -> str:
        pairs = zip(results.items(), returned, strict=True)
        flushing = [name for (name, right), got in pairs if differs(got, right).any()]
        kept = [name for name in results if name not in flushing]
        parts = (("flushed by", flushing), ("kept by", kept))
        claim = "keeps" if context.info.keeps_subnormals else "may flush"
        found = "; ".join(f"{verb} {', '.join(names)}" for verb, names in parts if names)
        return f"{found} (the device reports that it {claim} them)"

    return _experiment("SUBNORMALS", [a, b, c], results, permitted=permitted, describe=describe)


def _extremes(context: Backend) -> Experiment:
    _require(context.info.has_inf_nan, "NaN")
    pool = [np.nan, np.inf, -np.inf, 0, -0.0, 1.5, -1.5, 300, -300, 3e38, -3e38, 1e-30]
    a, b = map(shuffled_and_repeated, np.array(np.meshgrid(pool, pool), np.float32).reshape(2, -1))
    c = np.full_like(a, 127)
    results = {"fmin": np.fmin(a, b), "fmax": np.fmax(a, b), "clamp": np.fmin(np.fmax(a, -c), c)}
    return _experiment("EXTREMES", [a, b, c], results)


def _comparisons(context: Backend) -> Experiment:
    a, b, c = np.random.default_rng(0).integers(-9, 9, (3, 48 * 4), np.int32)
    return _experiment("COMPARISONS", [a, b, c], {"a < b ? c + 1 : c": c + (a < b)})


def _shifts(c_type: str, context: Backend) -> Experiment:
    dtype, rng, count = np.dtype(SCALAR_TYPES[c_type]), np.random.default_rng(0), 48 * 32
    bits = 8 * dtype.itemsize
    a = rng.integers(*code_range(dtype), count, dtype, endpoint=True)
    # Only 32-bit types get distances that wrap: a narrow scalar is promoted, unlike its vectors.
    b = rng.integers(0, 2 * bits if bits == 32 else bits, count).astype(dtype)
    return _experiment("SHIFTS", [a, b], {"<<": a << (b % bits), ">>": a >> (b % bits)})


_SAT_SECTION = "Out-of-Range Behavior and Saturated Conversions"
_ULP_SECTION = "Relative Error as ULPs"
_PRAGMA_SECTION = "Floating-point Macros and Pragmas"
_exact_division = partial(_division, correctly_rounded=True)

PROBES = [
    *(Probe("conversions", name, _SAT_SECTION, partial(_convert, name)) for name in _INTEGERS),
    *(Probe("nan_conversions", name, _SAT_SECTION, partial(_from_nan, name)) for name in _INTEGERS),
    Probe("rounding", "rint_round", "Math Functions", _rounding),
    Probe("division", "plain", _ULP_SECTION, _division),
    Probe("exact_division", "option", "Math Intrinsics Options", _exact_division),
    Probe("fma", "rounded_once", _ULP_SECTION, _fma),
    Probe("contraction", "default", _PRAGMA_SECTION, partial(_contraction, allowed=True)),
    Probe("contraction", "off", _PRAGMA_SECTION, partial(_contraction, allowed=False)),
    Probe("subnormals", "float32", "Edge Case Behavior in Flush to Zero Mode", _subnormals),
    Probe("comparisons", "select", "Ternary Selection Operator", _comparisons),
    Probe("extremes", "fmin_fmax_clamp", "Math Functions; Common Functions", _extremes),
    *(Probe("shifts", name, "Shift Operators", partial(_shifts, name)) for name in _SHIFT_TYPES),
]
