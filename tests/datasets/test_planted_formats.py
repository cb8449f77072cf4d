"""Faults in narrow types, blocks, GGUF and the layers built on them must fail the quick tier."""

import pytest
from helpers import records
from planted import WRAPPER, WRAPPERS, cases_of_formats, likely_first

# Right as it stands. Each fault replaces a piece of this text.
RIGHT = """
import ml_dtypes as ml, numpy as np
f4 = np.float32
def keep(x): return x
def flush(x): return np.where(abs(x) < f4(2.0**-126), f4(0), x)
def wide(x): return keep(np.asarray(x).astype(f4))
def divide(a, b): return a / b
def add_product(a, b, c): return keep(a * b) + c
def half(x): return np.asarray(x).astype("f2").astype(f4)
def away(v): return np.trunc(v + np.copysign(f4(0.49999997), v))
def skip(x): return np.where(np.isnan(x), f4(0), x)
def pairs_swapped(q):
    flat = q.ravel().copy()
    even = flat[: q.size // 2 * 2].reshape(-1, 2)
    even[...] = even[:, ::-1].copy()
    return flat.reshape(q.shape)
def rows_padded(q):
    if q.ndim < 2 or q.shape[-1] % 2 == 0: return q
    return np.concatenate([q, np.zeros_like(q[..., :1])], -1).ravel()[: q.size].reshape(q.shape)

def along(p, x, axis, size):
    p = np.asarray(p).astype(f4)
    if axis is None: return p
    if size is None: return p.reshape([-1] + [1] * (x.ndim - 1 - axis % x.ndim))
    block = np.arange(x.shape[axis]) // size
    return p.take(block, axis)
def quantize(x, scale, zero_point, dtype, *, axis=None, block_size=None, rounding="half_even"):
    s, z = along(scale, x, axis, block_size), along(zero_point, x, axis, block_size)
    v = divide(wide(x), s)
    if dtype.startswith("float"):
        top = f4(ml.finfo(dtype).max)
        return np.clip(skip(v) if "4_" in dtype else v, -top, top).astype(dtype)
    whole = {"half_even": np.rint, "half_away": away, "toward_zero": np.trunc}[rounding](skip(v))
    q = np.clip(whole + z, ml.iinfo(dtype).min, ml.iinfo(dtype).max).astype("i4").astype(dtype)
    return np.asarray(q)
def dequantize(q, scale, zero_point, dtype, *, axis=None, block_size=None):
    s, z = along(scale, q, axis, block_size), along(zero_point, q, axis, block_size)
    codes = q.astype(f4)
    return keep((codes - z) * s).astype(dtype)

def dynamic_quantize(x):
    x = wide(x)
    low, high = np.minimum(skip(x).min(), 0), np.maximum(skip(x).max(), 0)
    s = f4(1) if low == high else f4(keep(divide(high - low, f4(255))))
    z = np.clip(np.rint(skip(divide(-low, s))), 0, 255)
    return np.clip(np.rint(skip(divide(x, s))) + z, 0, 255).astype("u1"), s, z.astype("u1")

def hybrid_fully_connected(x, weights, weight_scale, bias=None):
    s = keep(divide(abs(skip(wide(x))).max(-1, keepdims=True), f4(127)))
    q = np.clip(np.rint(skip(divide(wide(x), s))), -127, 127).astype("i4")
    sums = q @ weights.T
    return add_product(sums.astype(f4), keep(s * f4(weight_scale)), f4(0) if bias is None else bias)

FLOAT4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], f4)
def inverse(d): return np.where(d == 0, f4(0), 1 / d)
def quantize_gguf(x, format):
    b = wide(x).reshape(-1, 32)
    peak = np.take_along_axis(b, abs(b).argmax(1)[:, None], 1)
    broken = ~np.isfinite(peak)
    b = np.where(broken | (abs(peak) < 2.0**-120), f4(0), b)
    if format == "mxfp4":
        log = np.floor(np.log2(abs(peak).astype("f8")).astype(f4))
        head = np.where(broken, 255, np.where(abs(peak) < 2.0**-120, 0, log + 125)).astype("u1")
        errors = abs((2.0 ** (head - 128.0)).astype(f4)[..., None] * FLOAT4 - b[..., None])
        q = np.where(b == 0, 0, errors.argmin(-1)).astype("u1")
    else:
        d = divide(abs(peak), f4(127)) if format == "q8_0" else peak / -8
        head = np.where(broken, f4("nan"), d).astype("f2").view("u1")
        factor = np.where(b == 0, f4(0), inverse(d))
        if format == "q8_0": q = away(b * factor).astype("i1").view("u1")
        else: q = np.minimum(add_product(b, factor, f4(8.5)).astype("u1"), 15)
    if format != "q8_0": q = q[:, :16] | q[:, 16:] << 4
    data = np.hstack([head, q])
    return data.reshape(*x.shape[:-1], x.shape[-1] // 32 * data.shape[1])
def scale_at(b, i): return b[:, i : i + 2].copy().view("f2").astype(f4)
def split(b): return np.concatenate([b & 15, b >> 4], -1)
def fifth(b): return (b.copy().view("u4") >> np.arange(32) & 1).astype("u1") * 16
LEVELS = f4([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
def dequantize_gguf(data, format):
    size = {"q8_0": 34, "q4_0": 18, "mxfp4": 17, "q4_k": 144, "q6_k": 210, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q5_k": 176, "iq4_nl": 18, "iq4_xs": 136, "q2_k": 84, "q3_k": 110, "q1_0": 18, "nvfp4": 36}[format]
    b = data.reshape(-1, size)
    if format == "q8_0": x = scale_at(b, 0) * b[:, 2:].view("i1")
    if format == "q4_0": x = scale_at(b, 0) * (split(b[:, 2:]) - f4(8))
    if format == "mxfp4": x = keep((2.0 ** (b[:, :1] - 128.0)).astype(f4) * FLOAT4[split(b[:, 1:])])
    if format == "q4_1": x = scale_at(b, 0) * split(b[:, 4:]) + scale_at(b, 2)
    if format == "q5_0": x = scale_at(b, 0) * (split(b[:, 6:]) + fifth(b[:, 2:6]) - f4(16))
    if format == "q5_1": x = scale_at(b, 0) * (split(b[:, 8:]) + fifth(b[:, 4:8])) + scale_at(b, 2)
    if format == "iq4_nl": x = scale_at(b, 0) * LEVELS[split(b[:, 2:])]
    if format == "iq4_xs":
        g = np.arange(8)
        factors = (b[:, 4 + g // 2] >> g % 2 * 4 & 15) + (b[:, 2 + g // 4] >> g % 4 * 2 & 3) * 16 - 32
        x = (scale_at(b, 0) * f4(factors)).repeat(32, 1) * LEVELS[split(b[:, 8:].reshape(-1, 8, 16))].reshape(-1, 256)
    if format in ("q4_k", "q5_k"):
        factors = np.hstack([b[:, 4:8] & 63, b[:, 12:16] & 15 | b[:, 4:8] >> 6 << 4])
        minima = np.hstack([b[:, 8:12] & 63, b[:, 12:16] >> 4 | b[:, 8:12] >> 6 << 4])
        q = split(b[:, -128:].reshape(-1, 4, 32)).reshape(-1, 256)
        if format == "q5_k": q += np.hstack([b[:, 16:48] >> g & 1 for g in range(8)]) * 16
        x = (scale_at(b, 0) * factors).repeat(32, 1) * q - (scale_at(b, 2) * minima).repeat(32, 1)
    if format == "q1_0": x = scale_at(b, 0) * (np.unpackbits(b[:, 2:], axis=1, bitorder="little") * f4(2) - 1)
    if format == "nvfp4":
        e, m = b[:, :4] >> 3 & 15, b[:, :4] & 7
        d = np.where(e == 0, m / 1024, (1 + m / 8) * 2.0 ** (e - 8.0)) * (b[:, :4] != 127)
        x = f4(d).repeat(16, 1) * FLOAT4[split(b[:, 4:].reshape(-1, 4, 8))].reshape(-1, 64)
    if format in ("q2_k", "q3_k"):
        i, g = np.arange(256), np.arange(16)
        q = b[:, (16 if format == "q2_k" else 32) + i // 128 * 32 + i % 32] >> i // 32 % 4 * 2 & 3
    if format == "q2_k": x = (scale_at(b, 80) * (b[:, :16] & 15)).repeat(16, 1) * f4(q) - (scale_at(b, 82) * (b[:, :16] >> 4)).repeat(16, 1)
    if format == "q3_k":
        six = (b[:, 96 + g % 8] >> g // 8 * 4 & 15) + (b[:, 104 + g % 4] >> g // 4 * 2 & 3) * 16
        x = (scale_at(b, 108) * f4(six - 32)).repeat(16, 1) * f4(q - 4 * (b[:, i % 32] >> i // 32 & 1 == 0))
    if format == "q6_k":
        i = np.arange(256)
        low = b[:, i // 128 * 64 + i % 64] >> (i // 64 % 2 * 4) & 15
        high = b[:, 128 + i // 128 * 32 + i % 32] >> (i // 32 % 4 * 2) & 3
        x = (scale_at(b, 208) * b[:, 192:208].view("i1")).repeat(16, 1) * (low + 16 * high - 32).astype(f4)
    return x.reshape(*data.shape[:-1], data.shape[-1] // size * x.shape[1])
"""
LAYERS = ["quantize", "dequantize", "dynamic_quantize", "hybrid_fully_connected", "quantize_gguf", "dequantize_gguf"]  # fmt: skip
CLIPPED = 'np.clip(skip(v) if "4_" in dtype else v, -top, top)'
CODES = "codes = q.astype(f4)"
BLOCK = "block = np.arange(x.shape[axis]) // size"
SUMS = "sums = q @ weights.T"
PEAK = "abs(b).argmax(1)[:, None]"
HALF = 'np.where(broken, f4("nan"), d).astype("f2")'

