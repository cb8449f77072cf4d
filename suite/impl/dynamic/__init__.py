"""dynamic_quantize: dynamic.cl."""

from dataclasses import replace

from suite.backend.launch import Launch, Scratch, Tensor
from suite.impl.runtime.calls import DESIGNS, Device, Input, Output, call, host_or_device
from suite.impl.runtime.context import Context
from suite.impl.runtime.operator import Design, Operator, inferred, status_of
from suite.impl.skeletons.planning import Kernel, placed
from suite.impl.skeletons.rows import plan_reduce_and_map
from suite.impl.tuning import Target
from suite.reference.dynamic.operands import dynamic_codes_of
from suite.tensor.arrays import float_array
from suite.tensor.info import Shaped, Status, TensorInfo, info_of
from suite.tensor.types import FLOAT32, UINT8

_TABLE = Scratch("parameters", 2 * FLOAT32.itemsize)


class DynamicQuantize(Operator):
    """Runs on (x, q, scale, zero_point)."""

    @staticmethod
    def validate(
        x: TensorInfo,
        q: TensorInfo | None = None,
        scale: TensorInfo | None = None,
        zero_point: TensorInfo | None = None,
    ) -> Status:
        return status_of(_design, x, q, scale, zero_point)

    def configure(
        self,
        context: Context,
        x: TensorInfo,
        q: TensorInfo | None = None,
        scale: TensorInfo | None = None,
        zero_point: TensorInfo | None = None,
    ) -> None:
        self._configure(context, _design(x, q, scale, zero_point))


def dynamic_quantize(x: Input, *, device: Device = None) -> tuple[Output, Output, Output]:
    """uint8 codes over the tensor's own range and zero, with their scale and zero point."""
    source = host_or_device(float_array, "x", x)
    q, scale, zero_point = call("dynamic_quantize", _design(source), device, source)
    return q, scale, zero_point


def _design(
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
    kernel, count = (
        Kernel("dynamic/dynamic.cl", "dynamic_quantize", x.dtype, UINT8),
        outputs["q"].size,
    )

    def plan(target: Target) -> list[Launch]:
        memory = Tensor("x"), Tensor("q"), _TABLE
        *earlier, last = plan_reduce_and_map(target, kernel, *memory, rows=1, length=count)
        more = placed(Tensor("scale"), Tensor("zero_point"))
        return [*earlier, replace(last, arguments=(*last.arguments, *more))]

    return Design({"x": info_of(x)}, outputs, plan, layer="dynamic_quantize")


DESIGNS.update(dynamic_quantize=_design)
