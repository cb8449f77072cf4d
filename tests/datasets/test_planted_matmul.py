"""Faults planted in a product on GGUF weights must fail the quick tier; legal kernels must not."""

import functools

import numpy as np
import pytest
from gguf_weights import by_the_package
from helpers import quick_cases, record_of, records

from suite.adapters.host import HostCase
from suite.adapters.interface import Implementation
from suite.harness.judge import compare
from suite.harness.sample import sample_of
from suite.reference import LAYERS
from suite.reference.gguf.operands import FORMATS
from suite.reference.layer import NotApplicableError, Outcome, Rules
from suite.reference.matmul.operands import ARITHMETICS

LAYER = LAYERS["matmul_gguf"]
cases_of = functools.cache(functools.partial(quick_cases, "matmul_gguf"))
sample = functools.cache(functools.partial(sample_of, seed=0))


def half(values):
    return values.astype("f2").astype("f4")


def quantized(x, length=32, whole=np.rint, stored=half):
    """Codes and their steps, both in x's shape."""
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % length)]).reshape(len(x), -1, length)
    steps = np.abs(padded).max(axis=2).repeat(length, axis=1)[:, : x.shape[1]] / np.float32(127)
    return np.nan_to_num(whole(x / steps)), stored(steps)


def in_float32(x, w):
    return x[:, ::-1].copy() @ w[:, ::-1].T.copy()


def in_float16(x, w):
    """Every product and every partial sum is rounded."""
    y, x, w = np.zeros((len(x), len(w)), "f2"), x.astype("f2"), w.astype("f2")
    for at in np.flatnonzero(x.any(axis=0)):
        y += x[:, at, None] * w[:, at]
    return y


def in_int8(x, w, **options):
    return in_float32(np.multiply(*quantized(x, **options)), w)


KERNELS = {"float32": in_float32, "float16": in_float16, "int8": in_int8}


class Kernel(Implementation):
    """`multiply` takes x and the weights as float32 matrices. `edit` may change their bytes."""

    def __init__(self, multiply, edit=lambda data: data):
        self._multiply, self._edit = multiply, edit

    def prepare(self, problem):
        format = problem.call.parameters["format"]

        @np.errstate(all="ignore")
        def run(x, data, y):
            y[...] = 0
            if x.size and y.size:
                weights = by_the_package(self._edit(data), format)
                y[...] = self._multiply(x.reshape(-1, x.shape[-1]), weights).reshape(y.shape)

        return HostCase(problem, lambda ins, outs: lambda: run(*ins.values(), outs["y"]))


def first_failure(context, kernel, glob):
    found = records(context, kernel, cases_of(glob))
    return next((record for record in found if record.verdict == "fail"), None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("multiply", "arithmetic"),
    [
        *((in_float32, arithmetic) for arithmetic in ARITHMETICS),
        (in_float16, "float16"),
        (in_int8, "int8"),
        (functools.partial(in_int8, length=256, stored=np.float32), "int8"),
    ],
)
def test_legal_kernels_pass_even_with_exact(context, multiply, arithmetic):
    cases = [case for case in cases_of(f"*-{arithmetic}-*") if case.size < 1 << 17]
    found = list(records(context, Kernel(multiply), cases))
    assert not [(record.case, record.detail) for record in found if record.fails(exact=True)]
    inexact = {record.case.rpartition("-")[2] for record in found if record.verdict != "exact"}
    assert "model" in inexact
    has_long_blocks = getattr(multiply, "keywords", None)  # they lose the steps of the short ones
    assert not inexact & ({"extremes"} if has_long_blocks else {"order_free", "extremes"})


def without(x, where):
    x = x.copy()
    x[where] = 0
    return x


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
@pytest.mark.parametrize("format", FORMATS)
def test_one_dropped_term_fails_in_every_format_and_arithmetic(context, format, arithmetic):
    kernel = Kernel(lambda x, w: KERNELS[arithmetic](x, without(w, np.s_[:, -1])))
    failure = first_failure(context, kernel, f"*-{format}-{arithmetic}-*")
    assert "the last term of each sum is left out" in (*failure.causes, failure.likely_cause)


def with_the_next_blocks_step(x, w):
    codes, steps = quantized(x)
    pairs = np.minimum(np.arange(x.shape[1]) ^ 32, x.shape[1] - 1)
    return in_float32(codes * steps[:, pairs], w)


def flushed_scales(data):
    blocks = data.reshape(-1, 18).copy()
    blocks[blocks[:, 1] & 0x7C == 0, :2] = 0
    return blocks.reshape(data.shape)


def stale(seen):
    return lambda data: seen.setdefault(data.shape, data.copy())


