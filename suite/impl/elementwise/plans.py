"""Plans the launch of elementwise.cl, whose opening comments explain its arguments."""

from dataclasses import replace

import numpy as np

from suite.backend.launch import Launch, Tensor, Value
from suite.impl.elementwise.factors import Line, Plane, factors_of, line_of, plane_of
from suite.impl.skeletons.map.zip import plan_zip
from suite.impl.skeletons.planning import Kernel
from suite.impl.tuning import Target
from suite.reference.elementwise.operands import ADD, MUL, Parameters
from suite.reference.integer.operands import FLOAT
from suite.tensor.types import Array, Shape, code_range, dtype_of


def plan(a: Shape, b: Shape, params: Parameters, target: Target) -> list[Launch]:
    sources = {"a": a, "b": b}
    if params.layer == ADD and params.b_scale > params.a_scale:
        sources, params = {"b": b, "a": a}, _exchanged(params)
    sign_bit = -code_range(params.dtype)[0]  # 0 for an unsigned type
    (sign_bits,) = np.full(4 // params.dtype.itemsize, -sign_bit, params.dtype).view(np.int32)
    zero_points = params.a_zero_point + sign_bit, params.b_zero_point + sign_bit, params.zero_point
    (of_b, of_result), plane, line = factors_of(params), plane_of(params), line_of(params)
    constants: tuple[Array, ...] = (  # each 0 fills a spare lane of a vector
        np.array([*zero_points, *params.clamp, sign_bits, 0, 0], np.int32),
        np.array([*of_b[:-1], *of_result[:-1]], np.int32),
        np.array([of_b.nudge, of_result.nudge], np.int64),
        np.array(plane or Plane(), np.int32),
        np.array(line or Line(), np.float32),
        np.array([params.a_scale, params.b_scale, params.scale, 0], np.float32),
    )
    stage = "FLOAT" if params.output_stage == FLOAT else "FIXED_POINT"
    if plane or line:
        stage = "PLANE" if plane else "LINE"
    macros = {
        "MULTIPLIES": int(params.layer == MUL),
        "STAGE": stage,
        "LEFT_SHIFT": params.left_shift,
    }
    unsigned = dtype_of(f"u{params.dtype.itemsize}")
    kernel = Kernel("elementwise/elementwise.cl", params.layer, unsigned, unsigned, macros)
    return [plan_zip(target, kernel, sources, Tensor("y"), *map(Value, constants))]


def _exchanged(params: Parameters) -> Parameters:
    params = replace(params, a_scale=params.b_scale, b_scale=params.a_scale)
    return replace(params, a_zero_point=params.b_zero_point, b_zero_point=params.a_zero_point)
