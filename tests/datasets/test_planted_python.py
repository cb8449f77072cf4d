"""Faults planted in a Python implementation must fail the quick tier; legal variants must not."""

import pytest
from helpers import records
from planted import PLAIN_LAYERS, WRAPPER, WRAPPERS, likely_first, plain_cases

# Right as it stands. Each fault replaces a piece of this text.
RIGHT = """
import numpy as np
f4 = np.float32
def wide(x): return np.asarray(x).astype(f4)
def divide(a, b): return a / b
def keep(x): return x
def flush(x): return np.where(abs(x) < f4(2.0**-126), f4(0), x)
def half(x): return np.asarray(x).astype("f2").astype(f4)
def away(v): return np.trunc(v + np.copysign(f4(0.49999997), v))
ROUND = {"half_even": np.rint, "half_away": away, "toward_zero": np.trunc}
def along(p, x, axis):
    p = np.asarray(p, f4)
    return p if axis is None else p.reshape([-1] + [1] * (x.ndim - 1 - axis % x.ndim))
def quantize(x, scale, zero_point, dtype, *, axis=None, rounding="half_even"):
    s, z = along(scale, x, axis), along(zero_point, x, axis)
    v = np.nan_to_num(divide(keep(wide(x)), keep(s)))
    codes = ROUND[rounding](v) + z
    return np.clip(codes, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
def dequantize(q, scale, zero_point, dtype="float32", *, axis=None):
    s, z = along(scale, q, axis), along(zero_point, q, axis)
    return keep((wide(q) - z) * keep(s)).astype(dtype)
def requantize(q, s1, z1, s2, z2, dtype, *, rounding="half_even"):
    return quantize(dequantize(q, s1, z1), s2, z2, dtype, rounding=rounding)
def extreme(pick, start, rows):
    skipped = np.isnan(rows)
    return np.where(skipped.all(-1), f4(0), pick(np.where(skipped, f4(start), rows), axis=-1))
def min_max(x):
    blocks = keep(x).reshape(*x.shape[:-3], int(np.prod(x.shape[-3:])))
    low, high = extreme(np.min, np.inf, blocks), extreme(np.max, -np.inf, blocks)
    return np.stack([low, high], -1)
def ends(pairs): return keep(pairs[..., 0, None, None, None]), keep(pairs[..., 1, None, None, None])
def range_quantize(x):
    pairs = min_max(x)
    low, high = ends(pairs)
    bins = np.nan_to_num(divide(keep(keep(x) - low), keep(high - low)) * 256)
    return np.clip(np.trunc(bins), 0, 255).astype("u1"), pairs
def range_dequantize(q, pairs):
    low, high = ends(pairs)
    step = keep(divide(keep(high - low), f4(255)))
    return keep(wide(q) * step + low)
def scale_factor_symm8(x):
    return keep(divide(extreme(np.max, 0, abs(keep(wide(x)))), f4(127)))
def quantize_symm8(x):
    scales = np.asarray(scale_factor_symm8(x))
    v = np.nan_to_num(divide(keep(wide(x)), scales[..., None]))
    return np.clip(np.rint(v), -127, 127).astype("i1"), scales
"""
CODES = "codes = ROUND[rounding](v) + z"
QUOTIENT = "divide(keep(wide(x)), keep(s))"
PRODUCT = "(wide(q) - z) * keep(s)"
CHAINED = "quantize(dequantize(q, s1, z1), s2, z2, dtype, rounding=rounding)"
AXIS = "axis % x.ndim"
BOUNDS = "np.clip(codes, np.iinfo(dtype).min, np.iinfo(dtype).max)"
RANGE = "    return np.stack([low, high], -1)"

