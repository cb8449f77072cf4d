"""Faults planted in an integer layer must fail the quick tier, under their true name or none."""

import functools

import numpy as np
import pytest
from helpers import quick_cases, records

from suite.adapters.host import HostCase
from suite.adapters.interface import Implementation
from suite.datasets.families import case_of
from suite.datasets.selection import Selection
from suite.errors import InputError
from suite.harness.judgement import Runs
from suite.harness.sample import sample_of

MATRIX, IMAGE, RESCALE = LAYERS = ("quantized_fully_connected", "quantized_conv2d", "rescale")

# Right as it stands, and shares nothing with the reference. Each fault replaces a piece of it.
RIGHT = """
import numpy as np
i8, f4 = np.int64, np.float32
def staged(a, src_scale, weight_scale, scale, zero_point, dtype, bias=0, clamp=None, output_stage="double_rounding"):
    a = a.astype(i8) + bias
    if output_stage is None: return a.astype("i4")
    f, e = np.frexp(src_scale * np.float64(weight_scale) / scale)
    m = np.floor(f * 2**31 + 0.5).astype(i8)
    m, e = np.where(m == 2**31, m // 2, m), e.astype(i8) + (m == 2**31)
    m, e = m * (e >= -31), e * (e >= -31)
    if output_stage == "float":
        r = np.rint(a.astype(f4) * (f4(src_scale) * f4(weight_scale) / f4(scale))).astype(i8)
    elif output_stage == "single_rounding":
        r = (a * m + (1 << 30 - e)) >> 31 - e
    else:
        left, right = np.maximum(e, 0), np.maximum(-e, 0)
        t = (a * m + (1 << 30 - left)) >> 31 - left
        r = np.sign(t) * ((abs(t) + (1 << right >> 1)) >> right)
    low, high = clamp or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.clip(r + zero_point, low, high).astype(dtype)
def dot(x, w): return (x.astype("f8") @ w.T.astype("f8")).astype(i8)
def pairs(x, w):
    p = x[..., None, :] * w
    return np.add.reduceat(p, np.arange(0, p.shape[-1], 2), -1)
def rescale(sums, **stage): return staged(sums, **stage)
def quantized_fully_connected(x, weights, src_zero_point, weight_zero_point=0, **stage):
    steps, taps = x.astype(i8) - src_zero_point, weights.astype(i8) - weight_zero_point
    return staged(dot(steps, taps), dtype=x.dtype, **stage)
def quantized_conv2d(x, weights, src_zero_point, weight_zero_point=0, stride=(1, 1), padding=(0,) * 4, dilation=(1, 1), groups=1, **stage):
    steps, taps = x.astype(i8) - src_zero_point, weights.astype(i8) - weight_zero_point
    steps = np.pad(steps, [(0, 0), padding[:2], padding[2:], (0, 0)], constant_values=0)
    (outputs, kh, kw, depth), (sh, sw), (dh, dw) = weights.shape, stride, dilation
    rows = np.arange(0, steps.shape[1] - (kh - 1) * dh, sh)[:, None, None, None]
    columns = np.arange(0, steps.shape[2] - (kw - 1) * dw, sw)[:, None, None]
    windows = steps[:, rows + np.arange(kh)[:, None] * dh, columns + np.arange(kw) * dw]
    a = np.zeros((*windows.shape[:3], outputs), i8)
    for g in range(groups):
        own = slice(g * outputs // groups, (g + 1) * outputs // groups)
        part = windows[..., g * depth : (g + 1) * depth].reshape(*a.shape[:3], taps[0].size)
        a[..., own] = dot(part, taps[own].reshape(-1, taps[0].size))
    return staged(a, dtype=x.dtype, **stage)
"""
DOT = '(x.astype("f8") @ w.T.astype("f8")).astype(i8)'
UNNAMED = "wrong values"
OF_THE_STAGE = [
    ("np.maximum(e, 0), np", "0, np", "no left shift"),
    ("t = (a * m + (1 << 30 - left)) >> 31 - left", "t = ((a << left).astype('i4') * m + 2**30) >> 31", "left shift overflows"),
    ("np.sign(t) * ((abs(t) + (1 << right >> 1)) >> right)", "(a * m) >> 31 - e", "rounding down"),
    ("low, high = clamp or", "low, high =", "clamp ignored"),
    ("np.clip(r + zero_point, low, high)", "(r + zero_point)", "wrap-around"),
    ("np.clip(r + zero_point, low, high)", "(np.clip(r, low, high) + zero_point)", UNNAMED),
    ("a.astype(i8) + bias", "a.astype(i8) + np.clip(bias, -2**24, 2**24)", UNNAMED),
    ("np.float64(weight_scale)", "np.float64(weight_scale).ravel()[:1]", "one channel's parameters"),
    ("m, e = np.where(m == 2**31, m // 2, m), e.astype(i8) + (m == 2**31)", "m, e = m.astype('i4').astype(i8), e.astype(i8)", UNNAMED),
    ("m, e = m * (e >= -31), e * (e >= -31)", "e = -(-e % 32) * (e < 0) + e * (e > 0)", "right shift of 32 or more"),
    ("m = np.floor(f * 2**31 + 0.5)", "m = (np.floor(f * 2**15 + 0.5) * 2**16)", UNNAMED),
    ("(abs(t) + (1 << right >> 1))", "(abs(t) + (1 << right >> 1) - (right > 0))", UNNAMED),
]  # fmt: skip
OF_A_PRODUCT = [
    ("x.astype(i8) - src_zero_point", "x.astype(i8)", "zero point of x ignored"),
    ("weights.astype(i8) - weight_zero_point", "weights.astype(i8)", "weights' zero point ignored"),
    ("weights.astype(i8) -", "weights.astype(i8).clip(-127) -", UNNAMED),
    ("x.astype(i8) -", "x.astype('i1').astype(i8) -", UNNAMED),
    ("x.astype(i8) - src_zero_point", "(x.astype(i8) - src_zero_point).astype('i1').astype(i8)", "zero point wraps in int8"),
    (DOT, "pairs(x, w).clip(-2**15, 2**15 - 1).sum(-1)", UNNAMED),
    (DOT, "np.cumsum(x[..., None, :] * w, -1, f4)[..., -1].astype(i8)", "float32"),
    (DOT, f"{DOT}.astype('i2')", "sums wrap at 16 bits"),
    (DOT, f"{DOT} - x[..., 2:3] @ w[:, 2:3].T", "inputs are lost"),
]  # fmt: skip
OF_A_WINDOW = [
    ("constant_values=0", "constant_values=-src_zero_point", "padding with code 0"),
    ("constant_values=0", "mode='edge'", UNNAMED),
    ("padding[:2], padding[2:]", "padding[1::-1], padding[:1:-1]", "padding on the wrong sides"),
    ("* dh, columns + np.arange(kw) * dw]", ", columns + np.arange(kw)]", "dilation ignored"),
    ("taps[own].reshape", "taps[own, ::-1, ::-1].reshape", "the kernel is flipped"),
    ("taps[own].reshape", "taps[own].swapaxes(1, 2).reshape", UNNAMED),
    ("own = slice(g * outputs // groups, (g + 1) * outputs // groups)", "own = slice(g, None, groups)", UNNAMED),
    ("windows = steps[:,", "windows = steps[np.arange(len(x)) % 2][:,", UNNAMED),
]  # fmt: skip
FAULTS = [
    *((layer, *fault) for fault in OF_THE_STAGE for layer in LAYERS),
    *((layer, *fault) for fault in OF_A_PRODUCT for layer in (IMAGE, MATRIX)),
    *((IMAGE, *fault) for fault in OF_A_WINDOW),
]
ONCE_EACH = list({fault[1:]: fault for fault in FAULTS}.values())


