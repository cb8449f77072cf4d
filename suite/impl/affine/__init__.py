"""quantize, dequantize and requantize: affine.cl."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from suite.backend.launch import Launch, Tensor
from suite.impl.runtime.calls import Device, Input, Output, call, held_by, host_or_device, on_host
from suite.impl.runtime.design import Design, TunedLayer, inferred
from suite.impl.runtime.operator import Operator, configurer, validator
from suite.impl.skeletons.map import channels_of, plan_map
from suite.impl.skeletons.planning import Kernel
from suite.impl.tuning import Target
from suite.reference.affine.operands import codes_of, per_tensor_codes_of
from suite.tensor.arrays import code_array, float_array
from suite.tensor.info import Shaped, TensorInfo
from suite.tensor.parameters import Quantization, require_rounding
from suite.tensor.types import (
    FLOAT32,
    FLOATS,
    INT32,
    INTEGERS,
    READABLE_CODES,
    DType,
    code_range,
    require_type,
)

_LARGEST_MULTIPLIER = 512  # keeps every product small enough to round without a clamp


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
    scale, zero_point = on_host(scale), on_host(zero_point)
    source = host_or_device(float_array, "x", x)
    design = _quantize(source, scale, zero_point, dtype, axis, block_size, rounding)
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
    scale, zero_point = on_host(scale), on_host(zero_point)
    source = host_or_device(code_array, "q", q, zero_point, (*INTEGERS, INT32))
    design = _dequantize(held_by(source), scale, zero_point, dtype, axis, block_size)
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
    scale, zero_point = on_host(scale), on_host(zero_point)
    source = host_or_device(code_array, "q", q, src_zero_point)
    design = _requantize(
        held_by(source), src_scale, src_zero_point, scale, zero_point, dtype, rounding
    )
    return call(design, device, source)[0]


def _quantize(
    x: Shaped,
    scale: ArrayLike,
    zero_point: ArrayLike,
    dtype: DTypeLike,
    axis: int | None = None,
    block_size: int | None = None,
    rounding: str = "half_even",
) -> Design:
    require_type("x", x.dtype, FLOATS)
    dst = TensorInfo(x.shape, dtype, scale, zero_point, axis, block_size)
    return _to_codes(TensorInfo(x.shape, x.dtype), dst, rounding=rounding)


def _dequantize(
    q: Shaped,
    scale: ArrayLike,
    zero_point: ArrayLike,
    dtype: DTypeLike,
    axis: int | None = None,
    block_size: int | None = None,
) -> Design:
    src = TensorInfo(q.shape, q.dtype, scale, zero_point, axis, block_size)
    return _to_floats(src, TensorInfo(q.shape, dtype))


def _requantize(
    q: Shaped,
    src_scale: ArrayLike,
    src_zero_point: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike,
    dtype: DTypeLike,
    rounding: str = "half_even",
) -> Design:
    require_type("q", q.dtype, INTEGERS)
    src = TensorInfo(q.shape, q.dtype, src_scale, src_zero_point)
    return _to_codes(src, TensorInfo(q.shape, dtype, scale, zero_point), rounding=rounding)


def _to_codes(src: TensorInfo, dst: TensorInfo, *, rounding: str = "half_even") -> Design:
    require_type("the source", src.dtype, FLOATS + INTEGERS)
    require_rounding(rounding, dst.dtype)
    inferred("the output", dst, TensorInfo(src.shape, dst.dtype))
    multiplier = 0.0
    if src.dtype in FLOATS:
        layer, names, constants = "quantize", ("x", "q"), (0.0, 0.0)
        quantization = codes_of("the output", dst)
    else:
        src_quantization = per_tensor_codes_of("q", src, "src_")
        quantization = per_tensor_codes_of("the output", dst)
        layer, names = "requantize", ("q", "out")
        if rounding == "half_even":
            multiplier = _multiplier(src.dtype, src_quantization, quantization)
        constants = multiplier or src_quantization.scales[0], src_quantization.zero_points[0]
    macros = {"ROUNDING": rounding.upper(), "MULTIPLIER": int(multiplier > 0)}
    kernel = Kernel("affine/affine.cl", layer, src.dtype, dst.dtype, macros)
    return _design(kernel, names, src, dst, quantization, constants)


def _to_floats(src: TensorInfo, dst: TensorInfo | None = None) -> Design:
    quantization = codes_of("q", src, types=READABLE_CODES)
    dst = inferred("the output", dst, TensorInfo(src.shape, dst.dtype if dst else FLOAT32))
    require_type("the output", dst.dtype, FLOATS)
    kernel = Kernel("affine/affine.cl", "dequantize", src.dtype, dst.dtype)
    return _design(kernel, ("q", "x"), src, dst, quantization, (0, 0))


def _design(
    kernel: Kernel,
    names: tuple[str, str],
    src: TensorInfo,
    dst: TensorInfo,
    quantization: Quantization,
    constants: tuple[float, float],
) -> Design:
    def plan(target: Target) -> list[Launch]:
        if src.size == 0:
            return []
        channels = channels_of(quantization, src.shape, kernel.width(target))
        source, destination = map(Tensor, names)
        return plan_map(target, kernel, source, destination, channels, src.size, constants)

    return Design(kernel.entry, {names[0]: src}, {names[1]: dst}, plan)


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

    validate = validator(_to_codes)
    configure = configurer(_to_codes)


class Dequantize(Operator):
    """Codes to floats: float32, unless `dst` says otherwise."""

    validate = validator(_to_floats)
    configure = configurer(_to_floats)


_FOLDERS = "affine", "skeletons/map"
LAYERS = (
    TunedLayer("quantize", _quantize, _FOLDERS),
    TunedLayer("dequantize", _dequantize, _FOLDERS),
    TunedLayer("requantize", _requantize, _FOLDERS),
)
