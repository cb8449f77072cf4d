"""scale_factor_symm8 and quantize_symm8: symm8.cl."""

from suite.backend.launch import Tensor
from suite.impl.runtime.calls import Device, Input, Output, call, on_device_or
from suite.impl.runtime.design import Design, inferred
from suite.impl.runtime.operator import Operator, methods_for
from suite.impl.skeletons.planning import Kernel
from suite.impl.skeletons.rows import Reduction
from suite.reference.symm8.operands import scales_of
from suite.tensor.arrays import float_array
from suite.tensor.info import Shaped, TensorInfo, info_of
from suite.tensor.types import INT8


def scale_factor_symm8(x: Input, *, device: Device = None) -> Output:
    """max(abs(x)) / 127 over the last axis."""
    source = on_device_or(float_array, "x", x)
    return call(scale_factor_design(source), device, source)[0]


def quantize_symm8(x: Input, *, device: Device = None) -> tuple[Output, Output]:
    """int8 codes within ±127 at each row's own scale, and the scales."""
    source = on_device_or(float_array, "x", x)
    return call(quantize_design(source), device, source)


def scale_factor_design(x: Shaped, scales: TensorInfo | None = None) -> Design:
    scales = inferred("scales", scales, scales_of(x))
    kernel = Kernel("symm8/symm8.cl", "scale_factor_symm8", x.dtype, x.dtype)
    reduction = Reduction(kernel, scales.size, x.shape[-1], Tensor("scales"))
    return Design("scale_factor_symm8", {"x": info_of(x)}, {"scales": scales}, reduction.plan)


def quantize_design(
    x: Shaped, q: TensorInfo | None = None, scales: TensorInfo | None = None
) -> Design:
    scales = inferred("scales", scales, scales_of(x))
    outputs = {"q": inferred("q", q, TensorInfo(x.shape, INT8)), "scales": scales}
    kernel = Kernel("symm8/symm8.cl", "quantize_symm8", x.dtype, INT8)
    reduction = Reduction(kernel, scales.size, x.shape[-1], Tensor("scales"), Tensor("q"))
    return Design("quantize_symm8", {"x": info_of(x)}, outputs, reduction.plan)


class ScaleFactorSymm8(Operator):
    """Runs on (x, scales)."""

    validate, configure = methods_for(scale_factor_design)


class QuantizeSymm8(Operator):
    """Runs on (x, q, scales)."""

    validate, configure = methods_for(quantize_design)
