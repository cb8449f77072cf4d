"""The tensors and parameters that matmul_blocks accepts, and the output that follows from them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from suite.errors import InputError
from suite.reference.integer.operands import require_matrix
from suite.tensor.arrays import float_array
from suite.tensor.info import Shaped, TensorInfo
from suite.tensor.parameters import require_choice
from suite.tensor.types import (
    FLOAT16,
    FLOAT32,
    FLOATS,
    INT8,
    NARROW_INTEGERS,
    UINT8,
    Array,
    DType,
    Shape,
    code_range,
    require_type,
)

LAYER = "matmul_blocks"
X_TYPES = (FLOAT32, FLOAT16)
CODE_TYPES = (INT8, UINT8, *NARROW_INTEGERS)
INT8_ARITHMETICS = ("int8", "int8_rows")  # x is quantized in groups, or each row as a whole
ARITHMETICS = ("float32", "float16", *INT8_ARITHMETICS, "bfloat16")  # the least precision accepted
MAX_DEPTH = 1 << 20


@dataclass(frozen=True, eq=False)
class Parameters:
    """Checked parameters. The first three are floats of shape [N, blocks], perhaps as views."""

    scales: Array
    zero_points: Array
    offsets: Array
    bias: Array  # [N]
    block_size: int  # no longer than a row
    arithmetic: str

    def of_rows(self, rows: Array | slice) -> "Parameters":
        """The parameters of these rows of the codes."""
        names = "scales", "zero_points", "offsets", "bias"
        return replace(self, **{name: getattr(self, name)[rows] for name in names})


def product_of(x: Shaped, codes: Shaped) -> TensorInfo:
    require_type("x", x.dtype, X_TYPES)
    require_type("codes", codes.dtype, CODE_TYPES)
    if not x.shape:
        raise InputError("x is a scalar: it needs a last axis")
    require_matrix(x, codes, name="codes")
    if x.shape[-1] > MAX_DEPTH:
        raise InputError(f"K is {x.shape[-1]:,}: it must be at most {MAX_DEPTH:,}")
    return TensorInfo((*x.shape[:-1], codes.shape[0]), x.dtype)


def default_zero_point(dtype: DType) -> int:
    """The middle code: 2^(bits - 1) for an unsigned type, and otherwise 0."""
    return (sum(code_range(dtype)) + 1) // 2


def blocks_shape_of(codes: Shaped, block_size: object) -> Shape:
    if not isinstance(block_size, int | np.integer) or block_size is True or block_size < 1:
        raise InputError(f"block_size is {block_size!r}: it must be a whole number, 1 or more")
    return codes.shape[0], math.ceil(codes.shape[1] / int(block_size))


def parameters_of(codes: Shaped, arguments: Mapping[str, Any]) -> Parameters:
    """Validates a call's parameters, of which those at their default may be left out."""
    arithmetic, block_size = arguments.get("arithmetic", "float32"), arguments["block_size"]
    require_choice("arithmetic", arithmetic, ARITHMETICS)
    shape = blocks_shape_of(codes, block_size)
    zero_point, offset, bias = map(arguments.get, ("zero_point", "offset", "bias"))
    if arguments["scale"] is None:
        raise InputError("scale is None: the codes need a scale")
    if zero_point is not None and offset is not None:
        raise InputError("both zero_point and offset are given: they exclude each other")
    if bias is not None and np.shape(bias) != shape[:1]:
        raise InputError(
            f"bias has shape {np.shape(bias)}: it must be {shape[:1]}, one for each output"
        )
    return Parameters(
        scales=_floats("scale", arguments["scale"], shape),
        zero_points=_floats("zero_point", _zero_points(zero_point, codes.dtype), shape),
        offsets=_floats("offset", 0 if offset is None else offset, shape),
        bias=_floats("bias", 0 if bias is None else bias, shape[:1]),
        block_size=min(int(block_size), max(codes.shape[1], 1)),
        arithmetic=arithmetic,
    )


def _zero_points(given: Any, dtype: DType) -> Any:
    """Integers must be codes. They become floats, which a zero point may also be."""
    if given is None:
        return default_zero_point(dtype)
    array = np.asarray(given)
    if array.dtype.kind not in "iu" and array.dtype not in NARROW_INTEGERS:
        return given
    floats, (low, high) = array.astype(FLOAT32), code_range(dtype)
    if (is_outside := (floats < low) | (floats > high)).any():
        raise InputError(
            f"zero_point holds {floats[is_outside][0]:.0f}: "
            f"it must be a code of {dtype.name}, {low} to {high}, or else a float"
        )
    return floats


def _floats(name: str, given: Any, shape: Shape) -> Array:
    array = float_array(name, given)
    require_type(name, array.dtype, FLOATS)
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds an infinity or a NaN: it must be finite")
    try:
        return np.broadcast_to(array if array.dtype == FLOAT16 else array.astype(FLOAT32), shape)
    except ValueError:
        raise InputError(
            f"{name} has shape {array.shape}: it must broadcast to {shape}, "
            "one value for each row of the codes and each block"
        ) from None
