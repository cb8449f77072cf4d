"""Packed tensors, prepared weights and launch plans, as a program meets them."""

import math

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

from suite import impl, reference
from suite.backend.launch import scratch_sizes
from suite.datasets.selection import Selection
from suite.impl.catalog import DESIGNS
from suite.impl.skeletons.map import inverse_of
from suite.impl.tuning import target_for
from suite.tensor import TensorInfo

X = np.array([[1, -2, 3], [-8, 7, 100], [0, -1, -3]], np.float32)
WEIGHTS = np.array([[1, 2, 3], [-128, 0, 127]], np.int8)
PRODUCT = TensorInfo(X.shape, "float32"), TensorInfo(WEIGHTS.shape, "int8", [0.5, 2], axis=0)


def test_an_operator_packs_flat_with_low_bits_first(context):
    operator = impl.Quantize()
    operator.configure(context, TensorInfo(X.shape, "float32"), TensorInfo(X.shape, "int4", 1))
    x, q = cla.to_device(context.queue, X), cla.to_device(context.queue, np.full(5, 255, np.uint8))
    operator.run(x, q).wait()
    assert q.get().tolist() == [0xE1, 0x83, 0x77, 0xF0, 0x0D]
    with pytest.raises(ValueError, match=r"int4 packed into bytes .* uint8 of shape \(5,\)"):
        operator.run(x, cla.empty(context.queue, X.shape, np.int8))


def test_packed_codes_make_a_round_trip_on_the_device(context):
    q = impl.quantize(cla.to_device(context.queue, X), 1, 0, "int4")
    assert (q.shape, q.dtype) == ((5,), np.uint8)
    np.testing.assert_array_equal(impl.dequantize(q, 1).get(), X.clip(-8, 7), strict=True)
    with pytest.raises(ValueError, match="q has type int4"):
        impl.requantize(q, 1, 0, 1)


def test_parameters_that_a_layer_left_on_the_device_feed_the_next(context):
    x = cla.to_device(context.queue, X)
    on_device, on_host = impl.dynamic_quantize(x), reference.dynamic_quantize(X)
    for got, wanted in [
        (impl.dequantize(*on_device), reference.dequantize(*on_host)),
        (impl.quantize(x, *on_device[1:], "uint8"), on_host[0]),
        (impl.requantize(*on_device, *on_device[1:], "uint8"), on_host[0]),
    ]:
        np.testing.assert_array_equal(got.get(), wanted, strict=True)


def test_packed_zero_points_on_the_device_are_read_as_their_codes(context):
    zero_points = impl.quantize(cla.to_device(context.queue, np.float32([3, 0])), 1, 0, "int4")
    assert impl.quantize([1, 1], 1, zero_points, "int4", axis=0).tolist() == [4, 1]


def test_weights_are_prepared_once_and_can_be_replaced(context):
    operator = impl.HybridFullyConnected()
    operator.configure(context, *PRODUCT, bias=[1, -1])
    x, y = cla.to_device(context.queue, X), cla.empty(context.queue, (3, 2), np.float32)
    with pytest.raises(ValueError, match="call prepare first"):
        operator.run(x, y)
    for values in (WEIGHTS, WEIGHTS[::-1].copy()):
        weights = cla.to_device(context.queue, values)
        operator.prepare(weights).wait()
        weights.set(np.zeros_like(values))
        operator.run(x, y, queue=cl.CommandQueue(context.queue.context)).wait()
        wanted = reference.hybrid_fully_connected(X, values, [0.5, 2], [1, -1])
        np.testing.assert_array_equal(y.get(), wanted)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "rows"),
    [("cpu-shape", rows) for rows in (32, 33, 64, 77)] + [("gpu-shape", 496), ("gpu-shape", 505)],
)
def test_a_product_is_right_across_bands_of_rows(context, shape, rows):
    context = impl.Context(context.queue)
    context.target = target_for(context.info, [shape])
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(rows, 16401)).astype(np.float32)
    weights = rng.integers(-128, 128, (7, 16401), dtype=np.int8)
    y = impl.hybrid_fully_connected(x, weights, 0.5, device=context)
    np.testing.assert_array_equal(y, reference.hybrid_fully_connected(x, weights, 0.5))


def test_a_product_takes_every_argument_from_the_device(context):
    given = X, WEIGHTS, np.float32([9, 0.5, 2]), np.float32([1, -1])
    x, weights, scales, bias = (cla.to_device(context.queue, array) for array in given)
    wanted = reference.hybrid_fully_connected(X, WEIGHTS, [0.5, 2], [1, -1])
    y = impl.hybrid_fully_connected(x, weights, scales[1:], bias)
    np.testing.assert_array_equal(y.get(), wanted)


@pytest.mark.parametrize(
    ("weights", "word"),
    [
        (TensorInfo((3, 3), "int8", 1, zero_point=1), "zero_point"),
        (TensorInfo((3, 3), "int8", 1, zero_point=[0, 0]), "zero_point has shape (2,)"),
        (TensorInfo((3, 3), "int8", 1, zero_point=[[0], [0, 0]]), "must be a number"),
        (TensorInfo((3, 3), "int8", [1, 2, 3], axis=1), "axis 0"),
        (TensorInfo((3, 3), "int8", [1, 2, 3], axis=0, block_size=32), "without blocks"),
    ],
)
def test_weights_are_symmetric_with_a_scale_for_each_row(weights, word):
    assert word in impl.HybridFullyConnected.validate(PRODUCT[0], weights).reason


def test_a_call_on_a_shape_that_was_seen_builds_nothing(context, monkeypatch):
    def calls(scale):
        impl.quantize(X, [scale, 1, 2], 1, "int4", axis=1, device=context)
        impl.requantize(WEIGHTS, 0.3 * scale, 0, 0.6, device=context)
        impl.requantize(WEIGHTS, 0.25, 0, scale, device=context)
        impl.dynamic_quantize(X * scale, device=context)
        return impl.hybrid_fully_connected(X, WEIGHTS, scale, device=context)

    calls(1)
    monkeypatch.delattr(cl, "Program")
    np.testing.assert_array_equal(calls(2), reference.hybrid_fully_connected(X, WEIGHTS, 2))


@pytest.mark.parametrize("shape", ["cpu-shape", "gpu-shape"])
def test_scratch_is_under_a_hundredth_of_the_input(context, shape):
    target, checked = target_for(context.info, [shape]), 0
    layers = "min_max", "range_quantize", "scale_factor_symm8", "quantize_symm8", "dynamic_quantize"
    for case in Selection("full", layers).benchmark_cases(context.info):
        x = TensorInfo(case.shape, case.dtype)
        checked += (scratch := sum(scratch_sizes(DESIGNS[case.layer](x).plan(target)).values())) > 0
        assert scratch < x.nbytes / 100, case.id
    assert checked > 5


def test_an_index_is_divided_exactly_by_multiplying():
    rng = np.random.default_rng(0)
    for divisor in [1, 2, 3, 7, 2**31 - 1, *(int(2**bits) for bits in rng.uniform(0, 31, 500))]:
        last = (2**31 - 1) // divisor * divisor
        for at in (0, divisor - 1, divisor, last - 1, last, 2**31 - 1):
            shift = 32 + math.ceil(math.log2(divisor))
            assert 2 * at * inverse_of(divisor) >> shift == at // divisor
