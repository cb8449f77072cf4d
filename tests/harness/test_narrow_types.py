"""What the harness and the datasets owe to narrow types, blocks and the benchmark's groups."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import quick_cases

from suite.datasets import values
from suite.datasets.selection import Selection
from suite.harness.export.script import allowed_intervals
from suite.harness.judge import differs
from suite.harness.sample import Sample, sample_of
from suite.reference import LAYERS
from suite.reference.layer import Call, Rules
from suite.tensor.packing import packed, unpacked
from suite.tensor.types import BFLOAT16, CODES, READABLE_CODES

LARGE_CPU = SimpleNamespace(
    kind="cpu", memory_bound_bytes=1, memory_bytes=1 << 34, max_buffer_bytes=1 << 32
)


@pytest.mark.parametrize("dtype", CODES, ids=str)
def test_poison_differs_from_every_code_and_survives_packing(dtype):
    codes = values.every_code(dtype)
    poison = Sample(LAYERS["quantize"], Call({}), {"q": codes}).poison()["q"]
    assert differs(poison, codes).all()
    assert unpacked(packed(poison), poison).tobytes() == poison.tobytes()


@pytest.mark.parametrize(
    ("case_id", "on_chip", "wanted"),
    [
        ("quantize-float32-int4-31-*", 0, 31 * 4 + 16),
        ("dequantize-uint2-float32-31-*", 0, 8 + 31 * 4),
        ("quantize-float32-int4-5x67-s0.7-axis-1-block32-*", 0, 335 * 4 + 168 + 15 * 4),
        ("quantize-float32-int4-5x67-s0.25-z-3-axis-1-block32-*", 0, 335 * 4 + 168 + 15 * 4 + 8),
        ("dynamic_quantize-float32-17x17-*", 289 * 4, 289 * 5 + 5),
        ("dynamic_quantize-float32-17x17-*", 288 * 4, 289 * 9 + 5),
    ],
)
def test_least_bytes(case_id, on_chip, wanted):
    (case,) = quick_cases(case_id.split("-")[0], case_id)
    sample = sample_of(case, 0)
    assert sample.layer.least_bytes(sample.call, sample.expected, on_chip) == wanted


def test_an_export_accepts_the_zero_point_of_another_permitted_scale():
    (case,) = quick_cases("dynamic_quantize", "*-float32-7-zero_point_down")
    allowed = allowed_intervals(sample_of(case, 0), Rules(), "zero_point")
    assert set(allowed.tolist()) == {(0, 101, 101)}  # beside the right 100


def test_the_benchmark_times_every_layer_when_large_and_every_type_in_full():
    def large(tier):
        cases = Selection(tier).benchmark_cases(LARGE_CPU)
        groups = {"regular", "MobileNet", "ResNet-50", "BERT", "7B"}
        assert {case.group for case in cases} >= groups
        return [case for case in cases if case.size >= 1 << 26 and case.group == "regular"]

    # These are timed at their models' sizes.
    of_models = {"quantized_conv2d", "matmul_gguf", "matmul_gguf_experts"}
    assert {case.layer for case in large("quick")} == set(LAYERS) - of_models
    assert {case.layer for case in Selection().benchmark_cases(LARGE_CPU)} == set(LAYERS)
    assert "awkward" in {case.group for case in Selection("full").benchmark_cases(LARGE_CPU)}
    assert {*READABLE_CODES} <= {case.dtype for case in large("full")}


@pytest.mark.parametrize(
    ("cache_mib", "grown"), [(32, set()), (36, {"requantize", "quantized_add", "quantized_mul"})]
)
def test_a_slightly_larger_cache_grows_only_the_cases_that_it_would_hold(cache_mib, grown):
    device = SimpleNamespace(**vars(LARGE_CPU) | {"memory_bound_bytes": 4 * cache_mib << 20})
    cases = Selection().benchmark_cases(device)
    assert {case.layer for case in cases if math.prod(case.shape) > 1 << 26} == grown


def test_every_benchmark_case_can_be_made_on_a_small_device():
    small = SimpleNamespace(**vars(LARGE_CPU) | {"memory_bytes": 1 << 20})
    for case in Selection(tier="full").benchmark_cases(small):
        if case.size < 1 << 20:
            assert all(each.size for each in sample_of(case, 0).expected.values())


@pytest.mark.parametrize(
    ("shape", "without"),
    [
        ((1,), {"quantize_gguf", "dequantize_gguf", "matmul_gguf", "quantized_conv2d"}),
        ((3, 33), {"quantize_gguf", "dequantize_gguf", "matmul_gguf", "quantized_conv2d"}),
        ((2, 1, 256), {"quantized_conv2d"}),
        ((1, 5, 3, 32), set()),
    ],
)
def test_a_users_shape_goes_through_every_layer_that_can_take_it(shape, without):
    cases = Selection(shapes=(shape,)).validation_cases()
    without |= set() if len(shape) == 3 else {"matmul_gguf_experts"}
    assert {sample_of(case, 0).layer.name for case in cases} == set(LAYERS) - without


def test_a_row_past_the_limit_has_no_product():
    selection = Selection(layers=("hybrid_fully_connected",), shapes=((131_073,),))
    assert selection.validation_cases() == []


def test_data_are_rounded_once_to_bfloat16():
    above_a_tie = np.array([1, -1]) * (1 + 2**-8 + 2**-40)  # float32 would make it the tie
    assert values.narrowed(above_a_tie, BFLOAT16).tolist() == [1 + 2**-7, -1 - 2**-7]