# the cases to search, the right text, the wrong text, and a word of the diagnosis
FAULTS = [
    *((f"quantize-*-{each}-*", "return np.asarray(q)", "return pairs_swapped(np.asarray(q))", "high bits first") for each in ("int4", "uint4")),
    *((f"quantize-*-{each}-*", '"half_even": np.rint', '"half_even": away', "ties away") for each in ("int4", "uint4", "int2", "uint2")),
    *((f"quantize-*-{each}-*", "ml.iinfo(dtype).min, ml.iinfo(dtype).max", "-2e9, 2e9", "wrap-around") for each in ("int4", "uint2")),
    ("quantize-*-int4-*", "return np.asarray(q)", "return rows_padded(np.asarray(q))", "each row starts a new byte"),
    ("quantize-*-int4-*", "return np.asarray(q)", "q = np.array(q); q.reshape(-1)[q.size // 2 * 2 :] = 0; return q", "only the tail"),
    ("quantize-*-int2-*", "ml.iinfo(dtype).min,", "-ml.iinfo(dtype).max,", "wrong values: scattered"),
    *((f"quantize-*-{each}-*", CLIPPED, "v", "no saturation") for each in ("float8_e4m3fn", "float8_e5m2")),
    ("quantize-*-float8_e5m2-*", CLIPPED, f"np.where(np.isinf(v), v, {CLIPPED})", "infinity is not saturated"),
    *((f"quantize-*-{each}-*", CLIPPED, f"half({CLIPPED})", "rounded twice") for each in ("float8_e4m3fn", "float8_e5m2", "float4_e2m1fn")),
    *((f"quantize-*-{each}-*", CLIPPED, f"({CLIPPED} * f4(1 + 2**-23))", "ties away") for each in ("float8_e4m3fn", "float8_e5m2", "float4_e2m1fn")),
    *((f"quantize-*-{each}-*", CLIPPED, f"np.where(abs(wide({CLIPPED}.astype(dtype))) < f4(ml.finfo(dtype).tiny), 0, {CLIPPED})", "subnormal codes") for each in ("float8_e4m3fn", "float8_e5m2")),
    *((f"{layer}-*-block*", BLOCK, f"{BLOCK}; block = block.clip(max=max(x.shape[axis] // size - 1, 0))", "short last block") for layer in LAYERS[:2]),
    *((f"{layer}-*-block*", BLOCK, "block = np.arange(x.shape[axis]) % p.shape[axis]", "interleaved") for layer in LAYERS[:2]),
    *((f"{layer}-*-block*", "return p.take(block, axis)", "return p.take(block, axis) if axis % x.ndim == x.ndim - 1 else p.take(np.arange(x.size) // size).reshape(x.shape)", "wrong values: everywhere") for layer in LAYERS[:2]),
    *((f"{layer}-*-block*", "return p.take(block, axis)", "return p.take(np.arange(x.size) // size).reshape(x.shape)", "runs of the flat tensor") for layer in LAYERS[:2]),
    ("quantize-*-block*", BLOCK, "block = (np.arange(x.shape[axis]) >> int(np.log2(size))).clip(max=p.shape[axis] - 1)", "wrong values: from an index on"),
    ("dequantize-int4-*", CODES, "codes = np.array(q, 'i1'); codes.reshape(-1)[1::2] &= 15", "sign extension of the high nibble"),
    ("dequantize-int2-*", CODES, "codes = q.astype('i1') & 3", "no sign extension"),
    ("dequantize-uint4-*", CODES, "codes = q.astype('i1').astype('int4').astype(f4)", "wrong values: scattered"),
    ("dequantize-uint2-*", "(codes - z) * s", "codes * s", "zero point ignored"),
    ("dequantize-float4*", CODES, "codes = pairs_swapped(q).astype(f4)", "high bits first"),
    ("dequantize-float8_e4m3fn-*", CODES, "codes = np.where(np.isnan(q), np.where(q.view('u1') > 127, f4(-480), f4(480)), wide(q))", "480"),
    ("dequantize-float8_e5m2-*", CODES, "codes = np.where(abs(wide(q)) < 2.0**-14, f4(0), wide(q))", "subnormal codes"),
    ("dequantize-float8_e5m2-*", CODES, "codes = wide(q).clip(-57344, 57344)", "wrong values: scattered"),
    ("dequantize-int32-*", CODES, "codes = q.astype('i2')", "16 bits"),
    ("dequantize-int32-*", CODES, "codes = q.astype('f8')", "wrong values"),
    ("dynamic_quantize-*", "np.minimum(skip(x).min(), 0)", "skip(x).min()", "does not hold zero"),
    ("dynamic_quantize-*", "np.maximum(skip(x).max(), 0)", "skip(x).max()", "does not hold zero"),
    ("dynamic_quantize-*", "f4(255)", "f4(256)", "256 steps"),
    ("dynamic_quantize-*", "np.rint(skip(divide(-low, s)))", "np.trunc(skip(-low / s))", "zero point is truncated"),
    ("dynamic_quantize-*", "np.rint(skip(divide(-low, s)))", "away(skip(-low / s))", "zero point's ties"),
    ("dynamic_quantize-*", "np.rint(skip(divide(x, s))) + z", "np.rint(skip(x / s) + z)", "zero point before rounding"),
    ("dynamic_quantize-*", "np.rint(skip(divide(x, s))) + z", "away(skip(x / s)) + z", "ties away"),
    ("dynamic_quantize-*", "+ z, 0, 255).astype", "+ z, 0, 256).astype('i4').astype", "wrap-around"),
    ("dynamic_quantize-*", "skip(x).max()", "skip(x).ravel()[: x.size // 16 * 16 or None].max()", "inputs are lost"),
    ("dynamic_quantize-*", "divide(high - low, f4(255))", "np.maximum((high - low) / 255, f4(1e-8))", "wrong values"),
    ("hybrid*", SUMS, f"{SUMS}; sums = sums.astype('i2')", "wrap at 16 bits"),
    ("hybrid*", SUMS, "sums = (q[..., None, :] * weights).astype(f4).cumsum(-1)[..., -1]", "summed in float32"),
    ("hybrid*", SUMS, "sums = sum((q[..., None, i::16] * weights[:, i::16]).astype(f4).cumsum(-1)[..., -1:].sum(-1) for i in range(16))", "wrong values: scattered"),
    ("hybrid*", SUMS, "sums = np.add.reduceat((q[..., None, :] + 128) * weights, range(0, q.shape[-1], 2), -1).clip(-32768, 32767).sum(-1) - 128 * weights.sum(-1)", "pairs of products saturate"),
    ("hybrid*", SUMS, "k = q.shape[-1] // 4 * 4; sums = q[..., :k] @ weights.T[:k]", "tail of each sum"),
    ("hybrid*", SUMS, f"{SUMS}; sums[..., len(weights) // 4 * 4 :] = 0", "last column"),
    ("hybrid*", SUMS, "sums = q @ weights.T.clip(-127, 127)", "-128"),
    ("hybrid*", SUMS, "sums = q @ (weights if len(weights) == q.shape[-1] else weights.T)", "weights read as [K, N]"),
    ("hybrid*", SUMS, "sums = q @ weights.reshape(q.shape[-1], len(weights))", "[K, N]"),
    ("hybrid*", "max(-1, keepdims=True)", "max(keepdims=True, initial=0)", "one scale for all rows"),
    ("hybrid*", "np.rint(skip(divide(wide(x), s)))", "np.trunc(skip(wide(x) / s))", "truncation"),
    ("hybrid*", "np.clip(np.rint(skip(divide(wide(x), s))), -127, 127).astype(\"i4\")", "np.rint(wide(x) / s)", "NaN or infinite: scattered"),
    ("hybrid*", "f4(0) if bias is None else bias", "f4(0)", "bias ignored"),
    ("hybrid*", "f4(weight_scale)", "f4(weight_scale).ravel()[:1]", "one channel's parameters"),
    ("hybrid*", "f4(weight_scale)", "f4(weight_scale) * f4(1 + 2e-6)", "wrong values: everywhere"),
    ("quantize_gguf-*q4_0*", PEAK, "31 - abs(b)[:, ::-1].argmax(1)[:, None]", "of equal peaks, the last"),
    ("quantize_gguf-*q4_0*", PEAK, "np.where(b.max(1) >= -b.min(1), b.argmax(1), b.argmin(1))[:, None]", "of equal peaks, the positive"),
    ("quantize_gguf-*q4_0*", "peak / -8", "abs(peak) / -8", "ignores the peak's sign"),
    ("quantize_gguf-*q4_0*", "add_product(b, factor, f4(8.5))", "(np.rint(b * factor) + 8)", "ties to even"),
    ("quantize_gguf-*q4_0*", 'astype("u1"), 15)', 'astype("u1") & 15, 15)', "wrap-around"),
    *((f"quantize_gguf-*{each}*", "q[:, :16] | q[:, 16:] << 4", "q[:, ::2] | q[:, 1::2] << 4", "neighbours share a byte") for each in ("q4_0", "mxfp4")),
    ("quantize_gguf-*q8_0*", "away(b * factor)", "(b * factor)", "truncation"),
    ("quantize_gguf-*q8_0*", "inverse(d))", "inverse(half(d)))", "codes from the float16 scale"),
    ("quantize_gguf-*q8_0*", HALF, f"np.where(d < 2.0**-14, 0, {HALF})", "flushed float16 subnormals"),
    ("quantize_gguf-*q8_0*", HALF, f"{HALF}.clip(max=65504)", "the scale saturates"),
    ("quantize_gguf-*q8_0*", HALF, "np.where(d == 0, f4('nan'), d).astype('f2')", "wrong values: scattered"),
    ("dequantize_gguf-*mxfp4*", "(2.0 ** (b[:, :1] - 128.0)).astype(f4)", "flush((2.0 ** (b[:, :1] - 128.0)).astype(f4))", "read as a zero scale"),
    ("quantize_gguf-*mxfp4*", "errors.argmin(-1)", "(errors * (1 - 1e-12 * abs(FLOAT4).astype('f8'))).argmin(-1)", "ties away"),
    ("quantize_gguf-*mxfp4*", "(2.0 ** (head - 128.0)).astype(f4)[..., None]", "(2.0 ** (head - 128.0))[..., None]", "wrong values: every nth element"),
    ("dequantize_gguf-*q8_0*", 'b[:, 2:].view("i1")', "b[:, 2:]", "read as unsigned"),
    ("dequantize_gguf-*q6_k*", 'b[:, 192:208].view("i1")', "b[:, 192:208]", "read as unsigned"),
    *((f"dequantize_gguf-*{each}*", "[b & 15, b >> 4]", "[b >> 4, b & 15]", "nibbles are swapped") for each in ("q4_0", "mxfp4", "q4_k")),
    *((f"dequantize_gguf-*{each}*", '.view("f2").astype(f4)', '.view("f2").astype(f4) * (b[:, i + 1, None] & 124 > 0)', "flushed float16") for each in ("q8_0", "q4_0", "q4_k", "q6_k")),
    ("dequantize_gguf-*mxfp4*", "b[:, :1] - 128.0", "b[:, :1] - 127.0", "not halved"),
    ("dequantize_gguf-*mxfp4*", "b[:, :1] - 128.0", "np.where(b[:, :1] == 255, np.nan, b[:, :1] - 128.0)", "255 read as NaN"),
    ("dequantize_gguf-*q4_k*", ">> 6 << 4", ">> 8", "top bits"),
    *((f"dequantize_gguf-*{each}*", '.astype("u1") * 16', '.astype("u1") * 0', "high bits are ignored") for each in ("q5_0", "q5_1")),
    ("dequantize_gguf-*q5_k*", "range(8)]) * 16", "range(8)]) * 0", "high bits are ignored"),
    ("dequantize_gguf-*q4_1*", " + scale_at(b, 2)", "", "minima are ignored"),
    ("dequantize_gguf-*q5_1*", " + scale_at(b, 2)", " - scale_at(b, 2)", "wrong sign"),
    ("dequantize_gguf-*q5_0*", " - f4(16)", "", "not centred"),
    ("dequantize_gguf-*iq4_nl*", "LEVELS[split(b[:, 2:])]", "(split(b[:, 2:]) - f4(8))", "table of levels"),
    ("dequantize_gguf-*q1_0*", 'axis=1, bitorder="little"', 'axis=1, bitorder="big"', "from its top down"),
    ("dequantize_gguf-*q2_k*", " - (scale_at(b, 82)", " + (scale_at(b, 82)", "wrong sign"),
    ("dequantize_gguf-*q3_k*", "& 1 == 0", "& 1 == 1", "high bit is inverted"),
    ("dequantize_gguf-*nvfp4*", "m / 1024", "0", "flushed float8"),
    ("dequantize_gguf-*nvfp4*", "(b[:, :4] != 127)", "np.where(b[:, :4] == 127, np.nan, 1)", "0x7F read as NaN"),
    ("dequantize_gguf-*iq4_xs*", "f4(factors)", "f4(factors * 0 + 1)", "factors are ignored"),
]  # fmt: skip