# layer, the right text, the wrong text, and a word of the diagnosis
FAULTS = [
    ("quantize", '"half_even": np.rint', '"half_even": away', "ties away"),
    ("quantize", '"half_even": np.rint', '"half_even": np.trunc', "truncation"),
    ("quantize", "f4(0.49999997)", "f4(0.5)", "adding 0.5"),
    ("quantize", CODES, "codes = ROUND[rounding](v + z)", "zero point before rounding"),
    ("quantize", BOUNDS, "np.clip(codes, -2e9, 2e9).astype('i8')", "wrap-around"),
    ("quantize", BOUNDS, BOUNDS.replace("codes", "np.where(codes > 2**31, -1e9, codes)"), "int32"),
    ("quantize", BOUNDS, BOUNDS.replace(".min", ".min + 1"), "wrong values: scattered"),
    ("quantize", QUOTIENT, "half(half(x) / half(s))", "half-precision"),
    ("quantize", QUOTIENT, "wide(x / s.astype(x.dtype))", "half-precision division"),
    ("quantize", QUOTIENT, "wide(x) / f4('%.6f' % s.flat[0])", "lost digits"),
    ("quantize", QUOTIENT, "wide(x) / (f4('%.6g' % s) if axis is None else s)", "lost digits"),
    ("quantize", QUOTIENT, "wide(x) * (abs(wide(x)) >= 2**-14 * (x.dtype == 'f2')) / s", "flushed float16 subnormals"),
    ("quantize", QUOTIENT, "wide(x) / np.maximum(s, f4(1e-8))", "wrong values: scattered"),
    ("quantize", QUOTIENT, "wide(x) / s * f4(1 + 2e-6 * (np.frexp(s)[0] != 0.5))", "wrong values: scattered"),
    ("quantize", AXIS, "x.shape.index(x.shape[axis])", "wrong values: everywhere"),
    ("quantize", AXIS, "max(axis, 0)", "wrong values: everywhere"),
    ("dequantize", PRODUCT, "wide(q - z.astype(q.dtype)) * s", "wrap-around"),
    ("dequantize", PRODUCT, "wide(q) * s - z * s", "q and z apart"),
    ("dequantize", PRODUCT, "(wide(q) - z) * half(s)", "lost digits"),
    ("dequantize", PRODUCT, "(q - z.astype('f8')) * s.astype('f8') * (1 + 1e-7)", "wrong values: everywhere"),
    ("dequantize", PRODUCT, "wide((wide(q) - z).astype('i4').astype('i2')) * s", "wrap-around in q - z"),
    ("dequantize", AXIS, "x.shape.index(x.shape[axis])", "wrong values: everywhere"),
    ("requantize", CHAINED, "quantize(wide(q) * (r := f4(s1) / f4(s2)) + (z2 - z1 * r), 1, 0, dtype, rounding=rounding)", "folded"),
    ("requantize", CHAINED, "quantize(np.rint(wide(q) * f4(s1 / s2)) + (z2 - int(z1 * s1 / s2)), 1, 0, dtype)", "folded"),
    ("requantize", CHAINED, "np.clip(np.rint(wide(q) / (f4(s2) / f4(s1))).astype('f8').clip(-2**31, 2**31 - 1).astype('i4') + (np.int32(z2) - (z1 * f4(s1) / f4(s2)).astype('i4')), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)", "one offset, and no saturation"),
    ("requantize", CHAINED, f"q.astype(dtype) if s1 == s2 else {CHAINED}", "wrong values: everywhere"),
    ("requantize", "dequantize(q, s1, z1)", "dequantize(q, s1, z1, 'f2')", "kept in float16"),
    ("requantize", "dtype, rounding=rounding)", "dtype)", "ties to even"),
    ("min_max", RANGE, "    return np.stack([low, np.maximum(high, 0)], -1)", "starts from zero"),
    ("min_max", RANGE, "    return np.stack([np.minimum(low, f4(3e38)), high], -1)", "wrong values"),
    ("min_max", "keep(x).reshape(*x.shape[:-3], int(np.prod(x.shape[-3:])))", "x[..., ::8].reshape(*x.shape[:-3], -1)", "every eighth"),
    ("min_max", "np.isnan(rows)\n", "np.isnan(rows) | np.isinf(rows)\n", "wrong values"),
    ("min_max", "np.isnan(rows)\n", "np.isnan(rows) | (np.arange(rows.shape[-1]) == 4096)\n", "inputs are lost"),
    ("min_max", "np.isnan(rows)\n", "np.isnan(rows) | (np.arange(rows.shape[-1]) >= 1 << 24)\n", "wrong values"),
    ("min_max", "skipped.all(-1), f4(0)", "skipped.any(-1), f4(0)", "a NaN makes the reduction lose other elements"),
    ("range_quantize", "    low, high = ends(pairs)\n    bins", "    pairs[pairs[..., 0] == pairs[..., 1]] = 0, 1\n    low, high = ends(pairs)\n    bins", "(0, 1)"),
    ("range_quantize", "* 256)", "* 255)", "255 bins"),
    ("range_quantize", "np.trunc(bins)", "np.rint(bins)", "rounded"),
    ("range_quantize", "np.trunc(bins), 0, 255)", "np.trunc(bins), 0, 256).astype('i4')", "wrap"),
    ("range_quantize", "keep(high - low)) * 256", "high - low + f4(1e-12)) * 256", "wrong values: scattered"),
    ("range_dequantize", "f4(255)", "f4(256)", "256 steps"),
    ("range_dequantize", "wide(q) * step", "wide(q.view('i1')) * step", "signed"),
    ("range_dequantize", "wide(q) * step", "wide(q) * step * f4(1 + 2e-6)", "wrong values: scattered"),
    ("scale_factor_symm8", "f4(127)", "f4(128)", "128"),
    ("scale_factor_symm8", "abs(keep(wide(x)))", "np.maximum(wide(x), 0)", "largest magnitude"),
    ("scale_factor_symm8", "abs(keep(wide(x)))", "np.maximum(abs(wide(x)), f4(1e-10))", "wrong values"),
    ("scale_factor_symm8", "abs(keep(wide(x)))", "abs(half(x))", "wrong values"),
    ("quantize_symm8", "np.rint(v), -127", "away(v), -127", "ties away"),
    ("quantize_symm8", "-127, 127", "-126, 127", "wrong values: scattered"),
    ("quantize_symm8", "divide(keep(wide(x)), scales[..., None])", "wide(x) * (1 / scales[..., None])", "reciprocal"),
]  # fmt: skip

