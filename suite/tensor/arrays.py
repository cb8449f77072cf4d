"""Turns arrays as users have them into contiguous native ones. The original never changes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from suite.errors import InputError
from suite.tensor.types import INTEGERS, UINT8, Array, DType, code_range, dtype_of, type_names


def float_array(name: str, value: ArrayLike) -> Array:
    """Converts float64, and Python numbers of any kind, to float32. Other types stay."""
    array = _native(name, value)
    if array.dtype == np.float64 or (_is_plain_python(value) and array.dtype.kind in "iu"):
        with np.errstate(over="ignore"):
            return array.astype(np.float32)
    return array


def code_array(
    name: str, value: ArrayLike, zero_point: ArrayLike = 0, types: Sequence[DType] = INTEGERS
) -> Array:
    """Python integers take the first of `types` that holds them and their zero point."""
    array = _native(name, value)
    if not _is_plain_python(value) or (array.size and array.dtype.kind not in "iu"):
        return array  # only Python integers go on, and an empty list, which NumPy makes float64
    holding = [dtype for dtype in types if _holds(dtype, array)]
    if not holding:
        raise InputError(
            f"{name} spans {array.min()} to {array.max()}: it must fit one of {type_names(types)}"
        )
    zero_points = _native("zero_point", zero_point)
    holding_both = [dtype for dtype in holding if _holds(dtype, zero_points)]
    # If no type holds the zero point too, take the last. The zero point is refused later.
    return array.astype(holding_both[0] if holding_both else holding[-1])


def byte_array(name: str, value: ArrayLike) -> Array:
    """`bytes`, as read from a file, are a row of uint8."""
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(value, UINT8)
    return code_array(name, value, types=[UINT8])


def _holds(dtype: DType, values: Array) -> bool:
    low, high = code_range(dtype)
    return values.dtype.kind in "iuf" and bool(np.all((values >= low) & (values <= high)))


def _is_plain_python(value: ArrayLike) -> bool:
    return isinstance(value, list | tuple | range | int | float)


def _native(name: str, value: ArrayLike) -> Array:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:  # PyTorch raises the last two
        raise InputError(f"{name} is not an array: {error}") from None
    return np.asarray(array, dtype_of(array.dtype), order="C")
