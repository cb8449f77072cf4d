"""quantized_add and quantized_mul, as functions and as operators."""

import functools
from collections.abc import Sequence
from typing import Any

from suite.impl.elementwise.plans import plan
from suite.impl.runtime.calls import Device, Input, Output, call, on_device_or, on_host
from suite.impl.runtime.design import Design, inferred
from suite.impl.runtime.operator import Operator, methods_for
from suite.reference.elementwise.operands import (
    ADD,
    MUL,
    TYPES,
    output_of,
    parameters_of,
    types_for_b,
)
from suite.reference.integer.operands import DOUBLE_ROUNDING
from suite.tensor.arrays import code_array
from suite.tensor.info import Shaped, TensorInfo, info_of


def quantized_add(
    a: Input,
    b: Input,
    a_scale: Input,
    a_zero_point: Input,
    b_scale: Input,
    b_zero_point: Input,
    scale: Input,
    zero_point: Input = 0,
    *,
    clamp: Sequence[int] | None = None,
    output_stage: str = DOUBLE_ROUNDING,
    device: Device = None,
) -> Output:
    """The codes of the sum of two quantized tensors, which broadcast as in NumPy."""
    return _call(ADD, **locals())


def quantized_mul(
    a: Input,
    b: Input,
    a_scale: Input,
    a_zero_point: Input,
    b_scale: Input,
    b_zero_point: Input,
    scale: Input,
    zero_point: Input = 0,
    *,
    clamp: Sequence[int] | None = None,
    output_stage: str = DOUBLE_ROUNDING,
    device: Device = None,
) -> Output:
    """The codes of the product of two quantized tensors, which broadcast as in NumPy."""
    return _call(MUL, **locals())


def _call(layer: str, a: Input, b: Input, device: Device, **options: Any) -> Output:
    options = {name: on_host(value) for name, value in options.items()}
    first = on_device_or(code_array, "a", a, zero_point=options["a_zero_point"], types=TYPES)
    second = on_device_or(code_array, "b", b, types=types_for_b(first))
    return call(design(layer, first, second, **options), device, first, second)[0]


def design(layer: str, a: Shaped, b: Shaped, **options: Any) -> Design:
    """Takes the reference function's arguments."""
    y = output_of(a, b)
    planner = functools.partial(plan, a.shape, b.shape, parameters_of(layer, y.dtype, options))
    return Design(layer, {"a": info_of(a), "b": info_of(b)}, {"y": y}, planner)


def _from_infos(
    layer: str,
    a: TensorInfo,
    b: TensorInfo,
    y: TensorInfo,
    *,
    clamp: Sequence[int] | None = None,
    output_stage: str = DOUBLE_ROUNDING,
) -> Design:
    inferred("y", y, output_of(a, b))  # raises if y does not fit
    options: dict[str, Any] = {"clamp": clamp, "output_stage": output_stage}
    for prefix, info in (("a_", a), ("b_", b), ("", y)):
        options |= {f"{prefix}scale": info.scale, f"{prefix}zero_point": info.zero_point}
    return design(layer, a, b, **options)


class QuantizedAdd(Operator):
    """Runs on (a, b, y). Each info holds its scale and zero point."""

    validate, configure = methods_for(functools.partial(_from_infos, ADD))


class QuantizedMul(Operator):
    """Runs on (a, b, y). Each info holds its scale and zero point."""

    validate, configure = methods_for(functools.partial(_from_infos, MUL))
