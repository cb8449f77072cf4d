"""The exact sums of a convolution. A fully connected layer is one with a single tap."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from suite.reference.integer.operands import Window
from suite.tensor.types import Array, Shape

# Elements that are widened at once.
_TILE = 1 << 20


def convolved(
    x: Array, weights: Array, zero_points: tuple[int, int], window: Window, shape: Shape
) -> Array:
    """Σ (x - its zero point)(w - its zero point) as int32, for an NHWC output of `shape`."""
    sums = np.zeros(shape, np.int32)
    step = max(_TILE // max(math.prod(x.shape[1:]), math.prod(shape[1:]), 1), 1)
    for start in range(0, len(x) if sums.size else 0, step):
        images = x[start : start + step].astype(np.int16) - zero_points[0]
        for (row, column), reading, writing in taps(x.shape, weights.shape, window, shape):
            part = sums[start : start + step][writing]
            tap = weights[:, row, column]
            part += _products(images[reading], tap, zero_points[1], window.groups)
    return sums


def taps(
    x: Shape, weights: Shape, window: Window, output: Shape
) -> Iterator[tuple[tuple[int, int], tuple[slice, ...], tuple[slice, ...]]]:
    """Each kernel position (tap) that meets the image, with its input and output slices."""
    axes: list[list[tuple[int, slice, slice]]] = [[], []]
    for axis, found in enumerate(axes):
        stride = window.stride[axis]
        for tap in range(weights[1 + axis]):
            offset = tap * window.dilation[axis] - window.padding[2 * axis]
            first = max(-(offset // stride), 0)
            last = min((x[1 + axis] - 1 - offset) // stride, output[1 + axis] - 1)
            if first <= last:
                read = slice(first * stride + offset, last * stride + offset + 1, stride)
                found.append((tap, read, slice(first, last + 1)))
    images = slice(None)  # all of them
    for (row, in_rows, out_rows), (column, in_columns, out_columns) in itertools.product(*axes):
        yield (row, column), (images, in_rows, in_columns), (images, out_rows, out_columns)


def _products(pixels: Array, weights: Array, zero_point: int, groups: int) -> Array:
    """pixels [..., C] times weights [O, C / groups], in float64, which is exact and has BLAS."""
    outputs, depth = weights.shape
    if depth == 1:  # depthwise, so there is nothing to sum
        repeated = pixels if outputs == groups else pixels.repeat(outputs // groups, axis=-1)
        return np.asarray(repeated * (weights[:, 0].astype(np.int32) - zero_point))
    rows = pixels.astype(np.float64).reshape(-1, groups, depth).transpose(1, 0, 2)
    by_group = weights.reshape(groups, -1, depth)
    sums = np.empty((rows.shape[1], groups, outputs // groups), np.int32)
    step = max(_TILE // (groups * depth), 1)
    for start in range(0, by_group.shape[1], step):
        tile = np.subtract(by_group[:, start : start + step], zero_point, dtype=np.float64)
        sums[:, :, start : start + step] = (rows @ tile.transpose(0, 2, 1)).transpose(1, 0, 2)
    return sums.reshape(*pixels.shape[:-1], outputs)
