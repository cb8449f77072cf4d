"""matmul_gguf and matmul_gguf_experts: their functions, designs and operators."""

import math

from suite.impl.matmul.plans import GgufProduct
from suite.impl.runtime.calls import Device, Input, Output, call, on_device_or, on_host
from suite.impl.runtime.design import Design, inferred
from suite.impl.runtime.operator import OperatorWithWeights, methods_for
from suite.reference.gguf.operands import format_of
from suite.reference.matmul.operands import (
    experts_product_of,
    id_array,
    product_of,
    require_known_experts,
)
from suite.tensor.arrays import byte_array, float_array
from suite.tensor.info import Shaped, TensorInfo, info_of


def matmul_gguf(
    x: Input, data: Input, format: str, *, arithmetic: str = "float32", device: Device = None
) -> Output:
    """x @ dequantize_gguf(data, format).T. With "int8", x is quantized in blocks of 32 first."""
    source, weights = on_device_or(float_array, "x", x), on_device_or(byte_array, "data", data)
    layer_design = design(source, weights, format=format, arithmetic=arithmetic)
    return call(layer_design, device, source, weights)[0]


def matmul_gguf_experts(
    x: Input,
    data: Input,
    ids: Input,
    format: str,
    *,
    arithmetic: str = "float32",
    device: Device = None,
) -> Output:
    """y[t, u] = dequantize_gguf(data[ids[t, u]], format) @ x[t, u % R], as in matmul_gguf."""
    source, weights = on_device_or(float_array, "x", x), on_device_or(byte_array, "data", data)
    picks = on_device_or(id_array, "ids", ids)
    layer_design = experts_design(source, weights, picks, format=format, arithmetic=arithmetic)
    require_known_experts(on_host(picks), experts=weights.shape[0])
    return call(layer_design, device, source, picks, weights)[0]


def design(
    x: Shaped,
    data: Shaped,
    y: TensorInfo | None = None,
    *,
    format: str,
    arithmetic: str = "float32",
) -> Design:
    y = inferred("y", y, product_of(x, data, format, arithmetic))
    return _design("matmul_gguf", {"x": info_of(x)}, data, y, format, arithmetic)


def experts_design(
    x: Shaped,
    data: Shaped,
    ids: Shaped,
    y: TensorInfo | None = None,
    *,
    format: str,
    arithmetic: str = "float32",
) -> Design:
    y = inferred("y", y, experts_product_of(x, data, ids, format, arithmetic))
    inputs = {"x": info_of(x), "ids": info_of(ids)}
    return _design("matmul_gguf_experts", inputs, data, y, format, arithmetic)


def _design(
    layer: str,
    inputs: dict[str, TensorInfo],
    data: Shaped,
    y: TensorInfo,
    format: str,
    arithmetic: str,
) -> Design:
    product = GgufProduct(
        inputs["x"].shape,
        matrices=math.prod(data.shape[:-2]),
        columns=data.shape[-2],
        format=format_of(format),
        is_int8=arithmetic == "int8",  # more precision is always legal, so float16 runs as float32
        ids=inputs["ids"].shape if "ids" in inputs else None,
    )
    weights, kernel = {"data": info_of(data)}, kernel_for(arithmetic)
    return Design(layer, inputs, {"y": y}, product.plan, weights, product.prepare, kernel)


def kernel_for(arithmetic: str = "float32", **others: object) -> str:
    return "int8" if arithmetic == "int8" else "float"


class MatmulGguf(OperatorWithWeights):
    """`prepare` takes the weights' bytes, once; then it runs on (x, y). They stay quantized."""

    validate, configure = methods_for(design)


class MatmulGgufExperts(OperatorWithWeights):
    """As MatmulGguf, but it runs on (x, ids, y). An id that names no expert gives a row of NaN."""

    validate, configure = methods_for(experts_design)
