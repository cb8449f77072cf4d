"""matmul_gguf: pack.cl once, and then activations.cl and matmul.cl."""

import math

from suite.impl.matmul.plans import GgufProduct
from suite.impl.runtime.calls import Device, Input, Output, call, host_or_device
from suite.impl.runtime.design import Design, TunedLayer, inferred
from suite.impl.runtime.operator import OperatorWithWeights, configurer, validator
from suite.impl.skeletons.product.tiling import Sizes
from suite.reference.gguf.operands import format_of
from suite.reference.matmul.operands import product_of
from suite.tensor.arrays import byte_array, float_array
from suite.tensor.info import Shaped, TensorInfo, info_of


def matmul_gguf(
    x: Input, data: Input, format: str, *, arithmetic: str = "float32", device: Device = None
) -> Output:
    """x @ dequantize_gguf(data, format).T. With "int8", x is quantized in blocks of 32 first."""
    source, weights = host_or_device(float_array, "x", x), host_or_device(byte_array, "data", data)
    design = _design(source, weights, format=format, arithmetic=arithmetic)
    return call(design, device, source, weights)[0]


def _design(
    x: Shaped,
    data: Shaped,
    y: TensorInfo | None = None,
    *,
    format: str,
    arithmetic: str = "float32",
) -> Design:
    y = inferred("y", y, product_of(x, data, format, arithmetic))
    sizes = Sizes(math.prod(x.shape[:-1]), data.shape[0], x.shape[-1])
    # More precision is always legal, so float16 runs as float32. So does a sum of no terms.
    product = GgufProduct(sizes, format_of(format), arithmetic == "int8" and sizes.depth > 0)
    inputs, weights, kernel = {"x": info_of(x)}, {"data": info_of(data)}, _kernel_for(arithmetic)
    return Design("matmul_gguf", inputs, {"y": y}, product.plan, weights, product.prepare, kernel)


def _kernel_for(arithmetic: str = "float32", **others: object) -> str:
    return "int8" if arithmetic == "int8" else "float"


class MatmulGguf(OperatorWithWeights):
    """`prepare` takes the weights' bytes, once; then it runs on (x, y). They stay quantized."""

    validate = validator(_design)
    configure = configurer(_design)


_FOLDERS = "matmul", "gguf", "symm8", "skeletons/product"
LAYERS = (
    TunedLayer(
        "matmul_gguf",
        _design,
        _FOLDERS,
        has_weights=True,
        kernels=("int8", "float"),
        kernel_for=_kernel_for,
    ),
)
