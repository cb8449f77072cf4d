"""Plans the launches of the integer layers. A tap is one position in a window."""

import math
from dataclasses import replace

import numpy as np

from suite.backend.launch import Constant, Launch, Scratch, Tensor, Value
from suite.impl.integer.stages import limits_of, stage_table, staged_kernel
from suite.impl.integer.unfolding import unfolding_of
from suite.impl.sizes import ceil_div, round_up
from suite.impl.skeletons.map import MapParameters
from suite.impl.skeletons.planning import (
    CHUNK_BYTES,
    Dispatch,
    Kernel,
    Memory,
    launch_of,
    placed,
    values,
)
from suite.impl.skeletons.product import PackedBytes, as_uint_vector, dot_macros, plan_product
from suite.impl.skeletons.product.tiling import Sizes, native_width
from suite.impl.tuning import LaunchParameters, Target, parameter
from suite.reference.integer.operands import Parameters
from suite.tensor.types import INT8, INT16, INT32, UINT8, DType

# rescale's stage table repeats its channels to at least this length, so a GPU's loads coalesce.
_SHORTEST_PERIOD = 512


class DepthwiseParameters(LaunchParameters, skeleton="depthwise"):
    group: int = parameter(cpu=(1,), any=(128, 64, 256))
    # How many neighbouring outputs share their loads: at a stride of 1, and at any other stride.
    strip: int = parameter(cpu=(4, 2, 7), gpu=(7, 2, 4), lanes=(2, 1, 4))
    strided_strip: int = parameter(cpu=(4, 2, 7), gpu=(7, 2, 1, 4), lanes=(2, 1, 4))


class Product:
    """A fully connected layer or a convolution. `params` has its scales, zero points and bias."""

    def __init__(self, sizes: Sizes, x_type: DType, weight_type: DType, params: Parameters) -> None:
        self.sizes, self.x_type, self.weight_type, self.params = sizes, x_type, weight_type, params
        # Packing makes uint8 weights signed by subtracting 128, so their zero point drops too.
        self._w_zero = params.weight_zero_point - (128 if weight_type == UINT8 else 0)

    def prepare(self, target: Target) -> list[Launch]:
        unfolding = unfolding_of(target, self.sizes, self.params.src_zero_point)
        sizes = unfolding.sizes if unfolding else self.sizes
        return PackedBytes(target, sizes, row_sums=self._w_zero != 0, may_widen=True).plan(
            self.weight_type
        )

    def plan(self, target: Target) -> list[Launch]:
        if unfolding := unfolding_of(target, self.sizes, self.params.src_zero_point):
            return [unfolding.launch, self._product(target, unfolding.sizes, unfolding.x)]
        return [self._product(target, self.sizes, Tensor("x"))]

    def _product(self, target: Target, sizes: Sizes, x: Memory) -> Launch:
        params, w_zero = self.params, self._w_zero
        packed = PackedBytes(target, sizes, row_sums=w_zero != 0, may_widen=True)
        # The kernel may add 128 to int8 x and to `padding`, which taps outside the image read.
        x_zero = params.src_zero_point + packed.offset_of(self.x_type)  # so x_zero gains it too
        padding = np.full(
            round_up(sizes.tap_bytes, CHUNK_BYTES), params.src_zero_point, self.x_type
        )
        # Over K elements, sum((x - x_zero) * (w - w_zero)) is K * x_zero * w_zero, which joins the
        # bias here, plus sum(x * w) - x_zero * sum(w) - w_zero * sum(x), which the kernel computes.
        stages = stage_table(params, extra_bias=sizes.taps * sizes.tap_bytes * x_zero * w_zero)
        zeros = Value(np.array([x_zero, w_zero], np.int32))
        constants = Constant(packed.by_column(*stages)), Constant(padding), limits_of(params), zeros
        macros = {"X_SIGNED": int(self.x_type == INT8), "ROW_SUMS": int(w_zero != 0)}
        macros["SHORT_WEIGHTS"] = int(packed.as_shorts)
        entry = "quantized_conv2d" if sizes.windows else "quantized_fully_connected"
        kernel = staged_kernel("products.cl", entry, params, terms=sizes.taps * sizes.depth)
        kernel = replace(kernel, macros={**kernel.macros, **macros})
        arguments = x, packed.weights, packed.sums, *constants
        return plan_product(target, kernel, packed.tiling, *arguments)


