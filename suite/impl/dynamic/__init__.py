"""dynamic_quantize: dynamic.cl."""

from dataclasses import replace

from suite.backend.launch import Launch, Scratch, Tensor
from suite.impl.runtime.calls import Device, Input, Output, call, on_device_or
from suite.impl.runtime.design import Design, inferred
from suite.impl.runtime.operator import Operator, methods_for
from suite.impl.skeletons.planning import Kernel, placed
from suite.impl.skeletons.rows import Reduction
from suite.impl.tuning import Target
from suite.reference.dynamic.operands import dynamic_codes_of
from suite.tensor.arrays import float_array
from suite.tensor.info import Shaped, TensorInfo, info_of
from suite.tensor.types import FLOAT32, UINT8


def dynamic_quantize(x: Input, *, device: Device = None) -> tuple[Output, Output, Output]:
    """uint8 codes over the tensor's own range and zero, with their scale and zero point."""
    source = on_device_or(float_array, "x", x)
    return call(design(source), device, source)


def design(
    x: Shaped,
    q: TensorInfo | None = None,
    scale: TensorInfo | None = None,
    zero_point: TensorInfo | None = None,
) -> Design:
    outputs = {
        "q": inferred("q", q, dynamic_codes_of(x)),
        "scale": inferred("scale", scale, TensorInfo((), FLOAT32)),
        "zero_point": inferred("zero_point", zero_point, TensorInfo((), UINT8)),
    }
    kernel = Kernel("dynamic/dynamic.cl", "dynamic_quantize", x.dtype, UINT8)
    table = Scratch("parameters", 2 * FLOAT32.itemsize)
    reduction = Reduction(kernel, rows=1, length=outputs["q"].size, table=table, codes=Tensor("q"))

    def plan(target: Target) -> list[Launch]:
        *earlier, last = reduction.plan(target)
        # The last launch also writes the scale and the zero point, as dynamic.cl's MORE_ARGUMENTS.
        more = placed(Tensor("scale"), Tensor("zero_point"))
        return [*earlier, replace(last, arguments=(*last.arguments, *more))]

    return Design("dynamic_quantize", {"x": info_of(x)}, outputs, plan)


class DynamicQuantize(Operator):
    """Runs on (x, q, scale, zero_point)."""

    validate, configure = methods_for(design)
