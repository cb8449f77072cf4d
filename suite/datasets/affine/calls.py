"""From a case to its arguments."""

import math
from typing import Any

import numpy as np

from suite.datasets import sweeps, values
from suite.datasets.affine.patterns import Aim, floats_for
from suite.datasets.calibration import calibrated_call
from suite.datasets.case import Case, Draw
from suite.reference.layer import Call
from suite.tensor.info import TensorInfo
from suite.tensor.parameters import blocks_shape, quantization_of
from suite.tensor.types import (
    NARROW_INTEGERS,
    DType,
    code_range,
)


def call(case: Case, draw: Draw) -> Call:
    if case.tensor:
        return calibrated_call(case, draw)
    assert case.out_dtype is not None
    codes = case.dtype if case.layer == "dequantize" else case.out_dtype
    parameters = {**_channels(case, draw, codes), "dtype": case.out_dtype.name}
    if case.rounding != "half_even":
        parameters["rounding"] = case.rounding
    if case.layer == "requantize":
        parameters |= {"src_scale": _float(case.src_scale), "src_zero_point": case.src_zero_point}
    if case.layer != "quantize":
        return Call({"q": values.codes(draw.data_generator(), case.dtype, case.shape)}, parameters)
    if case.parts:
        return Call({"x": sweeps.floats(case.pattern, draw.number)}, parameters)
    if case.pattern == values.REPEATED:
        info = TensorInfo(case.shape, codes, case.scale, case.zero_point)
    else:
        layout = parameters["scale"], parameters["zero_point"], case.axis, case.block_size
        info = TensorInfo(case.shape, codes, *layout)
    scale, zero_point = quantization_of(info).broadcastable(case.shape)
    aim = Aim(draw.data_generator(), case.shape, case.dtype, scale, zero_point, codes)
    return Call({"x": floats_for(case.pattern, aim)}, parameters)


def _channels(case: Case, draw: Draw, codes: DType) -> dict[str, Any]:
    """Powers of two stay so, to keep their ties exact; a zero point of 0 stays symmetric."""
    scale = _float(case.scale)
    if case.axis is None:
        return {"scale": scale, "zero_point": case.zero_point}
    shape, layout = case.shape[case.axis :][:1], {"axis": case.axis}
    if case.block_size:
        shape = blocks_shape(case.shape, case.axis, case.block_size)
        layout["block_size"] = case.block_size
    rng = draw.parameter_generator()
    count = values.pool_size(shape) if case.block_size else shape[0]
    exponents = np.cumsum(rng.integers(1, 7, count)) % 7 - 3.0
    if case.pattern == values.REPEATED:
        exponents *= 0  # the same values must suit every channel
    if math.frexp(scale)[0] != 0.5:
        exponents += rng.random(count)
    low, high = code_range(codes)
    if codes in NARROW_INTEGERS:
        zero_points = rng.integers(low, high + 1, count)
    else:
        zero_points = case.zero_point + rng.integers(-20, 21, count)
    return {
        "scale": values.filled((scale * 2**exponents).astype(np.float32), shape),
        "zero_point": values.filled((zero_points * (case.zero_point != 0)).astype(codes), shape),
        **layout,
    }


def _float(value: float | None) -> float:
    return float(np.float32(value))
