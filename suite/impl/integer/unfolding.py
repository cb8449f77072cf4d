"""Plans unfold.cl, which turns each line of a convolution's window into one tap."""

from dataclasses import dataclass, replace

import numpy as np

from suite.backend.launch import Launch, Scratch, Tensor, Value
from suite.impl.sizes import ceil_div, round_up
from suite.impl.skeletons.planning import CHUNK_BYTES, Dispatch, Kernel, launch_of, placed, values
from suite.impl.skeletons.product.tiling import Sizes
from suite.impl.tuning import Target
from suite.tensor.types import UINT8

_FEW_CHANNELS = 7
_CPU_VECTORS = 4096  # for each of a CPU's work-items


@dataclass(frozen=True)
class Unfolding:
    sizes: Sizes  # of the convolution that follows
    x: Scratch  # which that reads
    launch: Launch


def unfolding_of(target: Target, sizes: Sizes, zero_point: int) -> Unfolding | None:
    """None for a product that does better, or has only the memory, to read x in place."""
    windows = sizes.windows
    if not windows or sizes.groups > 1 or windows.dilation_x > 1 or windows.kernel_width == 1:
        return None
    width = 4 if target.cpu_shape else CHUNK_BYTES  # what the product loads at a time
    window_bytes = windows.kernel_width * sizes.depth
    pixel_bytes = round_up(window_bytes, width)
    lines = sizes.rows // (windows.out_height * windows.out_width) * windows.height
    x = Scratch("unfolded x", lines * windows.out_width * pixel_bytes)
    if sizes.depth > _FEW_CHANNELS or not 0 < x.nbytes <= target.device.max_buffer_bytes // 4:
        return None

    in_bytes = (pixels * sizes.depth for pixels in (windows.width, windows.left, windows.stride_x))
    numbers = *in_bytes, window_bytes, windows.out_width, pixel_bytes // width, zero_point % 256, 0
    count = x.nbytes // width
    arguments = (
        *placed(Tensor("x")),
        x,
        *values(np.uint64, count),
        Value(np.array(numbers, np.uint32)),
    )
    vectors, group = (_CPU_VECTORS, 1) if target.cpu_shape else (1, 128)
    kernel = Kernel("integer/unfold.cl", "unfold_windows", UINT8, UINT8)
    work = Dispatch(ceil_div(count, vectors), group, count=count)
    launch = launch_of(target, kernel, {"WIDTH": width, "VECTORS": vectors}, arguments, work)

    tall = windows._replace(width=windows.out_width, kernel_width=1, stride_x=1, left=0)
    taps = sizes.taps // windows.kernel_width
    unfolded = replace(sizes, depth=window_bytes, tap_bytes=pixel_bytes, taps=taps, windows=tall)
    return Unfolding(unfolded, x, launch)
