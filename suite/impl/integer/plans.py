"""Plans the launches of the integer layers. A tap is one position in a window."""

import math
from dataclasses import replace

import numpy as np

from suite.backend.launch import Constant, Launch, Tensor, Value
from suite.impl.integer.stages import limits_of, stage_table, staged_kernel
from suite.impl.integer.unfolding import unfolding_of
from suite.impl.sizes import ceil_div, round_up
from suite.impl.skeletons.map import MapParameters
from suite.impl.skeletons.planning import (
    CHUNK_BYTES,
    Dispatch,
    Memory,
    launch_of,
    placed,
    values,
)
from suite.impl.skeletons.product import PackedBytes, plan_product
from suite.impl.skeletons.product.tiling import Sizes
from suite.impl.tuning import Target
from suite.reference.integer.operands import Parameters
from suite.tensor.types import INT8, UINT8, DType

# rescale's stage table repeats its channels to at least this length, so a GPU's loads coalesce.
_SHORTEST_PERIOD = 512


class Product:
    """A fully connected layer or a convolution. `params` has its scales, zero points and bias."""

    def __init__(self, sizes: Sizes, x_type: DType, weight_type: DType, params: Parameters) -> None:
        self.sizes, self.x_type, self.weight_type, self.params = sizes, x_type, weight_type, params
        # Packing makes uint8 weights signed by subtracting 128, so their zero point drops too.
        self._w_zero = params.weight_zero_point - (128 if weight_type == UINT8 else 0)

    def prepare(self, target: Target) -> list[Launch]:
        unfolding = unfolding_of(target, self.sizes, self.params.src_zero_point)
        sizes = unfolding.sizes if unfolding else self.sizes
        return self._packed(target, sizes).plan(self.weight_type)

    def plan(self, target: Target) -> list[Launch]:
        if unfolding := unfolding_of(target, self.sizes, self.params.src_zero_point):
            return [unfolding.launch, self._product(target, unfolding.sizes, unfolding.x)]
        return [self._product(target, self.sizes, Tensor("x"))]

    def _packed(self, target: Target, sizes: Sizes) -> PackedBytes:
        return PackedBytes(target, sizes, row_sums=self._w_zero != 0, may_widen=True)

    def _product(self, target: Target, sizes: Sizes, x: Memory) -> Launch:
        params, w_zero = self.params, self._w_zero
        packed = self._packed(target, sizes)
        # The kernel may add 128 to int8 x and to `padding`, which taps outside the image read.
        x_zero = params.src_zero_point + packed.offset_of(self.x_type)  # so x_zero gains it too
        padding = np.full(
            round_up(sizes.tap_bytes, CHUNK_BYTES), params.src_zero_point, self.x_type
        )
        # Over K elements, sum((x - x_zero) * (w - w_zero)) is K * x_zero * w_zero, which joins the
        # bias here, plus sum(x * w) - x_zero * sum(w) - w_zero * sum(x), which the kernel computes.
        # K includes the zero points with which unfold.cl fills a tap.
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