class Planted(Implementation):
    def __init__(self, right="", wrong=""):
        assert right in RIGHT
        exec(RIGHT.replace(right, wrong), functions := {})
        self._functions = functions

    def prepare(self, problem):
        function = self._functions[problem.layer.name]

        def bind(inputs, outputs):
            return np.errstate(all="ignore")(
                lambda: [function(**inputs, **problem.call.parameters)]
            )

        return HostCase(problem, bind)


@functools.cache
def cases(layer):
    return quick_cases(layer)


@pytest.mark.slow
@pytest.mark.parametrize("layer", LAYERS)
def test_the_unchanged_text_is_exact(layer):
    found = (Runs(Planted()).judge(sample_of(case, 0)) for case in cases(layer))
    assert {each.verdict for each in found} == {"exact"}


def failing_cases(layer, implementation):
    for case in cases(layer):
        judgement = Runs(implementation).judge(sample_of(case, 0))
        if judgement.verdict == "fail":
            yield case


@pytest.mark.slow
@pytest.mark.parametrize(("layer", "right", "wrong", "word"), FAULTS)
def test_fault_fails(layer, right, wrong, word):
    assert next(failing_cases(layer, Planted(right, wrong)), None)


@pytest.mark.slow
@pytest.mark.parametrize(("layer", "right", "wrong", "word"), ONCE_EACH)
def test_fault_gets_its_own_name_or_none(context, layer, right, wrong, word):
    planted = Planted(right, wrong)
    for record in records(context, planted, failing_cases(layer, planted)):
        (cause,) = record.causes
        if word in cause:
            return
        assert cause.startswith(UNNAMED), (record.case, record.detail)
    pytest.fail("no case names it")


