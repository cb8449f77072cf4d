"""Plans the launches of the integer layers."""

import math

import numpy as np

from suite.backend.launch import Constant, Launch, Scratch, Tensor, Value
from suite.impl.sizes import ceil_div, round_up
from suite.impl.skeletons.map import MapParameters
from suite.impl.skeletons.planning import CHUNK_BYTES, Dispatch, Kernel, launch_of, placed, values
from suite.impl.skeletons.product import PackedBytes, as_uint16, plan_product
from suite.impl.skeletons.product.tiling import Sizes, native_width
from suite.impl.tuning import LaunchParameters, Target, parameter
from suite.reference.integer.operands import DOUBLE_ROUNDING, FLOAT, Parameters
from suite.tensor.types import INT8, INT16, INT32, UINT8, Array, DType

# rescale.cl's table repeats to at least this length, so that a GPU's loads of sums coalesce.
_SHORTEST_PERIOD = 512


class DepthwiseParameters(LaunchParameters, skeleton="depthwise"):
    group: int = parameter(cpu=(1,), any=(128, 64, 256))
    # How many neighbouring outputs share their loads: at a stride of 1, and at any other stride.
    strip: int = parameter(cpu=(4, 2, 7), gpu=(7, 2, 4), lanes=(2, 1, 4))
    strided_strip: int = parameter(cpu=(4, 2, 7), any=(2, 1, 4))


class Product:
    """A fully connected layer or a convolution. `given` has its scales, zero points and bias."""

    def __init__(self, sizes: Sizes, x_type: DType, weight_type: DType, given: Parameters) -> None:
        self.sizes, self.x_type, self.weight_type, self.given = sizes, x_type, weight_type, given
        # The zero point of the packed weights, which are always signed.
        self._w_zero = given.weight_zero_point - (128 if weight_type == UINT8 else 0)

    def prepare(self, target: Target) -> list[Launch]:
        return PackedBytes(target, self.sizes, row_sums=self._w_zero != 0).plan(self.weight_type)

    def plan(self, target: Target) -> list[Launch]:
        sizes, given, w_zero = self.sizes, self.given, self._w_zero
        packed = PackedBytes(target, sizes, row_sums=w_zero != 0)
        x_zero = given.src_zero_point + packed.offset_of(self.x_type)
        planes = _stage_table(given, added=sizes.taps * sizes.depth * x_zero * w_zero)
        padding = np.full(round_up(sizes.depth, CHUNK_BYTES), given.src_zero_point, self.x_type)
        stages = Constant(packed.by_column(*planes))
        zeros = Value(np.array([x_zero, w_zero], np.int32))
        tables = packed.sums, stages, Constant(padding), _limits(given), zeros
        macros = {"X_SIGNED": int(self.x_type == INT8), "ROW_SUMS": int(w_zero != 0)}
        entry = "quantized_conv2d" if sizes.windows else "quantized_fully_connected"
        kernel = _kernel("products.cl", entry, UINT8, given, **macros)
        return [plan_product(target, kernel, packed.tiling, Tensor("x"), packed.weights, *tables)]


class Depthwise(Product):
    """A convolution whose groups have one input channel each."""

    def prepare(self, target: Target) -> list[Launch]:
        outputs, plane = len(self.given.bias), self._plane(target)
        table = np.pad(_stage_table(self.given), ((0, 0), (0, plane - outputs)))
        weights, stages = self._scratch(plane)
        sign = 128 if self.weight_type == UINT8 else 0  # flipping this bit makes uint8 signed
        extents = values(np.uint32, outputs, plane, self.sizes.taps, sign)
        zeros = values(np.int32, self._w_zero, self.given.src_zero_point)
        arguments = *placed(Tensor("weights")), weights, Constant(table), stages, *extents, *zeros
        kernel = Kernel("integer/pack_depthwise.cl", "pack_depthwise")
        return [launch_of(target, kernel, {}, arguments, Dispatch(items=plane, group=32))]

    def plan(self, target: Target) -> list[Launch]:
        sizes, windows, width = self.sizes, self.sizes.windows, native_width(target)
        settings = target.parameters(DepthwiseParameters)
        assert windows is not None
        # `lines` are the rows of output pixels, in all images.
        lines, plane = sizes.rows // windows.out_width, self._plane(target)
        kernel_height, stride = sizes.taps // windows.kernel_width, windows.stride_x
        strip = settings.strip if stride == 1 else settings.strided_strip
        is_3x3 = (kernel_height, windows.kernel_width, windows.dilation_x) == (3, 3, 1)
        layer = as_uint16([*windows, kernel_height, sizes.groups, sizes.columns, plane])
        buffers = *placed(Tensor("x")), *self._scratch(plane), *placed(Tensor("y"))
        arguments = *buffers, *values(np.uint64, lines), layer, _limits(self.given)
        macros = {"STRIP": strip, "STRIDE": stride if is_3x3 and stride <= 2 else 0}
        kernel = _kernel("depthwise.cl", "depthwise", self.x_type, self.given, **macros)
        items_in_line = ceil_div(windows.out_width, strip) * plane // width
        inputs = lines // windows.out_height * windows.height * windows.width * sizes.groups
        count = max(inputs, sizes.rows * plane, sizes.taps * plane)
        work = Dispatch(lines if target.cpu_shape else lines * items_in_line, settings.group, count)
        return [launch_of(target, kernel, {"WIDTH": width}, arguments, work)]

    def _plane(self, target: Target) -> int:
        """The output channels, padded to whole vectors."""
        return round_up(len(self.given.bias), native_width(target))

    def _scratch(self, plane: int) -> tuple[Scratch, Scratch]:
        weights = Scratch("packed weights", self.sizes.taps * plane * INT16.itemsize)
        return weights, Scratch("stages", 3 * plane * INT32.itemsize)


