"""Plans launches of zip.h, the elementwise skeleton for two sources that broadcast."""

import math
from typing import NamedTuple

import numpy as np

from suite.backend.launch import Argument, Constant, Launch, Tensor
from suite.impl.sizes import ceil_div
from suite.impl.skeletons.map import MapParameters, inverse_of
from suite.impl.skeletons.planning import Dispatch, Kernel, launch_of, placed, values
from suite.impl.tuning import Target
from suite.tensor.types import Shape

_LEAST_WIDTH = 4


class _Axis(NamedTuple):
    size: int
    first_stride: int  # in elements. 0 where the source is repeated along this axis
    second_stride: int


def plan_zip(
    target: Target, kernel: Kernel, sources: dict[str, Shape], dst: Tensor, *more: Argument
) -> Launch:
    """`sources` has the two tensors' shapes by name. `more` are the layer's MORE_ARGUMENTS."""
    settings = target.parameters(MapParameters)
    axes = _merged_axes(*sources.values())
    count = math.prod(axis.size for axis in axes)
    table = np.array([(*axis, inverse_of(axis.size)) for axis in axes], np.uint64)
    tensors = placed(*map(Tensor, sources), dst)
    sizes = *values(np.uint64, count), *values(np.uint32, len(axes), *axes[0][1:])
    width = kernel.width(target)
    if len(axes) > 1 and axes[0].size % _LEAST_WIDTH == 0 and not target.cpu_shape:
        width = math.gcd(width, axes[0].size)  # so that vectors are aligned, and lie within a row
    items = ceil_div(count, settings.vectors * width)
    work = Dispatch(items, settings.group, count, compute_bound=True)
    arguments = *tensors, Constant(table), *sizes, *more
    return launch_of(target, kernel, {"VECTORS": settings.vectors, "WIDTH": width}, arguments, work)


def _merged_axes(first: Shape, second: Shape) -> list[_Axis]:
    """The output's axes, innermost first. Neighbours that both sources treat alike become one."""
    rank, axes = max(len(first), len(second)), list[_Axis]()
    first, second = ((1,) * (rank - len(shape)) + shape for shape in (first, second))
    for at in reversed(range(rank)):
        size = max(first[at], second[at])
        if size == 1:
            continue
        strides = (math.prod(shape[at + 1 :]) if shape[at] > 1 else 0 for shape in (first, second))
        axis = _Axis(size, *strides)
        if axes and all(axis[side] == axes[-1][side] * axes[-1].size for side in (1, 2)):
            axes[-1] = axes[-1]._replace(size=axes[-1].size * size)
        else:
            axes.append(axis)
    return axes or [_Axis(1, 1, 1)]
