"""Plans the launches of depthwise.cl and pack_depthwise.cl."""

import numpy as np

from suite.backend.launch import Constant, Launch, Scratch, Tensor, Value
from suite.impl.integer.plans import Product
from suite.impl.integer.stages import limits_of, stage_table, staged_kernel
from suite.impl.sizes import ceil_div, round_up
from suite.impl.skeletons.planning import (
    Dispatch,
    Kernel,
    launch_of,
    placed,
    values,
)
from suite.impl.skeletons.product import as_uint_vector, dot_macros
from suite.impl.skeletons.product.tiling import native_width
from suite.impl.tuning import LaunchParameters, Target, parameter
from suite.tensor.types import INT8, INT16, INT32, UINT8


class DepthwiseParameters(LaunchParameters, skeleton="depthwise"):
    group: int = parameter(cpu=(1,), any=(128, 64, 256))
    # How many neighbouring outputs share their loads: at a stride of 1, and at any other stride.
    strip: int = parameter(cpu=(4, 2, 7), gpu=(7, 2, 4), lanes=(2, 1, 4))
    strided_strip: int = parameter(cpu=(4, 2, 7), gpu=(7, 2, 1, 4), lanes=(2, 1, 4))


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
