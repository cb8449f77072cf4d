"""quantize, dequantize and requantize: affine.cl."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from suite.backend.launch import Launch, Tensor
from suite.impl.runtime.calls import Device, Input, Output, call, code_info, on_device_or, on_host
from suite.impl.runtime.design import Design, inferred
from suite.impl.runtime.operator import Operator, methods_for
from suite.impl.skeletons.map import Pair, channels_of, plan_map
from suite.impl.skeletons.planning import Kernel
from suite.impl.tuning import Target
from suite.reference.affine.operands import codes_of, per_tensor_codes_of
from suite.tensor import types
from suite.tensor.arrays import code_array, float_array
from suite.tensor.info import Shaped, TensorInfo, require_like
from suite.tensor.parameters import Quantization, require_rounding
from suite.tensor.types import FLOAT32, FLOATS, INT32, INTEGERS, DType, code_range, require_type

_LARGEST_MULTIPLIER = 512  # for requantize: 255 times this is below rounding.h's BEYOND_ANY_CODE
_READ_TYPES = (*INTEGERS, INT32)  # of the integer codes that dequantize takes
# The names of each layer's input and output.
_NAMES = {"quantize": ("x", "q"), "dequantize": ("q", "x"), "requantize": ("q", "out")}


def quantize(
    x: Input,
    scale: Input,
    zero_point: Input = 0,
    dtype: DTypeLike = "int8",
    *,
    axis: int | None = None,
    block_size: int | None = None,
    rounding: str = "half_even",
    device: Device = None,
) -> Output:
    """clamp(round(x / scale) + zero_point)."""
    affine = {"scale": on_host(scale), "zero_point": on_host(zero_point)}
    source = on_device_or(float_array, "x", x)
    design = quantize_design(source, dtype, rounding, **affine, axis=axis, block_size=block_size)
    return call(design, device, source)[0]


def dequantize(
    q: Input,
    scale: Input,
    zero_point: Input = 0,
    dtype: DTypeLike = "float32",
    *,
    axis: int | None = None,
    block_size: int | None = None,
    device: Device = None,
) -> Output:
    """float32(q - zero_point) * scale."""
    affine = {"scale": on_host(scale), "zero_point": on_host(zero_point)}
    source = on_device_or(code_array, "q", q, zero_point=affine["zero_point"], types=_READ_TYPES)
    design = dequantize_design(code_info(source), dtype, **affine, axis=axis, block_size=block_size)
    return call(design, device, source)[0]


def requantize(
    q: Input,
    src_scale: Input,
    src_zero_point: Input,
    scale: Input,
    zero_point: Input = 0,
    dtype: DTypeLike = "int8",
    *,
    rounding: str = "half_even",
    device: Device = None,
) -> Output:
    """quantize(dequantize(q)), in one pass."""
    src_scale, src_zero_point = on_host(src_scale), on_host(src_zero_point)
    output = {"scale": on_host(scale), "zero_point": on_host(zero_point), "rounding": rounding}
    source = on_device_or(code_array, "q", q, zero_point=src_zero_point)
    design = requantize_design(code_info(source), src_scale, src_zero_point, dtype=dtype, **output)
    return call(design, device, source)[0]


def quantize_design(
    x: Shaped, dtype: DTypeLike, rounding: str = "half_even", **affine: Any
) -> Design:
    """`affine` has the scale, zero point, axis and block size, by the names in `TensorInfo`."""
    require_type("x", x.dtype, FLOATS)
    dst = TensorInfo(x.shape, dtype, **affine)
    return _to_codes(TensorInfo(x.shape, x.dtype), dst, rounding=rounding)


def dequantize_design(q: Shaped, dtype: DTypeLike, **affine: Any) -> Design:
    return _to_floats(TensorInfo(q.shape, q.dtype, **affine), TensorInfo(q.shape, dtype))


def requantize_design(q: Shaped, src_scale: Any, src_zero_point: Any, **output: Any) -> Design:
    """`output` has the rounding, and the type, scale and zero point of the new codes."""
    require_type("q", q.dtype, INTEGERS)
    rounding = output.pop("rounding", "half_even")
    src = TensorInfo(q.shape, q.dtype, src_scale, src_zero_point)
    return _to_codes(src, TensorInfo(q.shape, **output), rounding=rounding)


def _to_codes(src: TensorInfo, dst: TensorInfo, *, rounding: str = "half_even") -> Design:
    require_type("the source", src.dtype, FLOATS + INTEGERS)
    require_rounding(rounding, dst.dtype)
    require_like("the output", dst, TensorInfo(src.shape, dst.dtype))
    layer, src_scale, src_zero_point = "quantize", 0.0, 0.0
    multiplier = 0.0  # if above 0, this one factor replaces both scales of requantize
    if src.dtype in FLOATS:
        quantization = codes_of("the output", dst)
    else:
        layer, src_quantization = "requantize", per_tensor_codes_of("q", src, "src_")
        quantization = per_tensor_codes_of("the output", dst)
        if rounding == "half_even":  # `_multiplier` checks its factor only for this rounding
            multiplier = _multiplier(src.dtype, src_quantization, quantization)
        src_scale = multiplier or src_quantization.scales[0]
        src_zero_point = src_quantization.zero_points[0]
    macros = {"ROUNDING": rounding.upper(), "MULTIPLIER": int(multiplier > 0)}
    kernel = Kernel("affine/affine.cl", layer, src.dtype, dst.dtype, macros)
    return _design(kernel, src, dst, quantization, constants=(src_scale, src_zero_point))


def _to_floats(src: TensorInfo, dst: TensorInfo | None = None) -> Design:
    quantization = codes_of("q", src, types=types.READABLE_CODES)
    dst = inferred("the output", dst, TensorInfo(src.shape, dst.dtype if dst else FLOAT32))
    require_type("the output", dst.dtype, FLOATS)
    kernel = Kernel("affine/affine.cl", "dequantize", src.dtype, dst.dtype)
    return _design(kernel, src, dst, quantization, constants=(0, 0))  # it uses no constants


def _design(
    kernel: Kernel, src: TensorInfo, dst: TensorInfo, quantization: Quantization, constants: Pair
) -> Design:
    src_name, dst_name = _NAMES[kernel.entry]

    def plan(target: Target) -> list[Launch]:
        channels = channels_of(quantization, src.shape, kernel.width(target))
        tensors = Tensor(src_name), Tensor(dst_name)
        return plan_map(target, kernel, *tensors, channels, src.size, constants)

    return Design(kernel.entry, {src_name: src}, {dst_name: dst}, plan)


def _multiplier(codes: DType, src: Quantization, dst: Quantization) -> float:
    """A factor that requantizes all 256 codes exactly as the two scales do; 0 if none does."""
    # Only 8-bit and narrower codes are few enough to try them all here.
    if codes.itemsize > 1:
        return 0.0
    low, high = code_range(codes)
    steps = (np.arange(low, high + 1) - src.zero_points).astype(FLOAT32)
    with np.errstate(all="ignore"):
        wanted, ratio = np.rint(steps * src.scales / dst.scales), src.scales / dst.scales
        for factor in (ratio, np.nextafter(ratio, 0), np.nextafter(ratio, np.inf)):
            if factor < _LARGEST_MULTIPLIER and np.array_equal(np.rint(steps * factor), wanted):
                return float(factor[0])
    return 0.0


class Quantize(Operator):
    """Floats to codes or, where `src` is quantized itself, codes to codes."""

    validate, configure = methods_for(_to_codes)


class Dequantize(Operator):
    """Codes to floats: float32, unless `dst` says otherwise."""

    validate, configure = methods_for(_to_floats)