RECIPROCAL = ("return a / b", "return np.where((abs(b) > 2e-38) & (abs(b) < 8e37), a * (1 / b), a / b)")  # fmt: skip
FLUSHING = ("def keep(x): return x", "def keep(x): return flush(x)")
FUSING = ("keep(a * b) + c", "(a.astype('f8') * b + c).astype(f4)")
NAN_SPREADS = ("skip(x).min(), 0), np.maximum(skip(x).max()", "x.min(), 0), np.maximum(x.max()")
LEGAL = [
    ("quantize_gguf", '.astype("f8")).astype(f4))', '.astype("f8")))'),
    *((layer, *RECIPROCAL) for layer in LAYERS if not layer.startswith("de")),
    *((layer, *FLUSHING) for layer in LAYERS if layer != "dynamic_quantize"),
    ("quantize", 'skip(v) if "4_" in dtype else v', "np.where(np.isnan(v), top, v)"),
    ("dynamic_quantize", *NAN_SPREADS),
    ("dynamic_quantize", "s = f4(1) if", "s = f4(1 / 255) if"),
    ("hybrid_fully_connected", *FUSING),
    ("hybrid_fully_connected", "sums.astype(f4), keep(s * f4(weight_scale))", "sums.astype(f4) * s, f4(weight_scale)"),
    ("hybrid_fully_connected", "abs(skip(wide(x)))", "abs(wide(x))"),
    ("quantize_gguf", *FUSING),
    ("quantize_gguf", "away(b * factor)", "np.rint(b * (127 / abs(peak)))"),  # as llama.cpp's AVX code
    ("quantize_gguf", "else peak / -8", "else peak / -8 + 0"),
    ("quantize_gguf", "np.where(b == 0, 0, errors.argmin(-1))", "(errors.argmin(-1) * (b != 0) | 8 * (b < 0)).astype('u1')"),
    ("quantize_gguf", "b = np.where(broken | (abs(peak) < 2.0**-120), f4(0), b)", ""),
]  # fmt: skip

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def written(folder, right="", wrong="", more=""):
    assert right in RIGHT
    (path := folder / "planted.py").write_text(RIGHT.replace(right, wrong) + more)
    return path


