"""Plans launches of the tiled product, product.h."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from suite.backend.launch import Argument, Launch, Local, Scratch, Tensor, Value
from suite.impl.sizes import ceil_div
from suite.impl.skeletons.planning import Dispatch, Kernel, Memory, launch_of, placed, values
from suite.impl.skeletons.product.tiling import Tiling, native_width
from suite.impl.tuning import Target
from suite.tensor.types import INT8, INT32, Array, DType


class Windows(NamedTuple):
    """A convolution's geometry, in the order of `Window` in operands.h."""

    height: int
    width: int
    out_height: int
    out_width: int
    kernel_width: int
    stride_y: int
    stride_x: int
    dilation_y: int
    dilation_x: int
    top: int  # the padding above the image
    left: int


def plan_product(
    target: Target,
    kernel: Kernel,
    tiling: Tiling,
    x: Memory,
    weights: Scratch,
    tables: Sequence[Argument],
    tap_bytes: int,
    windows: Windows | None = None,
) -> Launch:
    """Writes y. `tables` are the MORE_ARGUMENTS, and `tap_bytes` the bytes of x in one tap."""
    sizes = tiling.sizes
    pitch = sizes.groups * tap_bytes  # from one row or pixel of x to the next
    # On a GPU, neighbouring work-groups share their weights if those are larger than x.
    rows_first = not target.cpu_shape and sizes.rows * pitch < weights.nbytes
    numbers = [sizes.groups, sizes.columns, tiling.panels, tiling.steps, sizes.taps]
    numbers += [tiling.tap_steps, tap_bytes, pitch, tiling.height, tiling.slices, rows_first]
    window_numbers = []
    if windows:
        inverses = (ceil_div(1 << 31, size) for size in (windows.kernel_width, tiling.tap_steps))
        window_numbers = [*windows, *inverses]
    arguments = (
        *placed(x),
        weights,
        *placed(Tensor("y")),
        *([Local(tiling.local_bytes)] if tiling.local_bytes else []),
        *values(np.uint64, sizes.rows),
        as_uint16(numbers),
        as_uint16(window_numbers),
        *tables,
    )
    macros = {
        **dot_macros(target),
        "PANEL": tiling.panel,
        "STEP_WORDS": tiling.step_words,
        "USES_LOCAL": int(tiling.local_bytes > 0),
        "WINDOWS": int(windows is not None),
        "ROW_SUMS": kernel.macros.get("ROW_SUMS", 0),
        **tiling.macros,
    }
    count = max(sizes.rows, tiling.work_groups)
    work = Dispatch(tiling.work_items, tiling.work_group_size, count)
    return launch_of(target, kernel, macros, arguments, work)


def dot_macros(target: Target) -> Mapping[str, object]:
    # Intel's CPU runtime has the extension, but plain vectors are several times as fast there.
    dot = "NATIVE" if target.cpu_shape and target.dot != "PORTABLE" else target.dot
    return {"DOT": dot, "WIDTH": native_width(target)}


def as_uint16(numbers: Sequence[int]) -> Value:
    """One argument of OpenCL's vector type uint16, padded with zeros."""
    return Value(np.array([*numbers, *[0] * (16 - len(numbers))], np.uint32))


@dataclass(frozen=True)
class PackedBytes:
    """Packs the int8 or uint8 tensor `weights` into the panels that bytes.h reads."""

    tiling: Tiling
    dtype: DType

    @property
    def weights(self) -> Scratch:
        return Scratch("packed weights", self._columns * self._words * INT32.itemsize)

    @property
    def sums(self) -> Scratch:
        return Scratch("weight sums", self._columns * INT32.itemsize)

    def offset_of(self, dtype: DType) -> int:
        """What the kernel adds to each code of an x of this type."""
        return 128 if dtype == INT8 and not self.tiling.on_tensor_cores else 0

    def by_column(self, *planes: Array) -> Array:
        """Planes of 32-bit values, one for each output channel, with the spare columns added."""
        sizes = self.tiling.sizes
        table = np.zeros((len(planes), sizes.groups, self.tiling.padded_columns), np.uint32)
        for padded, plane in zip(table, planes, strict=True):
            padded[:, : sizes.columns] = plane.view(np.uint32).reshape(sizes.groups, -1)
        return table

    def plan(self, target: Target) -> Launch:
        sizes, tiling = self.tiling.sizes, self.tiling
        # On tensor cores `tap_steps` counts chunks, of four words each.
        tap_words = tiling.tap_steps * (4 if tiling.on_tensor_cores else tiling.step_words)
        numbers = self._columns, sizes.columns, tiling.padded_columns, tiling.panel, self._words
        sign = 0 if self.dtype == INT8 else 128  # flipping this bit makes uint8 signed
        arguments = (
            *placed(Tensor("weights")),
            self.weights,
            self.sums,
            *values(np.uint32, *numbers, sizes.taps, tap_words, sizes.depth, sign),
        )
        kernel = Kernel("skeletons/product/pack_bytes.cl", "pack_bytes")
        return launch_of(target, kernel, {}, arguments, Dispatch(self._columns, group=32))

    @property
    def _columns(self) -> int:
        return self.tiling.sizes.groups * self.tiling.padded_columns

    @property
    def _words(self) -> int:
        return self.tiling.steps * self.tiling.step_words