class Depthwise(Product):
    """A convolution whose groups have one input channel each."""

    def prepare(self, target: Target) -> list[Launch]:
        outputs, padded_outputs = len(self.params.bias), self._padded_outputs(target)
        table = np.pad(stage_table(self.params), ((0, 0), (0, padded_outputs - outputs)))
        sign_flip = 128 if self.weight_type == UINT8 else 0  # flipping this bit makes uint8 signed
        scalars = values(np.uint32, outputs, padded_outputs, self.sizes.taps, sign_flip)
        zeros = values(np.int32, self._w_zero, self.params.src_zero_point + self._x_offset)
        buffers = *placed(Tensor("weights")), *self._scratch(padded_outputs), Constant(table)
        arguments = *buffers, *scalars, *zeros
        kernel = Kernel("integer/pack_depthwise.cl", "pack_depthwise")
        return [launch_of(target, kernel, {}, arguments, Dispatch(items=padded_outputs, group=32))]

    def plan(self, target: Target) -> list[Launch]:
        sizes, windows, lanes = self.sizes, self.sizes.windows, native_width(target)
        settings = target.parameters(DepthwiseParameters)
        padded_outputs = self._padded_outputs(target)
        assert windows is not None
        kernel_height = sizes.taps // windows.kernel_width
        is_3x3 = (kernel_height, windows.kernel_width, windows.dilation_x) == (3, 3, 1)
        unrolled_stride = windows.stride_x if is_3x3 and windows.stride_x <= 2 else 0  # 0: a loop
        strip = settings.strip if windows.stride_x == 1 else settings.strided_strip  # output pixels
        # Two lines of outputs share their inputs if the second's windows start one tap lower.
        shares_lines = unrolled_stride and windows.stride_y == windows.dilation_y
        band_lines = 2 if shares_lines else 1
        macros = {"STRIP": strip, "STRIDE": unrolled_stride, "LINES": band_lines}
        macros["WINDOW_SUMS"] = int(bool(unrolled_stride and self._w_zero))
        kernel = staged_kernel("depthwise.cl", "depthwise", self.params, terms=sizes.taps)

        # In `sizes`, a row is an output pixel, a group is an input channel, and `columns` counts
        # each input channel's outputs. `layer` and `zeros` fill depthwise.cl's struct Layer.
        images = sizes.rows // (windows.out_height * windows.out_width)
        bands = images * ceil_div(windows.out_height, band_lines)
        layer = [*windows, kernel_height, sizes.groups, sizes.columns, padded_outputs]
        x_zero = self.params.src_zero_point
        zeros = np.array([x_zero + self._x_offset, self._w_zero, self._x_offset, 0], np.int32)
        padding = Constant(np.full(lanes, x_zero, self.x_type))
        tables = padding, *self._scratch(padded_outputs)
        scalars = (
            *values(np.uint64, bands),
            as_uint_vector(layer),
            Value(zeros),
            limits_of(self.params),
        )
        arguments = *placed(Tensor("x")), *tables, *placed(Tensor("y")), *scalars

        strips_per_band = ceil_div(windows.out_width, strip)
        items_per_band = 1 if target.cpu_shape else strips_per_band * (padded_outputs // lanes)
        x_elements = images * windows.height * windows.width * sizes.groups
        # The longest of x, y and the weights decides between 32-bit and 64-bit indices.
        longest = max(x_elements, sizes.rows * padded_outputs, sizes.taps * padded_outputs)
        work = Dispatch(bands * items_per_band, settings.group, count=longest)
        return [launch_of(target, kernel, {**dot_macros(target), **macros}, arguments, work)]

    @property
    def _x_offset(self) -> int:  # what the kernel adds to each code, to make it unsigned
        return 128 if self.x_type == INT8 else 0

    def _padded_outputs(self, target: Target) -> int:
        return round_up(len(self.params.bias), native_width(target))

    def _scratch(self, padded_outputs: int) -> tuple[Scratch, Scratch, Scratch]:
        weights = Scratch("packed weights", self.sizes.taps * padded_outputs * INT16.itemsize)
        three_rows = 3 * padded_outputs * INT32.itemsize
        return weights, Scratch("columns of weights", three_rows), Scratch("stages", three_rows)


def plan_rescale(count: int, params: Parameters, target: Target) -> list[Launch]:
    settings, channels = target.parameters(MapParameters), len(params.bias)
    kernel = staged_kernel("rescale.cl", "rescale", params, terms=None)
    width = kernel.width(target)
    # The table repeats the channels up to the length `period`, so that one load reads a vector's
    # stages. Unless it covers the tensor, it ends after both a whole vector and the last channel.
    repeat_length = math.lcm(channels, width)
    whole_tensor = round_up(count, width)
    period = min(round_up(_SHORTEST_PERIOD, repeat_length), whole_tensor)
    table = stage_table(params).take(np.arange(period) % channels, axis=1)
    tensors = placed(Tensor("sums"), Tensor("y"))
    arguments = *tensors, Constant(table), *values(np.uint64, count, period), limits_of(params)
    # A GPU's work-item takes one vector from each of `settings.vectors` periods, to share a stage.
    padded_count = count if target.cpu_shape else round_up(count, settings.vectors * period)
    items = ceil_div(padded_count, settings.vectors * width)
    work = Dispatch(items, settings.group, count=padded_count, compute_bound=True)
    return [launch_of(target, kernel, {"VECTORS": settings.vectors}, arguments, work)]
