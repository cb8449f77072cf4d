"""matmul_blocks against exact fractions and known answers, in the reference and the kernels."""

from fractions import Fraction
from functools import partial

import ml_dtypes
import numpy as np
import pyopencl.array as cla
import pytest

from suite import impl, reference
from suite.datasets.families import case_of
from suite.tensor import TensorInfo
from suite.tensor.packing import packed

ONES, FIVES = np.ones((1, 32), "f4"), np.full((1, 32), 5, ml_dtypes.uint4)


@pytest.fixture(params=["reference", "impl"])
def matmul_blocks(request, context):
    in_opencl = partial(impl.matmul_blocks, device=context)
    return in_opencl if request.param == "impl" else reference.matmul_blocks


@pytest.mark.parametrize(
    ("codes", "options", "wanted"),
    [
        (FIVES, {"zero_point": 3}, 64),
        (FIVES, {}, -96),
        (FIVES.astype("i1").astype(ml_dtypes.int4), {}, 160),
        (FIVES, {"zero_point": 4.5, "bias": [0.25]}, 16.25),
        (FIVES, {"offset": 0.5}, -80),
        (FIVES, {"scale": [[1, -2]], "block_size": 31, "zero_point": 3}, 58),
    ],
)
def test_known_answers(matmul_blocks, codes, options, wanted):
    assert matmul_blocks(ONES, codes, **{"scale": 1, "block_size": 32} | options).tolist() == [
        [wanted]
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"zero_point": 3, "offset": 1}, "exclude each other"),
        ({"zero_point": 16}, "a code of uint4"),
        ({"scale": [1, 2, 3]}, r"must broadcast to \(1, 2\)"),
        ({"block_size": 0}, "block_size is 0"),
        ({"bias": [np.nan]}, "finite"),
    ],
)
def test_wrong_parameters_are_refused_with_the_cause(matmul_blocks, options, cause):
    with pytest.raises(ValueError, match=cause):
        matmul_blocks(ONES, FIVES, **{"scale": 1, "block_size": 16} | options)


@pytest.mark.parametrize("form", ["zero_points", "float_zero_points", "offsets"])
@pytest.mark.parametrize("types", ["float32-uint4", "float16-int2"])
def test_the_reference_is_its_formula(types, form):
    case = case_of(f"matmul_blocks-{types}-2x21-n3-block8-{form}-bias-model")
    call = case.call()
    exact = np.vectorize(lambda value: Fraction(float(value)), otypes=[object])
    default = {"uint4": 8, "int2": 0}[case.code_dtype.name]
    scale, zero_point, offset = (
        exact(np.broadcast_to(call.parameters.get(name, otherwise), (3, 3)))[:, np.arange(21) // 8]
        for name, otherwise in (("scale", 1), ("zero_point", default), ("offset", 0))
    )
    weights = (exact(call.inputs["codes"]) - zero_point) * scale + offset
    wanted = exact(call.inputs["x"]) @ weights.T + exact(call.parameters["bias"])
    np.testing.assert_array_equal(case.expected(call)["y"], wanted.astype("f8").astype(case.dtype))


def test_the_operator_takes_its_parameters_from_the_info_and_keeps_its_weights(context):
    call = case_of("matmul_blocks-float32-uint4-3x80-n5-block32-zero_points-order_free").call()
    x, codes = call.inputs.values()
    operator = impl.MatmulBlocks()
    operator.configure(
        context,
        TensorInfo(x.shape, x.dtype),
        TensorInfo(codes.shape, codes.dtype, **call.parameters),
    )
    operator.prepare(cla.to_device(context.queue, packed(codes)))
    y = cla.empty(context.queue, (3, 5), "f4")
    for rows in (x, -2 * x):
        operator.run(cla.to_device(context.queue, rows), y).wait()
        np.testing.assert_array_equal(
            y.get(), reference.matmul_blocks(rows, codes, **call.parameters)
        )
