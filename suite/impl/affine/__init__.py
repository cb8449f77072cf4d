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
_IN_OUT = {"quantize": ("x", "q"), "dequantize": ("q", "x"), "requantize": ("q", "out")}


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
    macros = {"ROUNDING": rounding.upper(), "MULTIPLIER": 0}
    if src.dtype in FLOATS:
        kernel = Kernel("affine/affine.cl", "quantize", src.dtype, dst.dtype, macros)
        return _design(kernel, src, dst, codes_of("the output", dst))
    old, new = per_tensor_codes_of("q", src, "src_"), per_tensor_codes_of("the output", dst)
    constants = old.scales[0], old.zero_points[0]
    if rounding == "half_even" and (multiplier := _multiplier(src.dtype, old, new)):
        macros["MULTIPLIER"] = 1  # one multiplier stands for both scales, so nothing is divided
        constants = multiplier, old.zero_points[0]
    kernel = Kernel("affine/affine.cl", "requantize", src.dtype, dst.dtype, macros)
    return _design(kernel, src, dst, new, constants)


def _to_floats(src: TensorInfo, dst: TensorInfo | None = None) -> Design:
    quantization = codes_of("q", src, types=types.READABLE_CODES)
    float_type = dst.dtype if dst else FLOAT32
    dst = inferred("the output", given=dst, wanted=TensorInfo(src.shape, float_type))
    require_type("the output", dst.dtype, FLOATS)
    kernel = Kernel("affine/affine.cl", "dequantize", src.dtype, dst.dtype)
    return _design(kernel, src, dst, quantization)


def _design(
    kernel: Kernel, src: TensorInfo, dst: TensorInfo, codes: Quantization, constants: Pair = (0, 0)
) -> Design:
    src_name, dst_name = _IN_OUT[kernel.entry]

    def plan(target: Target) -> list[Launch]:
        channels = channels_of(codes, src.shape, kernel.width(target))
        tensors = Tensor(src_name), Tensor(dst_name)
        return plan_map(target, kernel, *tensors, channels, src.size, constants)

    return Design(kernel.entry, {src_name: src}, {dst_name: dst}, plan)


def _multiplier(codes: DType, src: Quantization, dst: Quantization) -> float | None:
    """A factor that requantizes every code exactly as the two scales do, if there is one."""
    if codes.itemsize > 1:  # too many codes to try them all
        return None
    low, high = code_range(codes)
    steps = (np.arange(low, high + 1) - src.zero_points).astype(FLOAT32)
    with np.errstate(all="ignore"):
        wanted = np.rint(steps * src.scales / dst.scales)
        ratio = src.scales / dst.scales  # an array of one element
        for factor in (ratio, np.nextafter(ratio, 0), np.nextafter(ratio, np.inf)):
            fits_kernel = factor < _LARGEST_MULTIPLIER  # the kernel does not clamp its products
            if fits_kernel and np.array_equal(np.rint(steps * factor), wanted):
                return float(factor[0])
    return None


class Quantize(Operator):
    """Floats to codes or, where `src` is quantized itself, codes to codes."""

    validate, configure = methods_for(_to_codes)


class Dequantize(Operator):
    """Codes to floats: float32, unless `dst` says otherwise."""

    validate, configure = methods_for(_to_floats)
