"""Element types and their names."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from suite.errors import InputError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

FLOAT32: DType = np.dtype("float32")
FLOAT16: DType = np.dtype("float16")
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
INT8: DType = np.dtype("int8")
UINT8: DType = np.dtype("uint8")
INT16: DType = np.dtype("int16")
UINT16: DType = np.dtype("uint16")
INT32: DType = np.dtype("int32")
INT4: DType = np.dtype(ml_dtypes.int4)
UINT4: DType = np.dtype(ml_dtypes.uint4)
INT2: DType = np.dtype(ml_dtypes.int2)
UINT2: DType = np.dtype(ml_dtypes.uint2)
FLOAT8_E4M3FN: DType = np.dtype(ml_dtypes.float8_e4m3fn)
FLOAT8_E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)
FLOAT4_E2M1FN: DType = np.dtype(ml_dtypes.float4_e2m1fn)

FLOATS = (FLOAT32, FLOAT16, BFLOAT16)
INTEGERS = (INT8, UINT8, INT16, UINT16)
NARROW_INTEGERS = (INT4, UINT4, INT2, UINT2)
FLOAT_CODES = (FLOAT8_E4M3FN, FLOAT8_E5M2, FLOAT4_E2M1FN)
CODES = INTEGERS + NARROW_INTEGERS + FLOAT_CODES  # what quantize writes
READABLE_CODES = (*CODES, INT32)  # what dequantize reads

_NARROW_BITS = {INT4: 4, UINT4: 4, INT2: 2, UINT2: 2, FLOAT4_E2M1FN: 4}

SCALAR_TYPES = {  # OpenCL C's types, and NumPy's names for them
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
    "long": "int64",
    "ulong": "uint64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
}
# How a kernel holds each type. OpenCL C has no bfloat16.
C_TYPES = {name: c_type for c_type, name in SCALAR_TYPES.items()} | {"bfloat16": "ushort"}

_ACL_NAMES = {
    "F32": FLOAT32,
    "F16": FLOAT16,
    "QASYMM8": UINT8,
    "QASYMM8_SIGNED": INT8,
    "QSYMM8": INT8,
    "QASYMM16": UINT16,
    "QSYMM16": INT16,
}


def dtype_of(name: DTypeLike) -> DType:
    """The native-endian type that NumPy, ml_dtypes or ACL calls `name`."""
    # NumPy reads "f16" as a 16-byte float, so ACL's names go first.
    if isinstance(name, str) and name.upper() in _ACL_NAMES:
        return _ACL_NAMES[name.upper()]
    try:
        dtype = np.dtype(name)
    except (TypeError, ValueError, SyntaxError):
        known = f"{type_names(FLOATS + READABLE_CODES)}, {', '.join(_ACL_NAMES)}"
        raise InputError(f"unknown type {name!r}: the types are {known}") from None
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def type_names(types: Iterable[DType]) -> str:
    return ", ".join(dtype.name for dtype in types)


def require_type(name: str, dtype: DType, allowed: Sequence[DType]) -> None:
    if dtype not in allowed:
        raise InputError(f"{name} has type {dtype.name}: it must be one of {type_names(allowed)}")


def code_range(dtype: DType) -> tuple[int, int]:
    """The least and greatest finite code."""
    limits = ml_dtypes.finfo(dtype) if dtype in FLOAT_CODES else ml_dtypes.iinfo(dtype)
    return int(limits.min), int(limits.max)


def bit_width(dtype: DType) -> int:
    """An element's bits on a device. On the host, a narrower element takes a whole byte."""
    return _NARROW_BITS.get(dtype, 8 * dtype.itemsize)


def bits_of(array: Array) -> Array:
    """The same memory, seen as unsigned integers."""
    return array.view(f"u{array.itemsize}")


def bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
