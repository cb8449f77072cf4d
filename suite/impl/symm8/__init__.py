"""scale_factor_symm8 and quantize_symm8: symm8.cl."""

from suite.backend.launch import Launch, Tensor
from suite.impl.runtime.calls import Device, Input, Output, call, host_or_device
from suite.impl.runtime.design import Design, TunedLayer, inferred
from suite.impl.runtime.operator import Operator, configurer, validator
from suite.impl.skeletons.planning import Kernel
from suite.impl.skeletons.rows import plan_reduce, plan_reduce_and_map
from suite.impl.tuning import Target
from suite.reference.symm8.operands import scales_of
from suite.tensor.arrays import float_array
from suite.tensor.info import Shaped, TensorInfo, info_of
from suite.tensor.types import INT8

_X, _Q, _SCALES = Tensor("x"), Tensor("q"), Tensor("scales")


def scale_factor_symm8(x: Input, *, device: Device = None) -> Output:
    """max(abs(x)) / 127 over the last axis."""
    source = host_or_device(float_array, "x", x)
    return call(_scale_factor(source), device, source)[0]


def quantize_symm8(x: Input, *, device: Device = None) -> tuple[Output, Output]:
    """int8 codes within ±127 at each row's own scale, and the scales."""
    source = host_or_device(float_array, "x", x)
    q, scales = call(_quantize(source), device, source)
    return q, scales


def _scale_factor(x: Shaped, scales: TensorInfo | None = None) -> Design:
    scales = inferred("scales", scales, scales_of(x))
    kernel = Kernel("symm8/symm8.cl", "scale_factor_symm8", x.dtype)
    rows, length = scales.size, x.shape[-1]

    def plan(target: Target) -> list[Launch]:
        return plan_reduce(target, kernel, _X, _SCALES, rows=rows, length=length)

    return Design("scale_factor_symm8", {"x": info_of(x)}, {"scales": scales}, plan)


def _quantize(x: Shaped, q: TensorInfo | None = None, scales: TensorInfo | None = None) -> Design:
    scales = inferred("scales", scales, scales_of(x))
    outputs = {"q": inferred("q", q, TensorInfo(x.shape, INT8)), "scales": scales}
    kernel = Kernel("symm8/symm8.cl", "quantize_symm8", x.dtype, INT8)
    rows, length = scales.size, x.shape[-1]

    def plan(target: Target) -> list[Launch]:
        return plan_reduce_and_map(target, kernel, _X, _Q, _SCALES, rows=rows, length=length)

    return Design("quantize_symm8", {"x": info_of(x)}, outputs, plan)


class ScaleFactorSymm8(Operator):
    """Runs on (x, scales)."""

    validate = validator(_scale_factor)
    configure = configurer(_scale_factor)


class QuantizeSymm8(Operator):
    """Runs on (x, q, scales)."""

    validate = validator(_quantize)
    configure = configurer(_quantize)


_FOLDERS = "symm8", "skeletons/rows", "skeletons/map"
LAYERS = (
    TunedLayer("scale_factor_symm8", _scale_factor, _FOLDERS),
    TunedLayer("quantize_symm8", _quantize, _FOLDERS),
)
