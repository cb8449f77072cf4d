"""matmul_gguf: pack.cl once, and then activations.cl and matmul.cl."""

import math

from suite.impl.matmul.plans import GgufProduct
from suite.impl.runtime.calls import DESIGNS, Device, Input, Output, call, host_or_device
from suite.impl.runtime.context import Context
from suite.impl.runtime.operator import Design, OperatorWithWeights, inferred, status_of
from suite.impl.skeletons.product.tiling import Sizes
from suite.impl.tuning.entries import PRODUCTS, Variants
from suite.reference.gguf.operands import format_of
from suite.reference.matmul.operands import product_of
from suite.tensor.arrays import byte_array, float_array
from suite.tensor.info import Shaped, Status, TensorInfo, info_of


class MatmulGguf(OperatorWithWeights):
    """`prepare` takes the weights' bytes, once; then it runs on (x, y). They stay quantized."""

    @staticmethod
    def validate(
        x: TensorInfo,
        data: TensorInfo,
        y: TensorInfo | None = None,
        *,
        format: str,
        arithmetic: str = "float32",
    ) -> Status:
        return status_of(_design, x, data, format, arithmetic, y)

    def configure(
        self,
        context: Context,
        x: TensorInfo,
        data: TensorInfo,
        y: TensorInfo | None = None,
        *,
        format: str,
        arithmetic: str = "float32",
    ) -> None:
        self._configure(context, _design(x, data, format, arithmetic, y))


def matmul_gguf(
    x: Input, data: Input, format: str, *, arithmetic: str = "float32", device: Device = None
) -> Output:
    """x @ dequantize_gguf(data, format).T. With "int8", x is quantized in blocks of 32 first."""
    source, weights = host_or_device(float_array, "x", x), host_or_device(byte_array, "data", data)
    design = _design(source, weights, format, arithmetic)
    return call("matmul_gguf", design, device, source, weights)[0]


def _design(
    x: Shaped, data: Shaped, format: str, arithmetic: str = "float32", y: TensorInfo | None = None
) -> Design:
    y = inferred("y", y, product_of(x, data, format, arithmetic))
    sizes = Sizes(math.prod(x.shape[:-1]), data.shape[0], x.shape[-1])
    # More precision is always legal, so float16 runs as float32. So does a sum of no terms.
    product = GgufProduct(sizes, format_of(format), arithmetic == "int8" and sizes.depth > 0)
    once = {"data": info_of(data)}
    return Design(
        {"x": info_of(x)},
        {"y": y},
        product.plan,
        once,
        product.prepare,
        layer="matmul_gguf",
        arithmetic=arithmetic,
    )


DESIGNS.update(matmul_gguf=_design)
PRODUCTS["matmul_gguf"] = Variants(
    ("int8", "float"), lambda x, data, arithmetic: "int8" if arithmetic == "int8" else "float"
)