FAULTS = {
    "a term deep in a long row": (
        "*-int8-*",
        lambda x, w: in_int8(x, without(w, np.s_[:, 9001:9002])),
    ),
    "the last of many rows": ("*-int8-*", lambda x, w: in_int8(without(x, np.s_[129:]), w)),
    "the fifth row": ("*-int8-*", lambda x, w: in_int8(x * (len(x) != 5), w)),
    "outputs past whole tiles": ("*-int8-*", lambda x, w: in_int8(x, without(w, np.s_[128:129]))),
    "16-bit output index": ("*-int8-*", lambda x, w: in_int8(x, w[np.arange(len(w)) % 65536])),
    "16-bit row index": ("*-int8-*", lambda x, w: in_int8(x[np.arange(len(x)) % 65536], w)),
    "only in large layers": ("*-float16-*", lambda x, w: in_float32(x * (min(w.shape) < 512), w)),
    "half sums, undeclared": ("*-float32-*", in_float16),
    "half sums in int8": ("*-int8-*", lambda x, w: in_float16(np.multiply(*quantized(x)), w)),
    "int8 as float16": ("*-float16-*", in_int8),
    "x without its last five bits": (
        "*-float32-*",
        lambda x, w: in_float32((x.view("u4") & 0xFFFFFFE0).view("f4"), w),
    ),
    "seven-bit codes of x": ("*-int8-*", lambda x, w: in_int8(x, w, whole=lambda q: q // 2 * 2)),
    "a neighbour's step": ("*-int8-*", with_the_next_blocks_step),
    "weights overflow float16": (
        "*-int8-*",
        lambda x, w: in_int8(x, np.where(np.abs(w) > 65504, half(w), w)),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_fails(context, name):
    glob, multiply = FAULTS[name]
    assert first_failure(context, Kernel(multiply), glob.replace("*", "*-q4_0", 1))


def test_flushed_scales_are_named(context):
    failure = first_failure(context, Kernel(in_int8, flushed_scales), "*-q4_0-int8-*")
    assert failure.causes == ("flushed float16 subnormals",)


def test_weights_kept_from_the_first_run_fail(context):
    failure = first_failure(context, Kernel(in_int8, stale({})), "*-q4_0-int8-*")
    assert failure.detail.startswith("in run 2")


@pytest.mark.parametrize("pattern", ["model", "few_terms"])
@pytest.mark.parametrize("used", ["float16", "int8"])
def test_an_undeclared_arithmetic_is_named(context, used, pattern):
    case = f"matmul_gguf-q4_0-float32-17x512-n24-{pattern}"
    record = record_of(context, Kernel(KERNELS[used]), case)
    assert record.causes == (f"undeclared precision: {used} arithmetic",)


@pytest.mark.parametrize("format", ["q4_0", "q4_k"])
def test_a_case_that_fits_two_arithmetics_names_neither_alone(context, format):
    kernel = Kernel(functools.partial(in_int8, length=256, stored=np.float32))
    record = record_of(context, kernel, f"matmul_gguf-{format}-float32-1x256-n128-order_free")
    assert record.causes == ("undeclared precision: float16 or int8 arithmetic",)


def test_a_fault_within_a_coarser_bound_is_not_put_down_to_precision(context):
    kernel = Kernel(lambda x, w: in_float32(x, w * np.where(np.arange(len(w.T)) == 301, 1.25, 1)))
    record = record_of(context, kernel, "matmul_gguf-q4_0-float32-17x512-n24-model")
    assert record.causes[0].startswith("wrong values")


def test_a_lost_input_is_found(context):
    kernel = Kernel(lambda x, w: in_int8(x, without(w, np.s_[:, 37:38])))
    record = record_of(context, kernel, "matmul_gguf-q4_0-int8-17x96-n21-order_free")
    assert record.causes == ("inputs are lost",)
    assert "positions 37 in rows of 96" in record.detail


def is_caught(variant, case):
    layer = LAYERS[case.layer]
    call, expected = sample(case).call, sample(case).expected
    try:
        y = layer.compute(call, variant)["y"]
    except NotApplicableError:
        return False
    with np.errstate(over="ignore"):
        returned = {"y": y.astype("f4").reshape(expected["y"].shape)}
    return compare(layer, Outcome(call, expected, returned, Rules())).refused


@pytest.mark.parametrize(("name", "variant"), LAYER.variants)
def test_every_named_variant_fails(name, variant):
    cases = cases_of("*", arranged=True)
    assert any(is_caught(variant, case) for case in cases if case.size < 1 << 17)


def test_every_named_routing_fails():
    cases = quick_cases("matmul_gguf_experts", "*-q4_0-*")
    routings = [own for own in LAYERS["matmul_gguf_experts"].variants if own not in LAYER.variants]
    missed = [name for name, variant in routings if not any(is_caught(variant, c) for c in cases)]
    assert (bool(routings), missed) == (True, [])