LEGAL = {
    "reciprocal": ("return a / b", "return np.where((abs(b) > 2e-38) & (abs(b) < 8e37), a * (1 / b), a / b)"),
    "flushed subnormals": ("def keep(x): return x", "def keep(x): return flush(x)"),
    "fused multiply-add": ("keep(wide(q) * step + low)", "(q * step.astype('f8') + low).astype(f4)"),
    "ratio of scales first": ("dequantize(q, s1, z1), s2,", "(wide(q) - z1) * (f4(s1) / f4(s2)), 1,"),
    "256 over the range": ("divide(keep(keep(x) - low), keep(high - low)) * 256", "(x - low) * (256 / (high - low))"),
    "NaN spreads": ("skipped = np.isnan(rows)", "skipped = np.zeros(rows.shape, bool)"),
    "unit scale for zeros": ("    v = np.nan_to_num(divide(keep(wide(x)), scales", "    scales[(x == 0).all(-1)] = 1\n    v = np.nan_to_num(divide(keep(wide(x)), scales"),
}  # fmt: skip
TOUCHED = {
    "reciprocal": set(PLAIN_LAYERS) - {"dequantize", "min_max"},
    # With a normal scale, whole numbers never dequantize to a subnormal.
    "flushed subnormals": set(PLAIN_LAYERS) - {"dequantize", "requantize"},
    "fused multiply-add": {"range_dequantize"},
    "ratio of scales first": {"requantize"},
    "256 over the range": {"range_quantize"},
    "NaN spreads": {"min_max", "range_quantize", "scale_factor_symm8", "quantize_symm8"},
    "unit scale for zeros": {"quantize_symm8"},
}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def written(folder, right="", wrong="", more=""):
    assert right in RIGHT
    (path := folder / "planted.py").write_text(RIGHT.replace(right, wrong) + more)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("layer", PLAIN_LAYERS)
def test_the_unchanged_text_is_exact(context, tmp_path, layer):
    found = records(context, written(tmp_path), plain_cases(layer))
    assert {record.verdict for record in found} == {"exact"}


@pytest.mark.slow
@pytest.mark.parametrize(("layer", "right", "wrong", "word"), FAULTS)
def test_fault_fails(context, tmp_path, layer, right, wrong, word):
    found = records(context, written(tmp_path, right, wrong), plain_cases(layer))
    failures = (record for record in found if record.verdict == "fail" and record.mismatches)
    assert any(word in " ".join(record.causes) for record in failures)


@pytest.mark.slow
@pytest.mark.parametrize("fault", WRAPPERS)
@pytest.mark.parametrize("layer", PLAIN_LAYERS)
def test_fault_of_any_layer_fails(context, tmp_path, layer, fault):
    path = written(tmp_path, more=WRAPPER.format(layer=layer, fault=WRAPPERS[fault]))
    found = records(context, path, likely_first(plain_cases(layer), fault))
    failure = next(record for record in found if record.verdict == "fail")
    assert failure.mismatches or failure.causes == ("changed its input",), failure.detail


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variant", "layer"), [(name, layer) for name in LEGAL for layer in sorted(TOUCHED[name])]
)
def test_legal_variant_is_permitted(context, tmp_path, variant, layer):
    found = list(records(context, written(tmp_path, *LEGAL[variant]), plain_cases(layer)))
    assert [(each.case, each.detail) for each in found if each.verdict == "fail"] == []
    assert any(each.verdict == "permitted" and each.causes for each in found)