@pytest.mark.parametrize(
    ("right", "wrong", "name"),
    [
        ('== "single_rounding"', "", "single_rounding"),
        ("np.float64(weight_scale) / scale", "f4(weight_scale) / f4(scale)", "double_rounding, from a float32 multiplier"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("layer", LAYERS)
def test_another_stage_is_permitted_and_named(context, layer, right, wrong, name):
    ties = [
        c for c in cases(layer) if c.multiplier == 3e-7 and c.output_stage == "double_rounding"
    ][:3]
    found = list(records(context, Planted(right, wrong), ties))
    assert {each.verdict for each in found} <= {"exact", "permitted"}
    assert (f"another output stage: {name}",) in [each.causes for each in found]


@pytest.mark.slow
def test_every_listed_id_gives_its_case_back(context):
    selection = Selection("exhaustive", LAYERS)
    for case in (*selection.validation_cases(), *selection.benchmark_cases(context.info)):
        assert case_of(case.id).id == case.id
        if case.multiplier:
            np.testing.assert_equal(case_of(case.id).parameters(), case.parameters())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("quantized_conv2d-int8-int8-1x2x2x4-n4-k3x3-random", "must not be larger than its input"),
        ("quantized_conv2d-int8-int8-1x5x5x4-n4-k3x3-groups3-random", "must divide"),
        ("quantized_conv2d-int8-int8-1x5x5x4-n4-k3x3-groups0-random", "groups is 0"),
        ("quantized_conv2d-int8-int8-5x4-n4-k3x3-random", "NHWC"),
        ("quantized_fully_connected-int8-int8-2x32769-n4-random", "32,769 terms"),
        ("quantized_fully_connected-int8-int8-2x3-n4-m300-random", "below 256"),
        ("quantized_fully_connected-int8-int8-2x3-n4-m0-random", "2^-100 or more"),
        ("quantized_fully_connected-int8-int8-2x3-n4-zx128-random", "src_zero_point is 128"),
        (
            "quantized_fully_connected-int8-int8-2x3-n4-axis0-sums-random",
            "leaves out the output stage",
        ),
        ("rescale-int32-uint8-2x3-clamp-1to5-random", "clamp is (-1, 5)"),
        ("rescale-int32-int8-2x3-sums-random", "output_stage is None"),
        ("rescale-int32-int8-scalar-random", "last axis"),
    ],
)
def test_a_bad_id_is_refused(text, words):
    with pytest.raises(InputError) as raised:
        case_of(text)
    assert words in str(raised.value)