def plan_rescale(count: int, given: Parameters, target: Target) -> list[Launch]:
    settings, channels = target.parameters(MapParameters), len(given.bias)
    kernel = _kernel("rescale.cl", "rescale", INT32, given)
    width = kernel.width(target)
    period = min(round_up(_SHORTEST_PERIOD, math.lcm(channels, width)), round_up(count, width))
    table = _stage_table(given).take(np.arange(period) % channels, axis=1)  # repeats the channels
    tensors = placed(Tensor("sums"), Tensor("y"))
    arguments = *tensors, Constant(table), *values(np.uint64, count, period), _limits(given)
    # A GPU's work-item takes vectors a period apart, so the launch covers whole sets of periods.
    reach = count if target.cpu_shape else round_up(count, settings.vectors * period)
    items = ceil_div(reach, settings.vectors * width)
    work = Dispatch(items, settings.group, count=reach, compute_bound=True)
    return [launch_of(target, kernel, {"VECTORS": settings.vectors}, arguments, work)]


def _kernel(file: str, entry: str, src: DType, given: Parameters, **macros: int) -> Kernel:
    """A kernel that ends in the output stage. One build serves int8 and uint8 outputs."""
    dst = INT32 if given.output_stage is None else UINT8
    stage = {None: "NO_STAGE", FLOAT: "FLOAT"}.get(given.output_stage, "FIXED_POINT")
    return Kernel(f"integer/{file}", entry, src, dst, {**macros, "STAGE": stage})


def _limits(given: Parameters) -> Value:
    """The kernels' argument `limits`: y's zero point, least and greatest code; x's zero point."""
    return Value(np.array([given.zero_point, *given.clamp, given.src_zero_point], np.int32))


def _stage_table(given: Parameters, added: int = 0) -> Array:
    """The table of stage.h, [3][channels]: the bias plus `added`, the multipliers, the shifts."""
    planes = np.zeros((3, len(given.bias)), np.uint32)
    planes[0] = given.bias.view(np.uint32) + np.uint32(added % (1 << 32))
    if given.output_stage == FLOAT:
        with np.errstate(under="ignore"):
            planes[1] = (given.src_scale * given.weight_scales / given.scale).view(np.uint32)
    elif given.output_stage:
        planes[1:] = _fixed_point(given)
    return planes


def _fixed_point(given: Parameters) -> tuple[Array, Array]:
    """Each channel's 31-bit multiplier, and its shifts in the word that stage.h describes."""
    real = float(given.src_scale) * given.weight_scales.astype(np.float64) / float(given.scale)
    # Rounding the double's own bits to 31 digits carries into its exponent where it must.
    rounded = (real.view(np.int64) + (1 << 21)) >> 22
    # A double's bias is 1023. One less gives the exponent for a fraction in [1/2, 1).
    exponents = (rounded >> 30) - 1022
    # 2^30 is the leading one. A multiplier below 2^-32 rounds every sum to zero anyway.
    multipliers = np.where(exponents < -31, 0, rounded % (1 << 30) + (1 << 30))
    # stage.h always shifts right by one more, so a multiplier of 1/2 or more shifts left.
    left, right = np.maximum(exponents + 1, 0), np.clip(-exponents - 1, 0, 30)
    twice = (exponents < 0) & (given.output_stage == DOUBLE_ROUNDING)
    return multipliers, left | right << 8 | twice.astype(np.int64) << 31