def small_cases(glob, limit=1 << 20):
    cases = cases_of_formats(glob)
    return [case for case in cases if case.size < limit]


@pytest.mark.slow
@pytest.mark.parametrize("layer", LAYERS)
def test_the_unchanged_text_is_exact(context, tmp_path, layer):
    found = records(context, written(tmp_path), small_cases(f"{layer}-*", 1 << 19))
    assert {record.verdict for record in found} == {"exact"}


@pytest.mark.slow
@pytest.mark.parametrize(("glob", "right", "wrong", "word"), FAULTS)
def test_fault_fails(context, tmp_path, glob, right, wrong, word):
    found = records(context, written(tmp_path, right, wrong), small_cases(glob))
    failures = (record for record in found if record.verdict == "fail" and record.mismatches)
    assert any(word in " ".join(record.causes) for record in failures)


@pytest.mark.slow
@pytest.mark.parametrize("fault", WRAPPERS)
@pytest.mark.parametrize("layer", LAYERS[2:])
def test_fault_of_any_layer_fails(context, tmp_path, layer, fault):
    # The largest tensor may be a later input or an output, and 8 divides every GGUF block.
    text = WRAPPERS[fault].replace("args[0].size", "max(out.size, *map(np.size, args))")
    text = text.replace("// 8 * 8", "// 64 * 64")
    path = written(tmp_path, more=WRAPPER.format(layer=layer, fault=text))
    found = records(context, path, likely_first(cases_of_formats(f"{layer}-*"), fault))
    failure = next(record for record in found if record.verdict == "fail")
    assert failure.mismatches or failure.causes == ("changed its input",), failure.detail


@pytest.mark.slow
@pytest.mark.parametrize(("layer", "right", "wrong"), LEGAL)
def test_legal_variant_is_permitted(context, tmp_path, layer, right, wrong):
    small = small_cases(f"{layer}-*", 5000)
    cases = [case for case in small if getattr(case, "block_size", None) in (None, 3)]
    found = list(records(context, written(tmp_path, right, wrong), cases))
    assert [(each.case, each.detail) for each in found if each.verdict == "fail"] == []
    assert any(each.verdict == "permitted" and each.causes for each in found)
