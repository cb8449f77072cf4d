"""Plans the launches of the integer layers."""

import math
from dataclasses import dataclass

import numpy as np

from suite.backend.launch import Constant, Launch, Scratch, Tensor, Value
from suite.impl.integer.stage import limits_of, planes_of, stage_macros, stored_type
from suite.impl.sizes import ceil_div, round_up
from suite.impl.skeletons.map import MapParameters
from suite.impl.skeletons.planning import CHUNK_BYTES, Dispatch, Kernel, launch_of, placed, values
from suite.impl.skeletons.product import PackedBytes, Windows, as_uint16, plan_product
from suite.impl.skeletons.product.tiling import BYTES, Sizes, native_width, tiling_of
from suite.impl.tuning import LaunchParameters, Target, parameter
from suite.reference.integer.operands import Parameters
from suite.tensor.types import INT8, INT16, INT32, UINT8, DType

# rescale.cl's table repeats to at least this length, so that a GPU's loads of sums coalesce.
_SHORTEST_PERIOD = 512


@dataclass(frozen=True)
class DepthwiseParameters(LaunchParameters, skeleton="depthwise"):
    group: int = parameter(cpu=(1,), any=(128, 64, 256))
    # How many neighbouring outputs share their loads: at a stride of 1, and at any other stride.
    strip: int = parameter(cpu=(4, 2, 7), gpu=(7, 2, 4), lanes=(2, 1, 4))
    strided_strip: int = parameter(cpu=(4, 2, 7), any=(2, 1, 4))


@dataclass(frozen=True)
class Product:
    """A fully connected layer or, with `windows`, a convolution."""

    sizes: Sizes
    windows: Windows | None
    x_type: DType
    weight_type: DType
    given: Parameters

    def prepare(self, target: Target) -> list[Launch]:
        return [self._packed(target).plan(target)]

    def plan(self, target: Target) -> list[Launch]:
        sizes, given, packed = self.sizes, self.given, self._packed(target)
        x_zero, w_zero = given.src_zero_point + packed.offset_of(self.x_type), self._w_zero
        planes = planes_of(given, added=sizes.taps * sizes.depth * x_zero * w_zero)
        padding = np.full(round_up(sizes.depth, CHUNK_BYTES), given.src_zero_point, self.x_type)
        tables = (
            packed.sums,
            Constant(packed.by_column(*planes)),
            Constant(padding),
            limits_of(given),
            Value(np.array([x_zero, w_zero], np.int32)),
        )
        macros = {"X_SIGNED": int(self.x_type == INT8), "ROW_SUMS": int(w_zero != 0)}
        entry = "quantized_conv2d" if self.windows else "quantized_fully_connected"
        types = UINT8, stored_type(given)
        kernel = Kernel("integer/products.cl", entry, *types, macros | stage_macros(given))
        operands = Tensor("x"), packed.weights, tables
        return [plan_product(target, kernel, packed.tiling, *operands, sizes.depth, self.windows)]

    @property
    def _w_zero(self) -> int:
        """The zero point of the packed weights, which are always signed."""
        return self.given.weight_zero_point - (128 if self.weight_type == UINT8 else 0)

    def _packed(self, target: Target) -> PackedBytes:
        tiling = tiling_of(target, BYTES, self.sizes, row_sums=self._w_zero != 0)
        return PackedBytes(tiling, self.weight_type)


class Depthwise(Product):
    """A convolution whose groups have one input channel each."""

    def prepare(self, target: Target) -> list[Launch]:
        outputs, plane = len(self.given.bias), self._plane(target)
        table = np.pad(planes_of(self.given), ((0, 0), (0, plane - outputs)))
        weights, stages = self._scratch(target)
        sign = 128 if self.weight_type == UINT8 else 0  # flipping this bit makes uint8 signed
        arguments = (
            *placed(Tensor("weights")),
            weights,
            Constant(table),
            stages,
            *values(np.uint32, outputs, plane, self.sizes.taps, sign),
            *values(np.int32, self._w_zero, self.given.src_zero_point),
        )
        kernel = Kernel("integer/pack_depthwise.cl", "pack_depthwise")
        return [launch_of(target, kernel, {}, arguments, Dispatch(items=plane, group=32))]

    def plan(self, target: Target) -> list[Launch]:
        sizes, windows, settings = self.sizes, self.windows, target.parameters(DepthwiseParameters)
        assert windows is not None
        # `lines` are the rows of output pixels, in all images.
        lines, plane = sizes.rows // windows.out_width, self._plane(target)
        kernel_height, stride = sizes.taps // windows.kernel_width, windows.stride_x
        strip = settings.strip if stride == 1 else settings.strided_strip
        is_3x3 = (kernel_height, windows.kernel_width, windows.dilation_x) == (3, 3, 1)
        numbers = [*windows, kernel_height, sizes.groups, sizes.columns, plane]
        arguments = (
            *placed(Tensor("x")),
            *self._scratch(target),
            *placed(Tensor("y")),
            *values(np.uint64, lines),
            as_uint16(numbers),
            limits_of(self.given),
        )
        macros = {
            "WIDTH": native_width(target),
            "STRIP": strip,
            "STRIDE": stride if is_3x3 and stride <= 2 else 0,
            **stage_macros(self.given),
        }
        kernel = Kernel("integer/depthwise.cl", "depthwise", self.x_type, stored_type(self.given))
        items_in_line = ceil_div(windows.out_width, strip) * plane // native_width(target)
        inputs = lines // windows.out_height * windows.height * windows.width * sizes.groups
        count = max(inputs, sizes.rows * plane, sizes.taps * plane)
        work = Dispatch(lines if target.cpu_shape else lines * items_in_line, settings.group, count)
        return [launch_of(target, kernel, macros, arguments, work)]

    def _plane(self, target: Target) -> int:
        """The output channels, padded to whole vectors."""
        return round_up(len(self.given.bias), native_width(target))

    def _scratch(self, target: Target) -> tuple[Scratch, Scratch]:
        plane = self._plane(target)
        weights = Scratch("packed weights", self.sizes.taps * plane * INT16.itemsize)
        return weights, Scratch("stages", 3 * plane * INT32.itemsize)


def plan_rescale(count: int, given: Parameters, target: Target) -> list[Launch]:
    settings, channels = target.parameters(MapParameters), len(given.bias)
    kernel = Kernel("integer/rescale.cl", "rescale", INT32, UINT8, stage_macros(given))
    width = kernel.width(target)
    period = min(round_up(_SHORTEST_PERIOD, math.lcm(channels, width)), round_up(count, width))
    table = planes_of(given).take(np.arange(period) % channels, axis=1)
    tensors = placed(Tensor("sums"), Tensor("y"))
    arguments = *tensors, Constant(table), *values(np.uint64, count, period), limits_of(given)
    # A GPU's work-item takes vectors a period apart, so the launch covers whole sets of periods.
    reach = count if target.cpu_shape else round_up(count, settings.vectors * period)
    items = ceil_div(reach, settings.vectors * width)
    work = Dispatch(items, settings.group, count=reach, compute_bound=True)
    return [launch_of(target, kernel, {"VECTORS": settings.vectors}, arguments, work)]
