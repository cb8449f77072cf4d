"""The layers as PyTorch tensor expressions, step by step as they are defined.

An expression takes a float32 scratch tensor of its activation's shape, and the inputs by name. Its
results lack only the cast to the outputs' types. Eager runs work in the scratch tensor and so
allocate nothing large. `torch.compile` gets None instead, and keeps such values in registers.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import torch

from suite.adapters.interface import Problem
from suite.adapters.peers import offers
from suite.adapters.peers.torch_case import Named, Tensor
from suite.reference.elementwise.operands import ADD
from suite.reference.integer.operands import Parameters
from suite.reference.integer.stages import multipliers_of
from suite.reference.ranged.operands import BLOCK_RANK
from suite.tensor.info import Shaped
from suite.tensor.parameters import Quantization
from suite.tensor.types import FLOAT4_E2M1FN, FLOAT_CODES, INT8, Array, Shape, bit_width, code_range

Expression: TypeAlias = Callable[..., Sequence[Tensor]]
Step: TypeAlias = Callable[[Tensor, Tensor], Tensor]

_FLOAT4_VALUES = [sign * size for sign in (1.0, -1.0) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]
# CUDA's _int_mm needs m > 16, and n and k divisible by 8. Padding to these multiples meets that.
_M_MULTIPLE, _NK_MULTIPLE = 32, 16


def _constant(values: Array | None, device: str) -> Tensor:
    return None if values is None else torch.tensor(values, device=device)


def _widened(x: Tensor, scratch: Tensor) -> Tensor:
    return x.float() if scratch is None or x.dtype == torch.float32 else scratch.copy_(x)


def _piecewise(
    quantization: Quantization, shape: Shape, device: str, formula: Callable[..., Tensor]
) -> Step:
    """Applies `formula(values, scales, zero points, out)` to full blocks, then to short ones."""
    parts = [
        (index, view_shape, _constant(scales, device), _constant(zero_points, device))
        for index, view_shape, scales, zero_points in offers.pieces(quantization, shape)
    ]
    axis = quantization.axis

    def step(x: Tensor, scratch: Tensor) -> Tensor:
        x, results = _widened(x, scratch), []
        for index, view_shape, scales, zero_points in parts:
            out = None if scratch is None else scratch[index].view(view_shape)
            result = formula(x[index].view(view_shape), scales, zero_points, out)
            results.append(result.reshape(x[index].shape) if out is None else out)
        if scratch is not None:
            return scratch
        return torch.cat(results, axis) if len(results) > 1 else results[0]

    return step


def _decoder(quantization: Quantization, codes: Shaped, device: str) -> Step:
    """Returns the step that dequantizes, after unpacking any codes narrower than a byte."""
    shape, bits = codes.shape, bit_width(codes.dtype)
    size, is_float4 = math.prod(shape), bool(codes.dtype == FLOAT4_E2M1FN)
    is_unsigned = code_range(codes.dtype)[0] >= 0
    float4_values = torch.tensor(_FLOAT4_VALUES, device=device)
    spare_bits, mask = 8 - bits, (1 << bits) - 1
    left_shifts = torch.tensor(range(spare_bits, -1, -bits), dtype=torch.int8, device=device)

    def formula(q: Tensor, scales: Tensor, zero_points: Tensor, out: Tensor) -> Tensor:
        centered = q if zero_points is None else torch.sub(q, zero_points, out=out)
        return torch.mul(centered, scales, out=out)

    scaled = _piecewise(quantization, shape, device, formula)

    def unpacked(data: Tensor) -> Tensor:
        # Each code moves to the top of an int8 and back down, which extends its sign.
        q = (data[:, None] << left_shifts) >> spare_bits  # [bytes, codes per byte]
        if is_unsigned or is_float4:  # float4's codes are indices of a table, so they have no sign
            q = q & mask
        values = float4_values[q.int()] if is_float4 else q
        return values.flatten()[:size].view(shape)

    return lambda q, scratch: scaled(unpacked(q) if bits < 8 else q, scratch)


def _encoder(quantization: Quantization, codes: Shaped, device: str) -> Step:
    """Returns the step that quantizes, and then packs any codes narrower than a byte."""
    (low, high), bits = code_range(codes.dtype), bit_width(codes.dtype)
    is_float = codes.dtype in FLOAT_CODES

    def formula(x: Tensor, scales: Tensor, zero_points: Tensor, out: Tensor) -> Tensor:
        q = torch.div(x, scales, out=out)
        q = q if is_float else q.round_()
        return (q if zero_points is None else q.add_(zero_points)).clamp_(low, high)

    clamped = _piecewise(quantization, codes.shape, device, formula)

    def packed(q: Tensor) -> Tensor:
        codes_per_byte, mask = 8 // bits, (1 << bits) - 1
        q = _float4_codes(q) if is_float else q.to(torch.int8)
        q = q.flatten() & mask
        if missing_codes := -len(q) % codes_per_byte:  # zeros fill up the last byte
            q = torch.nn.functional.pad(q, (0, missing_codes))
        by_byte = q.view(-1, codes_per_byte)
        data = by_byte[:, 0]
        for place in range(1, codes_per_byte):
            data = data | (by_byte[:, place] << (place * bits))
        return data

    return clamped if bits >= 8 else lambda x, scratch: packed(clamped(x, scratch))


def _float4_codes(x: Tensor) -> Tensor:
    """PyTorch has no cast to float4, whose codes 0 to 7 stand for 0, 0.5, 1, 1.5, 2, 3, 4, 6."""
    magnitude = x.abs().nan_to_num_(0)  # the caller has clamped it to 6
    # Each formula is right in its own range and never too low outside it, so the least is right.
    code = (magnitude * 2).round_()  # from 0 to 2
    code = code.minimum(magnitude.round().add_(2))  # from 2 to 4
    code = code.minimum((magnitude / 2).round_().add_(4))  # from 4 to 6
    return code.to(torch.int8) | ((x < 0).to(torch.int8) << 3)  # bit 3 is the sign


def _affine(problem: Problem, device: str) -> Expression:
    input_quantization, output_quantization = offers.quantizations(problem)  # None for floats
    steps = [_decoder(input_quantization, problem.source, device)] if input_quantization else []
    if output_quantization:
        steps.append(_encoder(output_quantization, problem.result, device))
    source = problem.layer.source

    def expression(scratch: Tensor, **inputs: Tensor) -> Sequence[Tensor]:
        value = inputs[source]
        for step in steps:
            value = step(value, scratch)
        return [value]

    return expression


def _extremes(x: Tensor, axes: int) -> tuple[Tensor, Tensor]:
    """Minima and maxima over the last `axes` axes. `aminmax` is faster only on a whole tensor."""
    leading_shape = x.shape[: x.ndim - axes]
    if leading_shape.numel() == 1:
        low, high = torch.aminmax(x)
        return low.view(leading_shape), high.view(leading_shape)
    return x.flatten(-axes).amin(-1), x.flatten(-axes).amax(-1)


def _min_max(scratch: Tensor, x: Tensor) -> Sequence[Tensor]:
    return [torch.stack(_extremes(x, BLOCK_RANK), -1)]


def _range_quantize(scratch: Tensor, x: Tensor) -> Sequence[Tensor]:
    extremes = _extremes(x, BLOCK_RANK)
    low, high = (end[..., None, None, None] for end in extremes)
    bins = torch.sub(x, low, out=scratch).div_(high - low).mul_(256).clamp_(0, 255)
    return [bins, torch.stack(extremes, -1)]


def _range_dequantize(scratch: Tensor, q: Tensor, pairs: Tensor) -> Sequence[Tensor]:
    low, high = pairs[..., None, None, None, :].unbind(-1)
    return [_widened(q, scratch).mul_((high - low) / 255).add_(low)]


def _scale_factor(scratch: Tensor, x: Tensor) -> Sequence[Tensor]:
    return [torch.abs(_widened(x, scratch), out=scratch).amax(-1) / 127]


def _quantize_symm8(scratch: Tensor, x: Tensor) -> Sequence[Tensor]:
    (scales,) = _scale_factor(scratch, x)
    q = torch.div(_widened(x, scratch), scales[..., None], out=scratch)
    return [q.round_().clamp_(-127, 127), scales]


def _dynamic_quantize(scratch: Tensor, x: Tensor) -> Sequence[Tensor]:
    x = _widened(x, scratch)
    low, high = torch.aminmax(x)
    low, high = low.clamp(max=0), high.clamp(min=0)
    scale = torch.where(high == low, 1, (high - low) / 255)
    zero_point = (-low / scale).nan_to_num(0).clamp(0, 255).round()
    q = torch.div(x, scale, out=scratch).round_().add_(zero_point).clamp_(0, 255)
    return [q, scale, zero_point]


def prepared_weights(problem: Problem, uploaded: Named) -> Named:
    """The padded weights, and `offsets`: the terms of each output that do not depend on x."""
    weights = _as_int8(uploaded["weights"])
    operands = {"weights": _padded(weights, row_multiple=_NK_MULTIPLE)}
    if problem.layer.name == "quantized_fully_connected":
        # sum((x - zx) * (w - zw)) = sum(x * w) - zw * sum(x) - zx * sum(w - zw)
        # Only the last term is the same for every x, so only it is computed here.
        zx, zw = _zero_points(problem)
        centered_weight_sums = weights.sum(1, dtype=torch.int32) - zw * weights.shape[1]
        bias = _constant(offers.integer_parameters(problem).bias, weights.device)
        operands["offsets"] = bias - zx * centered_weight_sums
    return operands


def is_bare_product(problem: Problem) -> bool:
    """Whether `_int_mm` alone computes the case: no zero points, bias or output stage."""
    if problem.layer.name != "quantized_fully_connected":
        return False
    params = offers.integer_parameters(problem)
    has_offsets = any(_zero_points(problem)) or params.bias.any()
    return problem.source.dtype == INT8 and not (params.output_stage or has_offsets)


def _padded(matrix: Tensor, row_multiple: int) -> Tensor:
    rows, columns = matrix.shape
    extra_rows = -rows % row_multiple if rows else row_multiple  # `_int_mm` refuses zero rows
    extra_columns = -columns % _NK_MULTIPLE
    if matrix.is_cuda and (extra_rows or extra_columns):
        return torch.nn.functional.pad(matrix, (0, extra_columns, 0, extra_rows))
    return matrix


def _sums(codes: Tensor, padded_weights: Tensor, n: int) -> Tensor:
    """The m x n integer product. CUDA needs padded operands, whose extra results are cut off."""
    return torch._int_mm(_padded(codes, _M_MULTIPLE), padded_weights.t())[: len(codes), :n]


def _as_int8(codes: Tensor) -> Tensor:
    return codes if codes.dtype == torch.int8 else (codes ^ 128).view(torch.int8)  # code - 128


def _zero_points(problem: Problem) -> tuple[int, int]:
    """The zero points of x and of the weights, after `_as_int8` has shifted their codes."""
    params, weights = offers.integer_parameters(problem), problem.call.inputs["weights"]
    x_zero_point = params.src_zero_point - (0 if problem.source.dtype == INT8 else 128)
    return x_zero_point, params.weight_zero_point - (0 if weights.dtype == INT8 else 128)


def _hybrid(problem: Problem, device: str) -> Expression:
    (rows, depth), shape = offers.as_matrix(problem.source.shape), problem.result.shape
    weight_scales, bias = (_constant(array, device) for array in offers.weight_parameters(problem))

    def expression(scratch: Tensor, x: Tensor, weights: Tensor) -> Sequence[Tensor]:
        q, scales = _quantize_symm8(scratch, x)
        sums = _sums(q.to(torch.int8).view(rows, depth), weights, n=shape[-1])
        y = sums.float().mul_(scales.view(rows, 1) * weight_scales)
        return [(y if bias is None else y.add_(bias)).reshape(shape)]

    return expression


def _float_stage(params: Parameters, device: str) -> Callable[[Tensor], Tensor]:
    """The float output stage, as FBGEMM has it, whichever one the case names."""
    multipliers = _constant(multipliers_of(params, np.float32).real, device)
    zero_point, (low, high) = params.zero_point, params.clamp
    return lambda sums: sums.float().mul_(multipliers).round_().add_(zero_point).clamp_(low, high)


def _fully_connected(problem: Problem, device: str) -> Expression:
    params, needs_offsets = offers.integer_parameters(problem), not is_bare_product(problem)
    matrix_shape, shape = offers.as_matrix(problem.source.shape), problem.result.shape
    stage = _float_stage(params, device) if params.output_stage else None
    _, weight_zero_point = _zero_points(problem)  # x's zero point and the bias are in `offsets`

    def expression(scratch: Tensor, x: Tensor, weights: Tensor, offsets: Tensor) -> list[Tensor]:
        codes = _as_int8(x).view(matrix_shape)
        sums = _sums(codes, weights, n=shape[-1])
        if weight_zero_point:
            sums = sums.sub_(codes.sum(1, keepdim=True, dtype=torch.int32) * weight_zero_point)
        if needs_offsets:
            sums = sums.add_(offsets)
        return [(stage(sums) if stage else sums).reshape(shape)]

    return expression


def _rescale(problem: Problem, device: str) -> Expression:
    params = offers.integer_parameters(problem)
    stage, bias = _float_stage(params, device), _constant(params.bias, device)
    return lambda scratch, sums: [stage(sums + bias)]


def _elementwise(problem: Problem, device: str) -> Expression:
    """The float stage, whichever one the case names."""
    params = offers.elementwise_parameters(problem)
    operation = torch.add if params.layer == ADD else torch.mul

    def expression(scratch: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
        a_real = _widened(a, scratch).sub_(params.a_zero_point).mul_(float(params.a_scale))
        b_real = b.float().sub_(params.b_zero_point).mul_(float(params.b_scale))
        steps = operation(a_real, b_real).div_(float(params.scale))
        return [steps.add_(params.zero_point).round_().clamp_(*params.clamp)]

    return expression


EXPRESSIONS: dict[str, Callable[[Problem, str], Expression]] = {
    "quantize": _affine,
    "dequantize": _affine,
    "requantize": _affine,
    "min_max": lambda *_: _min_max,
    "range_quantize": lambda *_: _range_quantize,
    "range_dequantize": lambda *_: _range_dequantize,
    "scale_factor_symm8": lambda *_: _scale_factor,
    "quantize_symm8": lambda *_: _quantize_symm8,
    "dynamic_quantize": lambda *_: _dynamic_quantize,
    "hybrid_fully_connected": _hybrid,
    "quantized_fully_connected": _fully_connected,
    "rescale": _rescale,
    "quantized_add": _elementwise,
    "quantized_mul": _elementwise,
}
