"""The float32 steps that the layers' definitions are made of."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from suite.tensor.types import Array

_CHUNK = 1 << 16  # elements in a piece: an arbitrary count that fits the cache
_SHORT_ROW = 128  # below this, NumPy reduces many times faster column by column


def unchanged(values: Array) -> Array:
    return values


def row_chunks(rows: int, row_length: int, most_elements: int) -> Iterator[slice]:
    """Cuts a matrix into slices of rows, each with at most so many elements, or else one row."""
    step = max(most_elements // max(row_length, 1), 1)
    return (slice(start, start + step) for start in range(0, rows, step))


def elementwise(
    formula: Callable[..., Array], dtype: DTypeLike, *operands: ArrayLike, out: Array | None = None
) -> Array:
    """Applies `formula` to the broadcast operands, in pieces that stay in the cache."""
    result = np.empty(np.broadcast_shapes(*map(np.shape, operands)), dtype) if out is None else out
    pieces = np.nditer(
        [*map(np.asarray, operands), result],
        flags=["external_loop", "buffered", "zerosize_ok"],
        op_flags=[*[["readonly"]] * len(operands), ["writeonly"]],  # type: ignore[list-item]
        buffersize=_CHUNK,
    )
    with pieces, np.errstate(all="ignore"):
        for *arguments, piece in pieces:
            piece[...] = formula(*arguments)
    return result


def rounded(x: Array, rounding: str) -> Array:
    if rounding == "half_even":
        return np.asarray(np.rint(x))
    whole = np.trunc(x)
    if rounding == "half_away":
        whole = whole + np.copysign(np.abs(x - whole) >= 0.5, x)
    return np.asarray(whole)


def fixed_point_of(real: ArrayLike) -> tuple[Array, Array]:
    """(multiplier, shift), with `real` about multiplier * 2**(shift - 31); (0, 0) below 2^-32."""
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    multiplier = np.floor(np.ldexp(fraction, 31) + 0.5)
    is_halved = multiplier == 2**31  # it was rounded up out of int32
    multiplier, exponent = np.where(is_halved, 2**30, multiplier), exponent + is_halved
    multiplier, shift = (np.where(exponent >= -31, part, 0) for part in (multiplier, exponent))
    return multiplier.astype(np.int32), shift.astype(np.int32)


def codes_for(
    quotient: Array, zero_point: Array | int, bounds: tuple[int, int], rounding: str
) -> Array:
    """clamp(round(quotient) + zero_point), as floats. NaN gives the zero point."""
    if (is_nan := np.isnan(quotient)).any():
        quotient = np.where(is_nan, np.float32(0), quotient)
    whole = rounded(quotient, rounding)
    return np.asarray(np.clip(whole + np.asarray(zero_point, np.float32), *bounds))


def extremes(rows: Array) -> tuple[Array, Array]:
    """Each row's minimum and maximum, as float32. NaNs are skipped; a row of only NaNs gives 0."""
    low, high = np.empty((2, len(rows)), np.float32)
    is_short = rows.shape[1] < _SHORT_ROW  # NumPy reduces short rows faster in Fortran order
    for part in row_chunks(len(rows), rows.shape[1], 4 * _CHUNK):  # the size affects only speed
        piece = np.asfortranarray(rows[part]) if is_short else rows[part]
        low[part], high[part] = _extremes_of_piece(piece)
    return low, high


def _extremes_of_piece(rows: Array) -> tuple[Array, Array]:
    with np.errstate(invalid="ignore"):
        low = np.minimum.reduce(rows, axis=-1, dtype=np.float32)
        high = np.maximum.reduce(rows, axis=-1, dtype=np.float32)
        # A NaN made those results NaN, so its row is done again without its NaNs. fmin and fmax
        # would not do: on some platforms they let a signalling NaN through.
        has_nan = np.isnan(low)
        values = rows[has_nan].astype(np.float32)
    values[np.isnan(values).all(axis=-1)] = 0
    is_number = ~np.isnan(values)
    low[has_nan] = np.where(is_number, values, np.inf).min(axis=-1)
    high[has_nan] = np.where(is_number, values, -np.inf).max(axis=-1)
    return low, high
